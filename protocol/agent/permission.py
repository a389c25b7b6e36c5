"""Declares a permission request, and the options with which it can be answered."""

from dataclasses import dataclass
from typing import Annotated

from sup.protocol.codec import Key
from sup.protocol.jsonvalues import Json, as_objects, as_text

# sup's own tools and its built-in agent offer these options, in the form of the Agent Client Protocol.
ALLOW_OR_DENY: list[Json] = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Deny", "kind": "reject_once"},
]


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
