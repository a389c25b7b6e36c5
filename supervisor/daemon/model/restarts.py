"""Whether a task that has ended runs again, and how soon."""

import time
from datetime import datetime

from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Event, Reason, ending_event
from sup.supervisor.daemon.model.row import Row
from sup.worker.system.identity import BOOT

POLICIES = ("on-failure", "always")
DEFAULT_RESTARTS_ON_FAILURE = 5
_FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0


def wants_restart(row: Row, ending: Json) -> bool:
    reason = ending["reason"]
    if not row.restart or row.stop or reason in (Reason.REQUESTED, Reason.DEPENDENCY) or row.realm != BOOT:
        return False
    if reason == Reason.START_FAILED and row.task.attempt == 1:
        return False  # most likely a typing error, which `sup run` is waiting to report
    return row.restart == "always" or ending_event(reason, ending.get("exit_code")) == Event.FAIL


def has_restarts_left(row: Row) -> bool:
    return row.max_restarts is None or row.restarts < row.max_restarts


def next_wait(row: Row) -> float:
    """Doubles with each restart, and starts over after an attempt that lasted."""
    started = row.task.started_at
    lasted = started is not None and time.time() - datetime.fromisoformat(started).timestamp() >= LONGEST_WAIT
    return _FIRST_WAIT if lasted else min(max(2 * row.back_off, _FIRST_WAIT), LONGEST_WAIT)
