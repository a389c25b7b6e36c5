"""Declares the task record, as `sup show --json` prints it and the API returns it, with its statuses and reasons."""

import re
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import StrEnum
from typing import Any, TypedDict

from sup.protocol.codec import Sparse
from sup.protocol.why import Cause, Why

_ID = re.compile(r"(?:task_)?([0-9]+)", re.IGNORECASE)
# A question's id begins with this, and a permission request's with `r`. They share one series of numbers.
QUESTION_PREFIX = "q"
# Wherever a host is named, this stands for the Slurm cluster to which this machine belongs.
SLURM = "slurm"
# A task whose record names no group is in this one.
DEFAULT_GROUP = "default"
# An agent's check runs at most this often, unless the user says otherwise.
DEFAULT_CHECKS = 3


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    KILLED = "killed"


class Reason(StrEnum):
    EXIT = "exit"
    SIGNAL = "signal"
    START_FAILED = "start_failed"
    TIME_LIMIT = "time_limit"
    MEMORY = "memory"
    DEPENDENCY = "dependency"
    LOST = "lost"
    PREEMPTED = "preempted"
    AGENT_ERROR = "agent_error"
    REFUSAL = "refusal"
    DENIED = "denied"
    BUDGET = "budget"
    CHECK = "check"
    RATE_LIMIT = "rate_limit"
    REQUESTED = "requested"


class Role(StrEnum):
    """Marks a task that sup itself has worded. Checks and setups are auxiliary: they belong to their parent."""

    CHECK = "check"
    SETUP = "setup"
    MERGE = "merge"
    PUSH = "push"


class Activity(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    NEEDS_INPUT = "needs_input"


class CheckOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"  # There is a check, and it may not have seen the latest changes.
    NONE = "none"


# Among a task's values, a line of a plain list has this name.
LINE_NAME = "line"


class ChangeCount(TypedDict):
    """Counts the work in a worktree. A binary file, a rename and a new mode are files without lines."""

    files: int
    added: int
    removed: int


class Spent(TypedDict):
    """Gives what an agent's conversation has cost."""

    amount: float
    currency: str


class AgentNeed(StrEnum):
    """Names what an agent needs of its user, the most urgent first."""

    ANSWER = "answer"
    ATTENTION = "attention"
    REVIEW = "review"


# An idle agent with one of these causes needs attention.
ATTENTION_CAUSES = frozenset({Cause.TURN_FAILED, Cause.CHECK_FAILED})
# An idle agent with one of these has done its work. With a cause that is in neither set, it goes on by itself.
_RESTING_CAUSES = frozenset({None, Cause.MERGED, Cause.PUSHED, Cause.HOLDING})
LONGEST_LAST_WORDS = 300
# These are the words that select tasks by their status.
SELECTABLE = (*Status, Activity.NEEDS_INPUT)
LIVE = frozenset({Status.QUEUED, Status.RUNNING, Status.PAUSED})
AUXILIARY = frozenset({Role.CHECK, Role.SETUP})
# These take a worktree's work out of it, once its check has passed.
DELIVERING = frozenset({Role.MERGE, Role.PUSH})


def ended_status(reason: Reason, exit_code: int | None) -> Status:
    """Gives the status that an outcome leads to. A one-shot agent that finished has no exit code."""
    if reason == Reason.REQUESTED:
        return Status.KILLED
    return Status.COMPLETED if reason == Reason.EXIT and not exit_code else Status.FAILED


@dataclass(kw_only=True)
class Task(Sparse):
    """Holds a task's record at one moment. docs/commands.md says what each field means."""

    id: str = ""
    type: str = ""
    status: str = ""
    reason: str | None = None
    detail: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    name: str | None = None
    description: str | None = None
    command: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    parent: str | None = None
    role: str | None = None
    host: str | None = None
    unreachable_since: str | None = None
    job_id: str | None = None
    node: str | None = None
    group: str | None = None
    priority: int = 0
    after: list[str] = field(default_factory=list)
    replaced_by: str | None = None
    worktree: str | None = None
    worktree_path: str | None = None
    snapshot: str | None = None
    sandbox: bool = False
    merged_into: str | None = None
    pushed_to: str | None = None
    gpus: list[str] | None = None
    pid: int | None = None
    worker_pid: int | None = None
    ready: bool | None = None
    leftovers: int = 0
    created_at: str = ""
    started_at: str | None = None
    ended_at: str | None = None
    attempt: int = 1
    dropped_bytes: int = 0
    peak_memory: int | None = None
    cpu_seconds: float | None = None
    agent: str | None = None
    activity: str | None = None
    session_id: str | None = None
    permissions: str | None = None
    request: str | None = None
    seen: bool = True
    changes: ChangeCount | None = None
    check_outcome: str | None = None
    cost: Spent | None = None
    last_words: str | None = None
    # These are no part of the record. Readers learn how far the log had got at the worker's last report, and
    # whether `attempt` is over and the next is queued. Front ends learn what `detail` was worded from.
    awaits_restart: bool = field(default=False, repr=False, compare=False)
    log_end: int | None = field(default=None, repr=False, compare=False)
    why: Why | None = field(default=None, repr=False, compare=False)
    holds_work: bool = field(default=False, repr=False, compare=False)  # Only a replaced task can have this.
    was_never_ready: bool = field(default=False, repr=False, compare=False)

    @property
    def is_left_out(self) -> bool:
        """Says whether a later task stands for this one in waits, counts and lists."""
        return self.replaced_by is not None and not (self.holds_work or self.live)

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def cause(self) -> Cause | None:
        return self.why.cause if self.why else None

    @property
    def is_auxiliary(self) -> bool:
        return self.role in AUXILIARY

    @property
    def is_far(self) -> bool:
        """Says whether the task's directory is another machine's. Slurm's nodes share this machine's files."""
        return self.host not in (None, SLURM)

    @property
    def is_at_rest(self) -> bool:
        """Says whether the task has ended, or is an agent that only a prompt would set to work."""
        is_idle = self.activity == Activity.IDLE and self.cause in _RESTING_CAUSES | ATTENTION_CAUSES
        return is_idle or not self.live

    @property
    def is_past_its_checks(self) -> bool:
        """Says whether a check or a setup of this task that has failed no longer matters."""
        is_cleared = self.live and self.check_outcome in (CheckOutcome.PASSED, CheckOutcome.NONE)
        return bool(self.status == Status.COMPLETED or self.merged_into or self.pushed_to or is_cleared)

    @property
    def may_have_work(self) -> bool:
        """Says whether its worktree holds work that has gone nowhere yet, or has not been counted."""
        if not self.worktree_path or self.merged_into or self.pushed_to:
            return False
        return bool(self.changes["files"] if self.changes else self.started_at or self.attempt > 1)

    @property
    def has_no_changes(self) -> bool:
        """Says whether its worktree is known to hold no work, and none has been merged or pushed from there."""
        return bool(self.changes and not (self.changes["files"] or self.merged_into or self.pushed_to))

    @property
    def duration(self) -> float | None:
        """Gives the seconds for which the attempt ran, or has run by now."""
        if self.started_at is None:
            return None
        end = datetime.fromisoformat(self.ended_at).timestamp() if self.ended_at else time.time()
        return round(max(end - datetime.fromisoformat(self.started_at).timestamp(), 0.0), 6)

    def to_dict(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return stored | {"duration": self.duration}


class SettledDeliveries:
    """Knows the merges and pushes that need no row of their own. It must be asked about the latest first."""

    def __init__(self) -> None:
        self._known: set[tuple[str | None, ...]] = set()

    def has(self, task: Task) -> bool:
        """Says whether this one has passed, or has been tried again since."""
        if task.role not in DELIVERING:
            return False
        what = task.host, task.cwd, task.description
        is_repeated = what in self._known
        self._known.add(what)
        return not task.live and (is_repeated or task.status == Status.COMPLETED)


def need_of(task: Task, parent: Task | None = None) -> AgentNeed | None:
    """Says what an agent needs of its user. A sub-agent without a worktree reports to its parent instead."""
    if task.activity == Activity.NEEDS_INPUT:
        return AgentNeed.ANSWER
    is_parents = parent and parent.agent and not task.worktree_path
    if not (task.agent and task.is_at_rest) or task.is_left_out or is_parents:
        return None
    if task.live and task.cause in ATTENTION_CAUSES:
        return AgentNeed.ATTENTION
    if task.merged_into or task.pushed_to:
        return None
    if task.status == Status.FAILED and (task.may_have_work or not task.seen):
        return AgentNeed.ATTENTION
    # Without a worktree nothing is counted, and nothing shows that the work was taken, but that it has been seen.
    # An agent that has changed nothing has left only its answer too, which may be a question or a refusal.
    is_answer_all = not task.worktree_path or (task.has_no_changes and not (parent and parent.agent))
    is_unread = is_answer_all and not (task.seen or task.status == Status.KILLED)
    return AgentNeed.REVIEW if task.may_have_work or is_unread else None


# A reference to a task is its record, its number, its id, its name or `last`.
Ref = str | int | Task


def reference(task: Ref) -> str:
    return task.id if isinstance(task, Task) else str(task)


def references(tasks: Ref | Iterable[Ref]) -> list[str]:
    return [reference(tasks)] if isinstance(tasks, str | int | Task) else list(map(reference, tasks))


def task_id(number: int) -> str:
    return f"task_{number}"


def task_number(reference: str) -> int | None:
    """Gives the number in `task_7` or `7`, and None for a name or `last`."""
    match = _ID.fullmatch(reference)
    # Eighteen digits fit SQLite's integers, and no real id is longer.
    return int(match[1].lstrip("0")[:18] or 0) if match else None


def is_question(request: str | None) -> bool:
    """Says whether the id in a record's `request` is a question's."""
    return request is not None and request.startswith(QUESTION_PREFIX)


def exit_status(task: Task) -> int:
    """Gives the exit code of a command that speaks for an ended task."""
    if task.status == Status.COMPLETED:
        return 0
    if task.exit_code:
        return task.exit_code
    if task.signal:
        name, _, offset = task.signal.partition("+")
        return 128 + signal.Signals[name] + int(offset or 0)
    return 1


def timestamp(seconds: float | None = None) -> str:
    """Writes a time as ISO 8601 in UTC. The width is fixed, so that text order is time order."""
    seconds = time.time() if seconds is None else seconds
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1e6):06d}Z"
