"""Declares what the supervisor replies. Those that reach users as plain dicts are `TypedDict`s."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from sup.protocol.errors import Fault
from sup.protocol.jobspec import DEFAULT_CHECKS, Batch, JobSpec
from sup.protocol.jsonvalues import Json
from sup.protocol.reports import TurnEnded
from sup.protocol.task import Task


class Event(TypedDict):
    """Declares the keys that any reader of events may rely on. `protocol/events.py` has those of each type."""

    seq: int
    time: str
    type: str
    id: str | None
    status: NotRequired[str]
    notification: NotRequired[str]
    summary: NotRequired[str]
    request: NotRequired[str | None]


class GroupSettings(TypedDict):
    name: str
    parallel: int | None
    paused: bool


class GroupStatus(GroupSettings):
    host: NotRequired[str]  # Only the group of another host has this.
    running: int
    queued: int
    completed: int
    failed: int
    killed: int


class DaemonStatus(TypedDict):
    """Describes the supervisor, and what tasks inherit from it. Every release must be able to read this."""

    pid: int
    version: str
    host: str
    pid_namespace: str
    started_at: str
    home: str
    socket: str
    fork_server_pid: int | None
    live_tasks: int
    niceness: int
    groups: list[int]
    hard_limits: dict[str, int | None]
    sandbox: dict[str, str]
    warnings: NotRequired[list[str]]  # These tell of failures that no request was waiting to hear of.


@dataclass
class TaskPage:
    """Holds a page of ended tasks, latest first. Only the first page has the live ones and the total."""

    ended: list[Task]
    next: int | None  # This is the `before` of the request for the next page.
    live: list[Task]
    total: int
    # This has a line for a fault in the settings, and for each of the supervisor's warnings.
    warning: str | None
    folded: int = 0  # This counts the queued tasks that `queued_limit` left out.
    counts: dict[str, int] = field(default_factory=dict)  # These are by status, without checks and setups.


@dataclass
class BatchQueued:
    """Names a batch that has been stored, and its group."""

    batch: Batch
    group: str


@dataclass
class BatchNews:
    """Holds the next tasks of a batch in the order of their ends, and counts those that are live."""

    ended: list[Task]
    cursor: int
    live: int


@dataclass
class TaskDetails:
    """Holds what a task was given beyond its record. Of its own variables there are only the names."""

    slot: int | None
    time_limit: float | None
    memory: int | None
    max_output: int
    grace: float
    stop_signal: int
    restart: str | None
    max_restarts: int | None
    restarts: int
    variables: list[str]
    has_terminal: bool
    ready: str | None = None
    stop_main: bool = False
    check: str | None = None
    max_checks: int = DEFAULT_CHECKS
    sbatch: list[str] | None = None  # Only a Slurm job has these.
    # Each of these words a way in which the task cannot be given what its caller had.
    shortfalls: list[str] = field(default_factory=list)
    # These are what its host had to say as it took the task in.
    notices: list[str] = field(default_factory=list)


@dataclass
class ProcessInfo:
    """Describes one process of a task."""

    pid: int
    parent: int
    command: str
    cpu_seconds: float
    memory: int
    age: float


@dataclass
class EventBatch:
    """Holds some events, and the sequence number after which to ask for more."""

    events: list[Event]
    seq: int


@dataclass
class Changes(EventBatch):
    """Holds some events, and the present record of each task that they name and that still exists."""

    tasks: list[Task]


@dataclass
class Acted:
    """Holds the record of a task that a request has acted on."""

    task: Task


@dataclass
class KilledTask:
    """Says what a kill found of one task, and which processes it could not end."""

    task: Task
    was_live: bool
    leftovers: int
    survivors: list[str]


@dataclass
class Killed:
    """Lists the tasks that a kill reached, and the reasons why it did not reach others."""

    stopped: list[KilledTask]
    errors: list[Fault]


@dataclass
class Restarted:
    """Holds the tasks that were restarted, with those that had failed for want of them, and the queued ones."""

    restarted: list[Task]
    left_alone: list[Task]
    errors: list[Fault]


@dataclass
class Removed:
    """Lists the tasks that were deleted, and the reasons why others were not."""

    removed: list[str]
    errors: list[Fault]
    # Each worktree that the client is to look at is here by its path, with a task that still uses it, if one does.
    worktrees: dict[str, str | None]
    # `sup clean` counts the tasks that it kept, by the reason.
    kept: dict[str, int] = field(default_factory=dict)
    # Other hosts have looked at these worktrees themselves. Each has the reason why it was kept, or None.
    judged: dict[str, str | None] = field(default_factory=dict)


@dataclass
class PromptQueued:
    """Gives the id under which a prompt's turn can be waited for."""

    task: Task
    prompt: str


@dataclass
class TurnOver:
    """Says how a turn ended. There is none if the task ended first."""

    task: Task
    turn: TurnEnded | None


@dataclass
class Preset:
    """Describes an agent that can be named. Its program is looked for on `path`, if that is set."""

    name: str
    command: list[str]
    path: str | None
    install: str | None
    source: str
    default: bool


@dataclass
class ToolContext:
    """Tells a tool call about the agent that it serves, if there is one."""

    agent: Task | None
    must_ask: bool
    is_one_shot: bool
    interrupts: int
    turn: str | None


@dataclass
class Consent:
    """Says whether the user allowed a tool call."""

    allowed: bool


@dataclass
class ErrandDone:
    """Holds what a method of `Client` gave on another host, and what it told the user meanwhile."""

    task: Task | None = None
    value: Any = None
    notices: list[str] = field(default_factory=list)


@dataclass
class HomeFacts:
    """Describes a mirrored home to its relay."""

    id: str
    seq: int
    numbers: list[int]
    with_processes: list[int]


@dataclass
class TaskNews:
    """Holds all that a mirror keeps of a task. The spec comes only with the first news."""

    task: Task
    details: TaskDetails
    token: str
    spec: JobSpec | None = None


@dataclass
class NewsBatch:
    """Holds the events up to the number `seq`, and the tasks that they are about."""

    events: list[Json]
    seq: int
    has_more: bool
    tasks: list[TaskNews]
    # This says that later changes could not be stored, as on a full disk, and so have no events yet.
    is_behind: bool = False
