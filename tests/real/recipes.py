"""For each agent: how to keep it quiet, how to point it at a model, and what its model calls its tools.

Nothing here may set a mode or a permission, since the presets are what is tested. <url> stands for the model's.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

from cued_model import Call


class Recipe(NamedTuple):
    shell: Callable[..., Call]
    write: Callable[[str, str], Call]
    read: Callable[[str], Call] | None
    sup_bash: Callable[[dict], Call]
    quiet: dict[str, str]  # variables, and under `~/` files
    logged_in: dict[str, str]


def own_shell(name):
    return lambda command, **more: Call(name, {"command": command, "description": "A step"} | more)


def own_write(name, path_key="file_path"):
    return lambda path, text: Call(name, {path_key: path, "content": text})


def own_read(name, path_key="file_path"):
    return lambda path: Call(name, {path_key: path})


def codex_patch(path, text):
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch"
    return Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"})


def vibe_sup_bash(arguments):
    code = f"async function main() {{ return await tools.mcp_sup.Bash({json.dumps(arguments)}); }}"
    return Call("run_typescript", {"code": code})


def opencode_config(**options):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": "<url>/v1"} | options,
        "models": {
            "m": {"limit": {"context": 200000, "output": 8000}, "cost": {"input": 1, "output": 2}},
            "other": {},
        },
    }
    return {"OPENCODE_CONFIG_CONTENT": json.dumps({"model": "mock/m", "provider": {"mock": provider}})}


GEMINI_SETTINGS = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
CODEX_QUIET = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\n"
CODEX_MODEL = """
model = "m"
model_provider = "mock"
[model_providers.mock]
name = "mock"
base_url = "<url>/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
"""
VIBE_QUIET = "enable_telemetry = false\nenable_update_checks = false\nenable_auto_update = false\n"
VIBE_MODEL = """
active_model = "m"
providers = [{ name = "mock", api_base = "<url>/v1", api_key_env_var = "MOCK_KEY" }]
models = [{ name = "m", provider = "mock", alias = "m" }, { name = "other", provider = "mock", alias = "other" }]
"""

RECIPES = {
    "claude": Recipe(
        own_shell("Bash"),
        own_write("Write"),
        own_read("Read"),
        lambda arguments: Call("mcp__sup__Bash", arguments),
        quiet={
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "ANTHROPIC_BASE_URL": "<url>",
        },
        logged_in={"ANTHROPIC_API_KEY": "dummy"},
    ),
    "codex": Recipe(
        lambda command, **more: Call(
            "exec_command",
            {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "A step"} | more,
        ),
        codex_patch,
        None,
        lambda arguments: Call("Bash", arguments, namespace="mcp__sup"),
        quiet={"~/.codex/config.toml": CODEX_QUIET},
        logged_in={"~/.codex/config.toml": CODEX_QUIET + CODEX_MODEL, "MOCK_KEY": "dummy"},
    ),
    "gemini": Recipe(
        own_shell("run_shell_command"),
        own_write("write_file"),
        own_read("read_file"),
        lambda arguments: Call("mcp_sup_Bash", arguments),
        quiet={"~/.gemini/settings.json": json.dumps(GEMINI_SETTINGS)},
        logged_in={
            "~/.gemini/settings.json": json.dumps(
                GEMINI_SETTINGS | {"security": {"auth": {"selectedType": "gemini-api-key"}}}
            ),
            "GOOGLE_GEMINI_BASE_URL": "<url>",
            "GEMINI_API_KEY": "dummy",
            "GEMINI_MODEL": "gemini-2.5-flash",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        },
    ),
    "opencode": Recipe(
        own_shell("bash"),
        own_write("write", "filePath"),
        own_read("read", "filePath"),
        lambda arguments: Call("sup_Bash", arguments),
        # With no model named it would turn to a hosted one, login or not.
        quiet={"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"} | opencode_config(),
        logged_in=opencode_config(apiKey="dummy"),
    ),
    "qwen": Recipe(
        own_shell("run_shell_command"),
        own_write("write_file"),
        own_read("read_file"),
        lambda arguments: Call("mcp__sup__Bash", arguments),
        quiet={"~/.qwen/settings.json": json.dumps(GEMINI_SETTINGS)},
        logged_in={"OPENAI_BASE_URL": "<url>/v1", "OPENAI_API_KEY": "dummy", "OPENAI_MODEL": "m"},
    ),
    "vibe": Recipe(
        lambda command, **more: Call("bash", {"command": command} | more),
        own_write("write_file", "path"),
        own_read("read_file", "path"),
        vibe_sup_bash,
        quiet={"~/.vibe/config.toml": VIBE_QUIET},
        logged_in={"~/.vibe/config.toml": VIBE_QUIET + VIBE_MODEL, "MOCK_KEY": "dummy"},
    ),
}
