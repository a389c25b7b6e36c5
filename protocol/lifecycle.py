"""Every status a task can have, and every way from one to another. No I/O."""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    KILLED = "killed"


class Event(StrEnum):
    START = "start"
    PAUSE = "pause"
    THAW = "thaw"
    COMPLETE = "complete"
    FAIL = "fail"
    KILL = "kill"
    RETRY = "retry"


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

_ENDINGS = {Event.COMPLETE: Status.COMPLETED, Event.FAIL: Status.FAILED, Event.KILL: Status.KILLED}
_ANOTHER_ATTEMPT = {Event.RETRY: Status.QUEUED}

TRANSITIONS: dict[Status, dict[Event, Status]] = {
    Status.QUEUED: {Event.START: Status.RUNNING, Event.FAIL: Status.FAILED, Event.KILL: Status.KILLED},
    Status.RUNNING: {Event.PAUSE: Status.PAUSED, **_ENDINGS, **_ANOTHER_ATTEMPT},
    Status.PAUSED: {Event.THAW: Status.RUNNING, **_ENDINGS, **_ANOTHER_ATTEMPT},
    Status.COMPLETED: _ANOTHER_ATTEMPT,
    Status.FAILED: _ANOTHER_ATTEMPT,
    Status.KILLED: _ANOTHER_ATTEMPT,
}


class RefusedEvent(Exception):
    pass


def advance(status: str, event: Event) -> Status:
    following = TRANSITIONS[Status(status)].get(event)
    if following is None:
        raise RefusedEvent(f"a {status} task cannot {event}")
    return following


def ending_event(reason: str, exit_code: int | None) -> Event:
    """Which end an outcome is. A one-shot agent that finished has no exit code of its own."""
    if reason == Reason.REQUESTED:
        return Event.KILL
    return Event.COMPLETE if reason == Reason.EXIT and not exit_code else Event.FAIL
