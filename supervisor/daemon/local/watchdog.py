"""Deals with a fork server or a spare worker that owes the supervisor an answer, and does not give it."""

import signal

from sup.worker.system.identity import Identity
from sup.worker.system.loop import Callback, Loop, Timer

_WAKE_AFTER = 0.5
_FIRST_PATIENCE = 3.0
_MOST_PATIENCE = 60.0


class Watchdog:
    """Continues a silent process in case it was stopped, and calls `give_up` if that does not help.

    Its patience doubles with each of the `earlier_failures`, so that a machine which is only slow gets there.
    """

    def __init__(self, loop: Loop, process: Identity, earlier_failures: int, give_up: Callback) -> None:
        self._loop = loop
        self._process = process
        self._patience = min(_FIRST_PATIENCE * 2.0 ** min(earlier_failures, 10), _MOST_PATIENCE)
        self._give_up = give_up
        self._timer: Timer = loop.later(_WAKE_AFTER, self._wake)

    def cancel(self) -> None:
        self._timer.cancel()

    def _wake(self) -> None:
        self._process.send(signal.SIGCONT)
        self._timer = self._loop.later(self._patience, self._look_last)

    def _look_last(self) -> None:
        # The supervisor may have been held up itself, and must first read what has arrived meanwhile.
        self._timer = self._loop.later(_WAKE_AFTER, self._give_up)
