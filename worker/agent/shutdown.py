"""Lets an agent's own processes go, and leaves what it started in sessions of their own as leftovers."""

import signal
from collections.abc import Callable

from sup.worker.child import Child
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import Process
from sup.worker.system.stopper import Stopper

# Most agents exit this soon after the end of their input; some never do.
_EXIT_PATIENCE = 2.0
_TERM_PATIENCE = 2.0
# An agent's tool servers exit a moment after it does, and are no leftovers.
_SETTLE_TIME = 1.0
_SETTLE_STEP = 0.05


class Shutdown:
    def __init__(self, loop: Loop, child: Child, done: Callable[[], None]) -> None:
        self._loop = loop
        self._child = child
        self._done = done
        self._timer = Timer(loop, self.force)
        self._timer.set(_EXIT_PATIENCE)
        self._settle_left = _SETTLE_TIME
        self._is_forcing = False
        self.is_done = False

    def force(self) -> None:
        """The program may be a wrapper, with the real agent in its process group."""
        if not self._is_forcing:
            self._is_forcing = True
            self._timer.cancel()
            Stopper(self._loop, self, signal.SIGTERM, _TERM_PATIENCE, lambda _: self._settle())

    def main_exited(self) -> None:
        if not self._is_forcing and self._timer.callback == self.force:
            self._timer.callback = self._settle
            self._timer.set(0)

    def _settle(self) -> None:
        self._settle_left -= _SETTLE_STEP
        if self._settle_left > 0 and not self._child.is_proved_empty() and self._child.members():
            self._timer.callback = self._settle
            self._timer.set(_SETTLE_STEP)
        elif not self._is_forcing and self.members():
            self.force()  # a helper of the agent's own, such as Claude's check of the login
        else:
            self.is_done = True
            self._done()

    def members(self) -> list[Process]:
        return [process for process in self._child.members() if process.process_group == self._child.pid]

    def is_proved_empty(self) -> bool:
        return self._child.is_proved_empty()

    def signal_group(self, *signals: int) -> int | None:
        return None
