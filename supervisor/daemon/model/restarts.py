"""Decides whether a task runs again after an attempt, and how soon."""

from sup.protocol.lifecycle import Reason, Status, ended_status
from sup.protocol.messages.reports import Ending
from sup.supervisor.daemon.model.row import Row

_FIRST_BACK_OFF = 0.5
_LONGEST_BACK_OFF = 60.0
# This is the wait after the third short attempt in a row.
_BACK_OFF_OF_A_LOOP = 2.0
# A task that gives up within so many restarts tells of its crashes soon enough by that.
_FEW_RESTARTS = 10


def wants_restart(row: Row, ending: Ending) -> bool:
    policy = row.spec.restart
    if not policy or row.state.stop or ending.reason == Reason.REQUESTED:
        return False
    if ending.reason == Reason.START_FAILED and row.state.attempt == 1:
        # This is most likely a typing error, which `sup run` is waiting to report.
        return False
    return policy == "always" or ended_status(ending.reason, ending.exit_code) == Status.FAILED


def has_restarts_left(row: Row) -> bool:
    limit = row.spec.restart_limit
    return limit is None or row.state.restarts < limit


def next_back_off(last: float, lasted: float) -> float:
    """Doubles the wait with each restart, and starts over after an attempt that lasted."""
    if lasted >= _LONGEST_BACK_OFF:
        return _FIRST_BACK_OFF
    return min(max(2 * last, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)


def is_looping(back_off: float) -> bool:
    return back_off >= _BACK_OFF_OF_A_LOOP


def is_worth_telling(row: Row, ending: Ending) -> bool:
    """Says whether this end shows a crash loop that the user has not been told of, and would not be soon."""
    limit, state = row.spec.restart_limit, row.state
    has_failed = ended_status(ending.reason, ending.exit_code) == Status.FAILED
    is_long = limit is None or limit > _FEW_RESTARTS
    return has_failed and is_long and is_looping(state.back_off) and not state.is_crash_loop_told
