"""Declares the part of a task that changes. Each phase carries only the fields that are valid in it.

The keys and the defaults of the fields are a stored format. So a field may be added, with a default, but is renamed
only with a `Key`.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from sup.protocol.budget import Spending, Use
from sup.protocol.checks import Tally
from sup.protocol.codec import Sparse
from sup.protocol.jobspec import KeptScript, TerminalSize
from sup.protocol.messages.orders import Order
from sup.protocol.messages.queries import TaskDetails
from sup.protocol.messages.reports import Ending, ProcessId
from sup.protocol.task import Activity, Spent, Status, Task, ended_status, task_id
from sup.protocol.why import Cause, Why


class Slot(NamedTuple):
    """Names a task's place in its group, and the task that lent it the place, if one did."""

    number: int
    lender: int | None = None


@dataclass(frozen=True, kw_only=True)
class AgentActivity:
    """Says what a running agent is doing."""

    activity: Activity = Activity.BUSY
    why: Why | None = None
    permission_id: str | None = None
    turn: str | None = None
    is_connected: bool = False
    is_at_rest: bool = False
    # The announcements up to this number have been acted on.
    acknowledged: int = 0
    tally: Tally | None = None  # Each report repeats this, though another task may have counted since.

    @property
    def is_rate_limited(self) -> bool:
        return self.why is not None and self.why.cause == Cause.RATE_LIMIT


# This describes an agent whose worker has not reported yet.
CONNECTING = AgentActivity(why=Why(Cause.CONNECTING))


@dataclass(frozen=True, kw_only=True)
class Queued:
    """The task has no process, and waits for its turn."""

    kind: Literal["queued"] = "queued"
    # A task that was queued in an earlier boot is held until the user releases it.
    boot: str
    # A task that was queued before the home was moved or copied is held in the same way.
    is_moved: bool = False
    awaits: tuple[int, ...] = ()
    replaces: tuple[int, ...] = ()  # The processes of these must be gone first.
    # This is set only between two attempts, to the wall-clock time at which the back-off ends.
    restart_at: float | None = None
    # The task waits for the time of `--at`, which holds back only the first attempt.
    is_timed: bool = False
    why: Why | None = None

    status = Status.QUEUED


@dataclass(frozen=True, kw_only=True)
class Starting:
    """The task has a slot, and no worker is known to have taken it yet."""

    kind: Literal["starting"] = "starting"
    boot: str
    slot: Slot

    status = Status.RUNNING


class Need(StrEnum):
    """Names what an agent cannot get through a worker of another release."""

    ANSWER = "an answer"
    CHECK = "its check"
    TOOL = "sup's tools"
    PROMPT = "its prompts"
    CHILD = "news of its child tasks"


@dataclass(frozen=True)
class OldWorker:
    """Holds what the supervisor keeps in the place of a worker of another release, which takes no message."""

    need: Need | None = None
    # The supervisor stops the tree itself. So the worker takes the end for the task's own, and this stands instead.
    ending: Ending | None = None
    thawed_at: float | None = None  # The supervisor enforces the task's limits from this wall-clock time on.


@dataclass(frozen=True, kw_only=True)
class Running:
    """A worker has the task."""

    kind: Literal["running"] = "running"
    boot: str
    slot: Slot
    worker: ProcessId
    main: ProcessId | None = None
    started_at: str | None = None
    is_paused: bool = False
    is_ready: bool = False
    agent: AgentActivity | None = None
    old: OldWorker | None = None

    @property
    def status(self) -> Status:
        return Status.PAUSED if self.is_paused else Status.RUNNING


@dataclass(frozen=True, kw_only=True)
class Ended:
    """The task has its outcome."""

    kind: Literal["ended"] = "ended"
    ending: Ending
    pid: int | None = None
    started_at: str | None = None
    # A task that ended in the queue was still waiting for these, and may never have used its attempt's number.
    awaits: tuple[int, ...] = ()
    is_attempt_unused: bool = False
    was_never_ready: bool = False

    @property
    def status(self) -> Status:
        return ended_status(self.ending.reason, self.ending.exit_code)


@dataclass(frozen=True, kw_only=True)
class Draining:
    """An attempt is over, but its worker or its leftovers are not gone yet. Users already see `then`."""

    kind: Literal["draining"] = "draining"
    boot: str
    worker: ProcessId
    main: ProcessId | None
    then: Queued | Ended

    @property
    def status(self) -> Status:
        return self.then.status


@dataclass(frozen=True, kw_only=True)
class Far:
    """The task has been handed to another host. It has this number in the home there that has this id."""

    kind: Literal["far"] = "far"
    home_id: str
    number: int
    # These are None until the host has confirmed that it has the task.
    record: Task | None = None
    details: TaskDetails | None = None
    seq: int = 0  # The host's events up to this number have been mirrored.

    @property
    def status(self) -> Status:
        return Status(self.record.status) if self.record else Status.QUEUED

    @staticmethod
    def key_for(home_id: str, number: int) -> str:
        return f"{home_id}:{number}"

    @property
    def key(self) -> str:
        return self.key_for(self.home_id, self.number)

    @property
    def id(self) -> str:
        return task_id(self.number)


Phase = Queued | Starting | Running | Draining | Ended | Far


@dataclass(frozen=True)
class StopWish:
    """Says who asked for the task to be killed. The worker decides whether that is how it ends."""

    by: str
    grace: float


@dataclass(frozen=True, kw_only=True)
class StopPlan:
    """Says that the attempt is to be stopped once the tasks in `after` have been, for good or for a restart."""

    by: str
    grace: float
    after: tuple[int, ...]
    is_restart: bool = False
    awaits: tuple[int, ...] = ()  # The next attempt waits for these.


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """Holds what is known of an agent across its attempts."""

    permissions: str
    session_id: str | None = None
    can_resume: bool = False
    # This is None until a worker has reported, and so has been given the first prompt.
    turns: int | None = None
    tools_used: dict[str, int] = field(default_factory=dict)
    interrupts: int = 0
    is_resumed: bool = False
    has_left_asking_mode: bool = False
    spending: Spending | None = None  # This is what its worker has last reported.
    used: Use = Use()  # It and the agents below it have used this since the budget was last renewed.
    tally: Tally | None = None
    cost: Spent | None = None
    last_words: str | None = None


@dataclass(frozen=True, kw_only=True)
class SlurmJob:
    """Holds what is known of the Slurm job of one attempt."""

    id: str | None = None
    node: str | None = None  # This is known once a worker has reported.
    why: Why | None = None


@dataclass(frozen=True)
class Delivery:
    """Says where a task's work has gone, and which merge or push took it there last."""

    by: str
    merged_into: str | None = None
    pushed_to: str | None = None

    @property
    def why(self) -> Why:
        if self.merged_into:
            return Why(Cause.MERGED, quote=self.merged_into)
        return Why(Cause.PUSHED, quote=self.pushed_to or "")


@dataclass(kw_only=True)
class State(Sparse):
    """Holds a task's phase, and what outlasts a phase. Once a row is stored, only a `Transition` changes its copy."""

    phase: Phase
    parent: int | None
    # The task starts only while fewer than this many are running. It comes from its starter's settings.
    max_running: int
    attempt: int = 1
    stop: StopWish | None = None
    plan: StopPlan | None = None
    # These are the orders that its worker has not answered yet.
    orders: tuple[Order, ...] = ()
    seen: bool = True
    dropped_bytes: int = 0
    log_end: int | None = None  # This is None until a worker reports it.
    leftovers: int = 0
    survivors: tuple[str, ...] = ()
    restarts: int = 0
    back_off: float = 0.0
    is_crash_loop_told: bool = False
    conversation: Conversation | None = None
    job: SlurmJob | None = None
    script: KeptScript | None = None  # A restart has found the job script changed. This overrules the spec.
    gpus: tuple[str, ...] = ()  # It holds these for as long as the attempt has processes.
    is_set_up: bool = False
    is_sandboxed: bool = False  # Its worker says so, since its worktree may have been sandboxed meanwhile.
    replaced_by: int | None = None
    holds_work: bool = False  # A replaced task still counts while its worktree may hold work.
    # These three begin as the spec has them.
    description: str | None = None
    is_foreground: bool = False
    terminal_size: TerminalSize | None = None
    delivery: Delivery | None = None  # This lasts until the task does more work.
    # `sup set` sets these three, which then overrule the spec. An empty name or check stands for none.
    check: str | None = None
    name: str | None = None
    priority: int | None = None
