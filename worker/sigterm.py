"""Keeps an exit that a shutdown has caused from being taken for the task's own.

A shutdown sends SIGTERM to every process, in no fixed order. So the task may exit, even with 0, before its worker
has heard the signal.
"""

import signal

from sup.protocol.task import Reason
from sup.protocol.why import Cause, Why
from sup.worker.channel import Outcome
from sup.worker.system.loop import Callback, Loop

TERMINATED = Outcome(Reason.LOST, Why(Cause.TERMINATED))
_DOUBT_AFTER_SIGTERM = 0.25
# Every other end is delayed by this, which covers the sender's way from one process to the next. Short tasks come by
# the thousand and are seldom struck, so they do not wait.
_DOUBT = 0.02
_SHORT_TASK = 1.0


class SigtermWatch:
    """Knows at once that the worker has had a SIGTERM, and also calls back from the loop."""

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self.has_come = False
        loop.on_signal(signal.SIGTERM, callback)
        # This does not go through the loop, which may tell of the task's exit first.
        signal.signal(signal.SIGTERM, self._note)

    def _note(self, *_: object) -> None:
        self.has_come = True


def time_of_doubt(returncode: int, lasted: float) -> float:
    """Says how long after the task's exit the worker waits for a SIGTERM of its own."""
    if returncode in (-signal.SIGTERM, 128 + signal.SIGTERM):
        return _DOUBT_AFTER_SIGTERM
    return 0 if lasted < _SHORT_TASK else _DOUBT
