"""Declares a permission request, its options, and the rules of `sup approve --always` that answer one."""

import json
import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Annotated

from sup.protocol.agent.toolcall import command_of, essential_arguments, kind_of, output_of, tool_of
from sup.protocol.codec import Json, Key, as_objects, as_text
from sup.protocol.text import shortened

# sup's own tools and its built-in agent offer these options, in the form of the Agent Client Protocol.
ALLOW_OR_DENY: list[Json] = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Deny", "kind": "reject_once"},
]
# These are the protocol's kinds, apart from `other` and `think`. Under those, agents file tools that have nothing
# in common, such as a todo list, a question and a sub-agent.
NAMED_KINDS = {
    "execute": "every command",
    "edit": "every edit outside agents' settings",
    "read": "every read, anywhere",
    "delete": "every deletion outside agents' settings",
    "move": "every move outside agents' settings",
    "search": "every search",
    "fetch": "every fetch",
    "switch_mode": "every change of mode",
}
WRITING_KINDS = ("edit", "delete", "move")
# An answer that sup gives in the user's name says that it is by one of these.
BY_EDITS, BY_ALLOW, BY_RULE = "--permissions edits", "--permissions allow", "approve --always"
# A model words such a remark anew each time, as in `[in src] (Run the tests)`.
_REMARK = re.compile(r"(?<=\]) \(.*\)", re.DOTALL)


@dataclass(frozen=True)
class PermissionOption:
    """Describes one answer that an agent offers. Its kind is the agent's word, such as `allow_once`."""

    id: Annotated[str, Key("optionId")]
    name: str
    kind: str


@dataclass(frozen=True)
class PermissionRequest:
    """Describes a permission request that has no answer yet. `Transcript.call_of` gives what it is about."""

    id: str
    tool_call_id: str
    options: list[PermissionOption]
    # This is false while a rule may still answer it, and nobody has been asked.
    is_shown: Annotated[bool, Key("shown")] = True

    def option_of_kind(self, kind: str) -> PermissionOption | None:
        return next((option for option in self.options if option.kind == kind), None)


def read_options(offered: object) -> list[PermissionOption]:
    """Reads the options as an agent sent them. A field that is no string becomes an empty one."""
    return [
        PermissionOption(
            as_text(option.get("optionId")), as_text(option.get("name")), as_text(option.get("kind"))
        )
        for option in as_objects(offered)
    ]


@dataclass(frozen=True)
class Rule:
    """Covers all calls of a named kind or of one tool, or only those that run one command or write some files."""

    kind: str
    tool: str | None = None
    command: str | None = None  # This is for people to read, and may be cut short.
    digest: str | None = None  # This stands for the whole command, with its directory and other arguments.
    files: str | None = None  # This too is for people, and the digest then stands for the files.

    @property
    def subject(self) -> str:
        return self.command or self.files or self.tool or self.kind

    @property
    def scope(self) -> str:
        """Words what the rule covers."""
        if self.files:
            return f"every {'deletion' if self.kind == 'delete' else self.kind} of {self.files}"
        if self.command:
            return f"the command `{self.command}`" + (f" through {self.tool}" if self.tool else "")
        return f"every call of {self.tool}" if self.tool else NAMED_KINDS.get(self.kind, self.kind)


def broad_rule(call: Json) -> Rule | None:
    """Gives the rule for all calls like this one, or None if the agent has not said what the call is."""
    kind = kind_of(call)
    # Some agents file the tools of an MCP server under `execute`, and may ask before they say what the call is.
    if kind in NAMED_KINDS and (kind != "execute" or _command_run_by(call)):
        return Rule(kind)
    return Rule(kind, tool) if (tool := tool_of(call)) else None


def exact_rule(call: Json) -> Rule | None:
    """Gives the rule for this very command, or None if the call runs none."""
    broad, command = broad_rule(call), _command_run_by(call)
    if not (broad and command):
        return None
    # An agent that sends no arguments has the directory in the call's text.
    rest = essential_arguments(call) if command_of(call) else _REMARK.sub("", output_of(call))
    digest = blake2b(json.dumps([command, rest], sort_keys=True).encode(), digest_size=16).hexdigest()
    return Rule(broad.kind, broad.tool, shortened(command, 200), digest)


def rule_for_files(kind: str, files: list[str]) -> Rule:
    """Gives the rule for writing just these files, whose paths are resolved."""
    names = sorted(set(files))
    digest = blake2b(json.dumps(names).encode(), digest_size=16).hexdigest()
    return Rule(kind, digest=digest, files=shortened(", ".join(names), 300))


def _command_run_by(call: Json) -> str:
    """Gives a call's command. An agent that sends no arguments has that in the title."""
    if kind_of(call) == "execute" and call.get("rawInput") is None:
        return as_text(call.get("title"))
    return command_of(call)


def is_own_rule(option: PermissionOption, call: Json) -> bool:
    """Says whether an option makes a rule that the agent keeps itself. The answers to a plan are modes instead."""
    return option.kind.endswith("_always") and kind_of(call) != "switch_mode"


def rules_of_kinds(kinds: list[str]) -> list[Rule]:
    """Reads the rules that release 0.1 stored. One outside the named kinds names no tool, so it is dropped."""
    return [Rule(kind) for kind in kinds if kind in NAMED_KINDS]
