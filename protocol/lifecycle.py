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
    AGENT_ERROR = "agent_error"
    REFUSAL = "refusal"
    REQUESTED = "requested"


class Activity(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    NEEDS_INPUT = "needs_input"


LIVE = frozenset({Status.QUEUED, Status.RUNNING, Status.PAUSED})


def ended_status(reason: Reason, exit_code: int | None) -> Status:
    """Gives the status that an outcome leads to. A one-shot agent that finished has no exit code."""
    if reason == Reason.REQUESTED:
        return Status.KILLED
    return Status.COMPLETED if reason == Reason.EXIT and not exit_code else Status.FAILED
