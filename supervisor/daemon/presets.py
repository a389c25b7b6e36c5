"""Lists the agents that sup knows, as data in the shape of an `[agents.NAME]` entry of the settings."""

import sys

from sup.protocol.jobspec import AgentDefinition

PRESETS = {
    "builtin": AgentDefinition(
        command=[sys.executable, "-P", "-m", "sup.supervisor.builtin"],
        model_variable="OPENAI_MODEL",
        asks_before_tools=True,
        login="set OPENAI_BASE_URL (for Ollama, http://localhost:11434/v1) or OPENAI_API_KEY, "
        "in the environment or under [agents.builtin.env] in the settings",
    ),
    "claude": AgentDefinition(
        command=["claude-agent-acp"],
        mode="default",
        asks_before_tools=True,
        install="npm install -g @agentclientprotocol/claude-agent-acp",
        login="log in with `claude /login`, or set ANTHROPIC_API_KEY",
    ),
    "codex": AgentDefinition(
        command=["codex-acp"],
        mode="read-only",
        asks_before_tools=True,
        # A model's error comes as text, and the turn then ends as if all were well.
        fails_when={"_meta.codex.threadStatus.type": "systemError"},
        install="npm install -g @agentclientprotocol/codex-acp",
        login="log in with `codex login`",
    ),
    "gemini": AgentDefinition(
        command=["gemini", "--acp"],
        mode="default",
        asks_before_tools=True,
        install="npm install -g @google/gemini-cli",
        login="run `gemini` once to log in, or set GEMINI_API_KEY",
    ),
    "opencode": AgentDefinition(
        command=["opencode", "acp"],
        # OpenCode drops its sub-agents' requests and then waits for good, so it goes without its tool `task`.
        # The last match wins, and a key that the user's settings have too keeps its early place. Hence the `?`.
        env={"OPENCODE_PERMISSION": '{"*": "ask", "tas?": "deny"}'},
        asks_before_tools=True,
        install="npm install -g opencode-ai",
        login="log in with `opencode auth login`",
    ),
    "qwen": AgentDefinition(
        command=["qwen", "--acp"],
        mode="default",
        asks_before_tools=True,
        install="npm install -g @qwen-code/qwen-code",
        login="run `qwen` once to log in, or set OPENAI_API_KEY",
    ),
    "vibe": AgentDefinition(
        command=["vibe-acp"],
        mode="ask",
        asks_before_tools=True,
        usage_is_total=True,
        install="pipx install mistral-vibe",
        login="run `vibe --setup`, or set MISTRAL_API_KEY",
    ),
}
