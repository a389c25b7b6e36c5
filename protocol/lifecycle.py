"""Names the statuses of a task as users see them, and the reasons why one ends."""

from enum import StrEnum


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
    CHECK = "check"
    REQUESTED = "requested"


class Role(StrEnum):
    """Marks a task that sup itself has worded. Checks and setups are auxiliary: they belong to their parent."""

    CHECK = "check"
    SETUP = "setup"
    MERGE = "merge"


class Activity(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    NEEDS_INPUT = "needs_input"


LIVE = frozenset({Status.QUEUED, Status.RUNNING, Status.PAUSED})
AUXILIARY = frozenset({Role.CHECK, Role.SETUP})


def ended_status(reason: Reason, exit_code: int | None) -> Status:
    """Gives the status that an outcome leads to. A one-shot agent that finished has no exit code."""
    if reason == Reason.REQUESTED:
        return Status.KILLED
    return Status.COMPLETED if reason == Reason.EXIT and not exit_code else Status.FAILED
