"""Declares the items of a conversation, which are what a viewer shows.

A message, a thought and a tool call change as events arrive. Each stays the same object and compares by
identity, so that a viewer can tell a change from a new item.
"""

from dataclasses import dataclass

from sup.protocol.agent import events
from sup.protocol.agent.state import PlanEntry
from sup.protocol.jsonvalues import Json


@dataclass(eq=False)
class Message:
    """Holds what an agent says, as the chunks that have come. A viewer may remove those that it has shown.

    A message that something else has interrupted goes on in a new item with the same id.
    """

    chunks: list[str]
    id: str | None = None


@dataclass(eq=False)
class Thought:
    """Holds an agent's reasoning, in chunks as a message does."""

    chunks: list[str]
    id: str | None = None


@dataclass(eq=False)
class ToolCall:
    """Holds a tool call, with all of its updates so far merged into it."""

    call: Json


@dataclass(frozen=True)
class Plan:
    """Holds a new version of the whole todo list."""

    entries: list[PlanEntry]


@dataclass(frozen=True)
class PermissionAsked:
    """Names a permission request that no rule answered, with its tool call as that was then."""

    permission_id: str
    call: Json


# Five of the events are shown as they are.
Item = (
    Message
    | Thought
    | ToolCall
    | Plan
    | PermissionAsked
    | events.Prompted
    | events.QuestionAsked
    | events.RequestAnswered
    | events.TurnEnd
    | events.Note
)
