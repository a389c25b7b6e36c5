"""Declares the events in an agent's log. docs/files-and-messages.md describes their stored form.

The order of fields matters: readers search the log without parsing it, so `type` comes first, and a
prompt's `id` next. A field that is stored as null has no default, since the codec would leave it out.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from sup.protocol.agent.options import Option
from sup.protocol.agent.permission import PermissionOption, Rule
from sup.protocol.agent.question import Field
from sup.protocol.agent.state import ConversationState
from sup.protocol.codec import Json, Key


@dataclass(frozen=True, kw_only=True)
class SessionOpened:
    """Says that the agent has connected."""

    type: Literal["session"] = "session"
    session_id: str
    mode: str | None
    asking_mode: str | None = None
    options: list[Option] = field(default_factory=list)
    chosen: dict[str, str] = field(default_factory=dict)
    saves_cost: bool | None = None  # The agent's count of its cost goes on from the last `CostSaved`.


@dataclass(frozen=True, kw_only=True)
class CostSaved:
    """Says that the agent has closed its session in good order, and so has stored its count of the cost."""

    type: Literal["cost_saved"] = "cost_saved"


@dataclass(frozen=True, kw_only=True)
class BudgetRenewed:
    """Says that the budget counts from here, since a person's prompt is about to have its turn."""

    type: Literal["renewed"] = "renewed"


@dataclass(frozen=True, kw_only=True)
class Chosen:
    """Says that a person has set the option with this key, and gives all options as the agent now has them."""

    type: Literal["chosen"] = "chosen"
    key: str
    options: list[Option]
    by: str


@dataclass(frozen=True, kw_only=True)
class Enqueued:
    """Says that a prompt was accepted, and gives the beginning of its text."""

    type: Literal["queued"] = "queued"
    id: str
    text: str
    goes_first: Annotated[bool, Key("first")] = False


@dataclass(frozen=True, kw_only=True)
class TakenBack:
    """Says that these prompts have left the queue without a turn."""

    type: Literal["taken_back"] = "taken_back"
    ids: list[str]
    by: str


@dataclass(frozen=True, kw_only=True)
class Prompted:
    """Says that a prompt's turn has begun."""

    type: Literal["prompt"] = "prompt"
    id: str
    text: str
    files: list[str]  # These are the URIs of its attachments.
    by: str | None


@dataclass(frozen=True, kw_only=True)
class AgentUpdate:
    """Holds a `session/update` as the agent sent it."""

    type: Literal["update"] = "update"
    update: Json


@dataclass(frozen=True, kw_only=True)
class Permission:
    """Says that the agent asks permission for a tool call."""

    type: Literal["permission"] = "permission"
    permission_id: Annotated[str, Key("request")]
    tool_call: Json
    options: list[PermissionOption]
    # Release 0.1 wrote no `RequestShown`, so its requests count as shown from the start.
    is_shown: Annotated[bool, Key("shown")] = True


@dataclass(frozen=True, kw_only=True)
class RequestShown:
    """Says that no rule answers a permission request, so that it now waits for a person."""

    type: Literal["shown"] = "shown"
    permission_id: Annotated[str, Key("request")]


@dataclass(frozen=True, kw_only=True)
class QuestionAsked:
    """Says that the agent has a question for the user."""

    type: Literal["question"] = "question"
    id: Annotated[str, Key("request")]
    message: str
    fields: list[Field]


@dataclass(frozen=True, kw_only=True)
class RequestAnswered:
    """Says that a permission request was `allowed` or `denied`, or a question `answered` or `declined`.

    Either may be `cancelled` instead.
    """

    type: Literal["answer"] = "answer"
    permission_id: Annotated[str, Key("request")]
    outcome: str
    title: str
    option: str | None  # This is the name of the chosen option, or the answer to a question in words.
    by: str
    always: str | None  # This is the kind, tool or command that `rule` allows from now on.
    rule: Rule | None = None


@dataclass(frozen=True, kw_only=True)
class Revoked:
    """Says that all rules have been revoked."""

    type: Literal["revoked"] = "revoked"
    by: str


@dataclass(frozen=True, kw_only=True)
class Cancel:
    """Says that the turn was interrupted. It goes on until the agent yields."""

    type: Literal["cancel"] = "cancel"
    by: str


@dataclass(frozen=True, kw_only=True)
class TurnEnd:
    """Says that the turn of the prompt with this id is over."""

    type: Literal["turn_end"] = "turn_end"
    id: str
    stop_reason: str
    error: str | None
    tools_used: Annotated[dict[str, int], Key("tools")]
    usage: Any  # This is whatever the agent sent as its token counts.
    usage_is_total: bool  # If this is true, the counts cover the whole session and not just the turn.


@dataclass(frozen=True, kw_only=True)
class AttemptBegan:
    """Says that the agent was resumed or restarted."""

    type: Literal["attempt"] = "attempt"
    attempt: int


@dataclass(frozen=True, kw_only=True)
class Note:
    """Holds a remark by sup. One that marks a gap in the log also gives the size of the gap."""

    type: Literal["note"] = "note"
    text: str
    dropped_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """Holds the state so far, so that a reader can begin here."""

    type: Literal["checkpoint"] = "checkpoint"
    state: ConversationState


AgentEvent = (
    SessionOpened
    | CostSaved
    | BudgetRenewed
    | Chosen
    | Enqueued
    | TakenBack
    | Prompted
    | AgentUpdate
    | Permission
    | RequestShown
    | QuestionAsked
    | RequestAnswered
    | Revoked
    | Cancel
    | TurnEnd
    | AttemptBegan
    | Note
    | Checkpoint
)


@dataclass(frozen=True)
class Unknown:
    """Stands for an event that this release cannot read, such as one that a later release wrote."""


# Users get an event as a plain dict, with its `time` and every key that the log has, whether known or not.
PlainEvent = dict[str, Any]
