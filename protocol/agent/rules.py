"""Declares the rules that `sup approve --always` makes, and says which tool calls each covers."""

import json
from dataclasses import dataclass
from hashlib import blake2b

from sup.protocol.agent.toolcall import command_of, kind_of, tool_of
from sup.protocol.jsonvalues import Json, as_object, as_text
from sup.protocol.text import shortened

# These are the protocol's kinds, apart from `other`, under which agents file tools that have nothing in common.
NAMED_KINDS = {
    "execute": "every command",
    "edit": "every edit, anywhere",
    "read": "every read, anywhere",
    "delete": "every deletion, anywhere",
    "move": "every move, anywhere",
    "search": "every search",
    "fetch": "every fetch",
    "think": "every step of thinking",
    "switch_mode": "every change of mode",
}
# A model words these arguments anew each time, and they do not change what a command does.
_INCIDENTAL = ("description", "justification", "timeout", "timeout_ms")


@dataclass(frozen=True)
class Rule:
    """Covers all calls of a named kind or of one tool, or only those of them that run one command."""

    kind: str
    tool: str | None = None
    command: str | None = None  # This is for people to read, and may be cut short.
    digest: str | None = None  # This stands for the whole command, with its directory and other arguments.

    @property
    def subject(self) -> str:
        return self.command or self.tool or self.kind

    @property
    def scope(self) -> str:
        """Words what the rule covers."""
        if self.command:
            return f"the command `{self.command}`" + (f" through {self.tool}" if self.tool else "")
        return f"every call of {self.tool}" if self.tool else NAMED_KINDS.get(self.kind, self.kind)


def broad_rule(call: Json) -> Rule | None:
    """Gives the rule for all calls like this one, or None if the agent has not said what the call is."""
    kind = kind_of(call)
    # Some agents file the tools of an MCP server under `execute`, with arguments and no command.
    if kind in NAMED_KINDS and not (kind == "execute" and call.get("rawInput") and not command_of(call)):
        return Rule(kind)
    return Rule(kind, tool) if (tool := tool_of(call)) else None


def exact_rule(call: Json) -> Rule | None:
    """Gives the rule for this very command, or None if the call runs none."""
    broad, arguments = broad_rule(call), call.get("rawInput")
    # An agent that sends no arguments has the command in the title.
    title = as_text(call.get("title")) if broad == Rule("execute") and arguments is None else ""
    if not (broad and (command := command_of(call) or title)):
        return None
    essential = {key: value for key, value in as_object(arguments).items() if key not in _INCIDENTAL}
    digest = blake2b(json.dumps([command, essential], sort_keys=True).encode(), digest_size=16).hexdigest()
    return Rule(broad.kind, broad.tool, shortened(command, 200), digest)


def rules_of_kinds(kinds: list[str]) -> list[Rule]:
    """Reads the rules that release 0.1 stored. One for the kind `other` named no tool, so it is dropped."""
    return [Rule(kind) for kind in kinds if kind in NAMED_KINDS]
