"""Ends an agent's own processes once its work is over and its input is closed."""

import signal
from enum import Enum, auto

from sup.worker.child import Child
from sup.worker.system.loop import Callback, Loop, Timer
from sup.worker.system.processes import Process
from sup.worker.system.stopper import Stopper

# Most agents exit this soon after the end of their input; some never do.
_EXIT_PATIENCE = 2.0
_TERM_PATIENCE = 2.0
# An agent's tool servers exit a moment after it does, and are no leftovers.
_SETTLE_TIME = 1.0
_SETTLE_STEP = 0.05


class _Phase(Enum):
    AWAITING_EXIT = auto()  # The agent may still exit by itself.
    SETTLING = auto()  # It has exited, and the rest of the tree gets a moment to follow.
    FORCING = auto()  # Its process group is being ended.
    SETTLING_AFTER_FORCE = auto()  # Its process group is gone, and the rest gets what is left of that moment.
    DONE = auto()


class _ProcessGroup:
    """Shows a `Stopper` only the main process's process group, out of the whole tree."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self.is_walk_cheap = child.is_walk_cheap

    def members(self) -> list[Process]:
        return [process for process in self._child.members() if process.process_group == self._child.pid]

    def is_proved_empty(self) -> bool:
        return self._child.is_proved_empty()

    def signal_group(self, *signals: int) -> int | None:
        return None


class Shutdown:
    """Waits for the agent to exit, and ends its process group if need be. Then it calls `done`.

    What the agent started outside its process group is left alone, and becomes the task's leftovers.
    """

    def __init__(self, loop: Loop, child: Child, done: Callback) -> None:
        self._loop = loop
        self._child = child
        self._process_group = _ProcessGroup(child)
        self._done = done
        self._phase = _Phase.AWAITING_EXIT
        self._exit_deadline = loop.later(_EXIT_PATIENCE, self.force)
        self._next_look = Timer(loop, self._settle)
        self._settle_left = _SETTLE_TIME
        self._stopper: Stopper | None = None

    @property
    def is_done(self) -> bool:
        return self._phase is _Phase.DONE

    def force(self) -> None:
        """Ends the whole process group, since the program may be a wrapper around the real agent."""
        if self._phase in (_Phase.AWAITING_EXIT, _Phase.SETTLING):
            self._phase = _Phase.FORCING
            self.cancel()
            self._stopper = Stopper(
                self._loop, self._process_group, signal.SIGTERM, _TERM_PATIENCE, self._forced
            )

    def main_exited(self) -> None:
        if self._phase is _Phase.AWAITING_EXIT:
            self._phase = _Phase.SETTLING
            self._exit_deadline.cancel()
            self._next_look.set(0)

    def cancel(self) -> None:
        self._exit_deadline.cancel()
        self._next_look.cancel()
        if self._stopper:
            self._stopper.cancel()

    def _forced(self, survivors: list[Process]) -> None:
        self._phase = _Phase.SETTLING_AFTER_FORCE
        self._settle()

    def _settle(self) -> None:
        self._settle_left -= _SETTLE_STEP
        if self._settle_left > 0 and not self._child.is_proved_empty() and self._child.members():
            self._next_look.set(_SETTLE_STEP)
        elif self._phase is _Phase.SETTLING and self._process_group.members():
            self.force()  # These are the agent's own helpers, such as one that checks its login.
        else:
            self._phase = _Phase.DONE
            self._done()
