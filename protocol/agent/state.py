"""Declares the present state of an agent's conversation, which is also what a checkpoint stores.

A field that may be None has no default, because the codec would then leave it out, and the log has a null.
"""

from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.usage import Cost, TokenCount, Tokens
from sup.protocol.codec import Key
from sup.protocol.jsonvalues import Json


@dataclass
class Turn:
    """Describes the turn that is under way. Its id is that of its prompt."""

    id: str
    tools_used: Annotated[dict[str, int], Key("tools")] = field(default_factory=dict)
    had_denial: Annotated[bool, Key("denied")] = False
    # Some agents report tokens with their updates, and not at the end of the turn. This is their sum.
    usage: dict[str, TokenCount] = field(default_factory=dict)


@dataclass(frozen=True)
class QueuedPrompt:
    """Names a prompt that waits for its turn, with the beginning of its text."""

    id: str
    text: str


class PlanEntry(TypedDict):
    """Describes one step of an agent's todo list."""

    content: str
    status: str


@dataclass(frozen=True)
class Command:
    """Describes a slash command that an agent offers."""

    name: str
    description: str


@dataclass(kw_only=True)
class State:
    """Holds all that a reader needs of the earlier events. It stays small however long the conversation is."""

    session_id: str | None
    turns: int = 0
    turn: Turn | None
    queue: list[QueuedPrompt] = field(default_factory=list)
    plan: list[PlanEntry] = field(default_factory=list)
    # These are the latest turn's tool calls by id. Each has at least a `toolCallId` and a `status`, as strings.
    calls: Annotated[dict[str, Json], Key("tools")] = field(default_factory=dict)
    permission_requests: Annotated[list[PermissionRequest], Key("requests")] = field(default_factory=list)
    permission_request_count: Annotated[int, Key("request_count")] = 0
    # A person has allowed every tool call of these kinds.
    always_allowed: Annotated[list[str], Key("always")] = field(default_factory=list)
    tools_used: dict[str, int] = field(default_factory=dict)
    denials: list[str] = field(default_factory=list)  # These are the titles of the latest denied calls.
    tokens: Tokens | None
    cost: Cost | None
    commands: list[Command] = field(default_factory=list)
    mode: str | None


def initial_state() -> State:
    """Makes the state of a conversation in which nothing has happened."""
    return State(session_id=None, turn=None, tokens=None, cost=None, mode=None)
