"""Holds all that sup knows of particular agents, as data."""

import sys

from sup.protocol.definition import RATE_LIMIT_SIGNS, AgentDefinition, AgentFiles, BackgroundSign, OwnRules

_CLAUDE_TASKS = {"method": "_claude/sdkMessage", "params.message.subtype": "background_tasks_changed"}
_CLAUDE_STATE = {"method": "_claude/sdkMessage", "params.message.subtype": "session_state_changed"}
_CLAUDE_RESULT = {"method": "_claude/sdkMessage", "params.message.type": "result"}
_CLAUDE, _CODEX, _VIBE = "${CLAUDE_CONFIG_DIR:-~/.claude}", "${CODEX_HOME:-~/.codex}", "${VIBE_HOME:-~/.vibe}"
_GEMINI, _QWEN = "${GEMINI_CLI_HOME:-~}/.gemini", "${QWEN_HOME:-~/.qwen}"
_OPENCODE_SETTINGS = (
    "opencode.json opencode.jsonc config.json *.md *.txt prompts "
    "agent agents command commands mode modes plugin plugins skill skills tool tools"
)
_OPENCODE, _OPENCODE_DATA = (
    "${XDG_CONFIG_HOME:-~/.config}/opencode",
    "${XDG_DATA_HOME:-~/.local/share}/opencode",
)


def _within(folder: str, names: str) -> list[str]:
    return [f"{folder}/{name}" for name in names.split()]


# An install hint names the oldest tested release, because with an old Node npm picks a far older one in silence.
PRESETS = {
    "builtin": AgentDefinition(
        command=[sys.executable, "-P", "-m", "sup.supervisor.builtin"],
        model_variable="OPENAI_MODEL",
        secret_variables=["OPENAI_API_KEY"],
        has_shell=False,
        config_files=[".config/sup", "$XDG_CONFIG_HOME/sup", "$SUP_CONFIG"],
        asks_before_tools=True,
        login="set OPENAI_BASE_URL (for Ollama, http://localhost:11434/v1) or OPENAI_API_KEY, "
        "in the environment or under [agents.builtin.env] in the settings",
    ),
    "claude": AgentDefinition(
        command=["claude-agent-acp"],
        config_files=[
            ".claude",
            ".claude-plugin",
            ".claude.json",
            ".mcp.json",
            "$CLAUDE_CONFIG_DIR",
            "/etc/claude-code",
        ],
        sandbox=AgentFiles(
            folders=[_CLAUDE],
            settings=_within(
                _CLAUDE,
                "settings.json *.md *.sh *.py "
                "agents commands skills hooks scripts plugins rules output-styles workflows",
            ),
            copies=["${CLAUDE_CONFIG_DIR:-~}/.claude.json"],
            login=[
                f"{_CLAUDE}/.credentials.json",
                *(".oauth_refresh.lock", ".oauth_refresh.lock.owner", ".storage-write.lock"),
            ],
            login_variable="CLAUDE_SECURESTORAGE_CONFIG_DIR",
        ),
        chatter=r"^\[(session/[\w-]+\] sessionId=\S+ (phase|resume)=|idle-compaction\] skip)",
        mode="default",
        asks_before_tools=True,
        install="npm install -g '@agentclientprotocol/claude-agent-acp@>=0.117.1'",
        rate_limited_when=[
            *RATE_LIMIT_SIGNS,
            r"hit your [\w -]*limit|\d-hour limit reached|weekly limit reached",
        ],
        login="log in with `claude /login`, or set ANTHROPIC_API_KEY",
        budget_path="claudeCode.options.maxBudgetUsd",
        budget_error="Reached maximum budget",
        saves_cost_at_exit=True,
        session_meta={
            "claudeCode": {
                "emitRawSDKMessages": [
                    {"type": "system", "subtype": "background_tasks_changed"},
                    {"type": "system", "subtype": "session_state_changed"},
                    {"type": "result"},
                ],
                "options": {
                    # Work in a worktree of Claude's own would be neither checked nor merged.
                    "disallowedTools": ["EnterWorktree", "ExitWorktree", "Agent(isolation:worktree)"],
                    # If it asked about every read, it could read nothing under `deny`, nor unattended under `ask`.
                    "settings": {"permissions": {"ask": ["Read(.env*)", "Bash(* .env*)", "Bash(*/.env*)"]}},
                },
            }
        },
        background_signs=[
            BackgroundSign(
                means="running",
                when=_CLAUDE_TASKS,
                at="params.message.tasks",
                id="task_id",
                title="description",
            ),
            BackgroundSign(means="busy", when=_CLAUDE_STATE | {"params.message.state": "running"}),
            BackgroundSign(means="idle", when=_CLAUDE_STATE | {"params.message.state": "idle"}),
            BackgroundSign(
                means="failed",
                when=_CLAUDE_RESULT
                | {"params.message.is_error": "true", "params.message.origin.kind": "task-notification"},
                at="params.message.result",
            ),
            BackgroundSign(means="succeeded", when=_CLAUDE_RESULT | {"params.message.is_error": "false"}),
        ],
    ),
    "codex": AgentDefinition(
        command=["codex-acp"],
        config_files=[
            ".codex",
            ".codex-plugin",
            ".agents",
            ".mcp.json",
            ".app.json",
            "$CODEX_HOME",
            "/etc/codex",
        ],
        sandbox=AgentFiles(
            folders=[_CODEX, "$CODEX_SQLITE_HOME"],
            settings=_within(_CODEX, "*.toml *.md .env rules prompts hooks.json hooks agents skills plugins"),
            login=[f"{_CODEX}/auth.json", "auth.lock", "auth.json.lock"],
        ),
        mode="read-only",
        asks_before_tools=True,
        # A model's error comes as text, and the turn then ends as if all were well.
        fails_when={"_meta.codex.threadStatus.type": "systemError"},
        install="npm install -g '@agentclientprotocol/codex-acp@>=2.14.1'",
        login="log in with `codex login`",
        open_calls_run_on=True,
    ),
    "gemini": AgentDefinition(
        command=["gemini", "--acp"],
        config_files=[".gemini", ".agents", ".env"],
        sandbox=AgentFiles(
            folders=[_GEMINI],
            settings=_within(
                _GEMINI,
                "settings.json *.md .env trustedFolders.json mcp-server-enablement.json "
                "acknowledgments agents commands extensions hooks skills policies",
            ),
            copies=_within(_GEMINI, "google_accounts.json trusted_hooks.json policy_integrity.json"),
            # Gemini would rename a refreshed login over a link. Where it cannot rename, it writes in place.
            shared=_within(_GEMINI, "oauth_creds.json gemini-credentials.json mcp-oauth-tokens.json"),
        ),
        # It tells of its own change of mode only in its answer, where a model could write the same words.
        mode="default",
        asks_before_tools=True,
        rate_limited_when=[*RATE_LIMIT_SIGNS, r"^503 .*overloaded"],
        install="npm install -g '@google/gemini-cli@>=0.72.0'",
        login="run `gemini` once to log in, or set GEMINI_API_KEY",
    ),
    "opencode": AgentDefinition(
        command=["opencode", "acp"],
        config_files=[
            ".opencode",
            "opencode.json",
            "opencode.jsonc",
            ".config/opencode",
            ".local/share/opencode/auth.json",
            "$XDG_CONFIG_HOME/opencode",
            "$OPENCODE_CONFIG",
            "$OPENCODE_CONFIG_DIR",
            "/etc/opencode",
        ],
        sandbox=AgentFiles(
            folders=[_OPENCODE, "~/.opencode", _OPENCODE_DATA],
            settings=[*_within(_OPENCODE, _OPENCODE_SETTINGS), *_within("~/.opencode", _OPENCODE_SETTINGS)],
            copies=[f"{_OPENCODE}/package.json", "${XDG_STATE_HOME:-~/.local/state}/opencode/model.json"],
            shared=_within(_OPENCODE_DATA, "auth.json mcp-auth.json"),
        ),
        own_rules=OwnRules(
            query=["debug", "config"],
            in_place_of="acp",
            key="permission",
            profiles=["agent", "mode"],
            variable="OPENCODE_PERMISSION",
            settings_variable="OPENCODE_CONFIG_CONTENT",
            alias_suffix=" *",
            project_files=["opencode.json", "opencode.jsonc", ".opencode"],
            # OpenCode drops its sub-agents' requests and then waits for good, so it goes without its tool `task`.
            # A key that the user's settings have too would keep its early place. Hence the `?`.
            last={"tas?": "deny"},
            former_value='{"*": "ask", "tas?": "deny"}',
        ),
        asks_before_tools=True,
        install="npm install -g 'opencode-ai@>=1.19.5'",
        login="log in with `opencode auth login`",
    ),
    "qwen": AgentDefinition(
        # Only a file of settings could make it ask instead, and sup's would take the place of the administrator's.
        command=["qwen", "--acp", "--exclude-tools", "Read(**/.env),Read(**/.env*.local)"],
        config_files=[".qwen", ".agents", ".mcp.json", ".lsp.json", ".env"],
        # Its keys are in its settings. It gets no login of the discontinued Qwen OAuth, which it would refresh
        # by a rename within its own folder, so that the user would be left with a spent token.
        sandbox=AgentFiles(
            folders=[_QWEN, "$QWEN_RUNTIME_DIR"],
            settings=_within(
                _QWEN,
                "settings.json *.md .env trustedFolders.json mcpApprovals.json "
                "agents commands extensions hooks output-styles rules skills workflows",
            ),
            copies=[f"{_QWEN}/extension-store/state.json"],
        ),
        mode="default",
        asks_before_tools=True,
        install="npm install -g '@qwen-code/qwen-code@>=0.24.4'",
        login="run `qwen` once to log in, or set OPENAI_API_KEY",
        background_signs=[
            BackgroundSign(
                means="started",
                when={"params.update.status": "completed"},
                at="params.update.rawOutput",
                id=r"Background shell (bg_\w+) started",
            ),
            BackgroundSign(
                means="ended",
                when={"params.update._meta.source": "background_task_completed"},
                at="params.update._meta.backgroundTask.taskId",
            ),
            BackgroundSign(means="busy", when={"method": "_qwencode/start_turn"}),
            BackgroundSign(means="idle", when={"method": "_qwencode/end_turn"}),
        ],
    ),
    "vibe": AgentDefinition(
        command=["vibe-acp"],
        config_files=[".vibe", ".agents", "$VIBE_HOME"],
        sandbox=AgentFiles(
            folders=[_VIBE],
            settings=_within(
                _VIBE,
                "hooks.toml skills.toml trusted_folders.toml AGENTS.md .env "
                "agents hooks plugins prompts skills tools",
            ),
            copies=[f"{_VIBE}/config.toml"],  # It saves the model that is chosen.
        ),
        mode="ask",
        asks_before_tools=True,
        install="pipx install 'mistral-vibe>=3.2.10'",
        reports_cost=True,
        login="run `vibe --setup`, or set MISTRAL_API_KEY",
    ),
}
