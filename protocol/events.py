"""Declares the changes that `sup events` reports. An event is one change, with its task as it then was."""

from dataclasses import dataclass
from typing import Annotated, Literal, NotRequired, TypedDict

from sup.protocol.codec import Key, as_dict
from sup.protocol.labels import Labels, is_own_command
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.task import DEFAULT_GROUP, Task
from sup.protocol.text import one_line, shortened

_LONGEST_LABEL = 60
_TASK_FIELDS = "id name parent role status activity reason detail exit_code signal attempt".split()  # noqa: SIM905


class Event(TypedDict):
    """Declares the keys that any reader of events may rely on. Each change below adds its own."""

    seq: int
    time: str
    type: str
    id: str | None
    status: NotRequired[str]
    notification: NotRequired[str]
    summary: NotRequired[str]
    label: NotRequired[str]
    request: NotRequired[str | None]


@dataclass(frozen=True)
class Notification:
    """Calls for the user's attention."""

    kind: Annotated[Literal["done", "needs_input", "refused", "failed", "rate_limit"], Key("notification")]
    summary: str


@dataclass(frozen=True)
class Plain:
    """Stands for each change that the task's own fields describe in full."""

    type: Literal[
        "created",
        "queued",
        "started",
        "ready",
        "restarted",
        "paused",
        "resumed",
        "described",
        "changed",
        "went_quiet",
        "rate_limited",
        "seen",
        "removed",
    ]


@dataclass(frozen=True)
class Asked:
    """Says who asked for a kill or an interrupt."""

    type: Literal["stopping", "interrupted"]
    by: str


class AttemptOutcome(TypedDict):
    reason: str
    exit_code: int | None
    signal: str | None


@dataclass(frozen=True)
class Restarting:
    """Says that an attempt has ended, and that another will follow."""

    outcome: AttemptOutcome
    type: Literal["restarting"] = "restarting"


@dataclass(frozen=True)
class TaskEnded:
    """Says that the task has its outcome. For an agent it counts the tool calls by name."""

    tools: dict[str, int] | None = None
    type: Literal["ended"] = "ended"


@dataclass(frozen=True)
class LeftoversChanged:
    """Gives the new number of processes that outlive the main one."""

    leftovers: int
    type: Literal["leftovers"] = "leftovers"


@dataclass(frozen=True)
class ActivityChanged:
    """Says that an agent's activity, detail, pending permission request or permissions changed."""

    permission_id: Annotated[str | None, Key("request")]
    permissions: str | None
    type: Literal["activity"] = "activity"


@dataclass(frozen=True)
class NeedsInput:
    """Says that an agent waits for the answer to a permission request or a question."""

    permission_id: Annotated[str, Key("request")]
    type: Literal["needs_input"] = "needs_input"


@dataclass(frozen=True)
class TurnEnded:
    """Says that an agent's turn is over."""

    stop_reason: str
    error: str | None
    tools: dict[str, int]
    type: Literal["turn_ended"] = "turn_ended"


@dataclass(frozen=True)
class GroupChanged:
    """Says that a group was made, changed or removed. It concerns no task."""

    type: Literal["group", "group_removed"]
    group: GroupSettings


@dataclass(frozen=True)
class BatchEnded:
    """Says that the task was the last of its batch to end, and counts the outcomes."""

    completed: int
    failed: int
    killed: int
    type: Literal["batch_ended"] = "batch_ended"

    @property
    def counts(self) -> str:
        killed = f", {self.killed} killed" if self.killed else ""
        return f"{self.completed} completed, {self.failed} failed{killed}"


@dataclass(frozen=True)
class HostChanged:
    """Says that a host has a new state, or was `removed`. It concerns no task."""

    host: str
    state: str
    type: Literal["host"] = "host"


Change = (
    Plain
    | Asked
    | Restarting
    | TaskEnded
    | LeftoversChanged
    | ActivityChanged
    | NeedsInput
    | TurnEnded
    | GroupChanged
    | HostChanged
    | BatchEnded
)


def _label_of(task: Task, change: Change) -> str:
    """Names what a notification is about. It never gives a command, which may hold secrets."""
    group = task.group if isinstance(change, BatchEnded) else None
    values = "" if is_own_command(task) else Labels([task]).of(task, _LONGEST_LABEL)
    name = task.name and f"{task.group}/" * (task.group not in (None, DEFAULT_GROUP)) + task.name
    label = group or name or task.worktree or values or task.description or task.id
    return one_line(shortened(" ".join(label.split()), _LONGEST_LABEL))


def make_event(
    seq: int, time: str, change: Change, task: Task | None, notification: Notification | None
) -> Event:
    """Lays a change out as the flat object that is stored and that users get."""
    fields = {name: getattr(task, name) for name in _TASK_FIELDS} if task else {}
    fields |= as_dict(change) | (as_dict(notification) if notification else {})
    if task and notification:
        fields["label"] = _label_of(task, change)
    event = Event(seq=seq, time=time, type=change.type, id=task.id if task else None)
    event.update(fields)  # type: ignore[typeddict-item]
    return event
