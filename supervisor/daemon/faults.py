"""Decides what the supervisor does about an exception that nothing in it foresaw."""

import os
import time

from sup.protocol.home import Home
from sup.protocol.text import shortened
from sup.worker.system.diagnostics import warn
from sup.worker.system.loop import Loop, Timer

# A fault this soon after a crash is taken for one that another start would not cure.
_PROBATION = 60.0
_MOST_FAULTS = 100


class Faults:
    """Exits on a fault, since the work that it cut short is lost, and a new supervisor takes all work up again.

    If the fault comes back, the supervisor goes on serving what it can, and warns the user. If every turn fails
    it can serve nothing, so it exits after all, and clients report that it keeps dying.
    """

    def __init__(self, loop: Loop, home: Home, follows_crash: bool) -> None:
        self._home = home
        # Until this time a fault is only noted, and does not end the supervisor.
        self._bears_until = time.monotonic() + (_PROBATION if follows_crash else 0)
        self._borne = 0
        self._latest: str | None = None
        # This timer has nothing to do but cause a turn, which sends the replies that the fault held up.
        self._next_turn = Timer(loop, lambda: None)
        loop.on_fault = self.hear

    def hear(self, fault: Exception) -> None:
        if time.monotonic() >= self._bears_until or self._borne >= _MOST_FAULTS:
            warn("exiting after that fault; another supervisor takes over")
            os._exit(1)
        self._borne += 1
        self._latest = shortened(repr(fault), 200)
        self._next_turn.set_within(0)

    def warnings(self) -> list[str]:
        if self._latest is None:
            return []
        return [
            f"the supervisor failed at part of its work with {self._latest}; {self._home.log} has details. "
            f"If a task is stuck, run {self._home.advice('sup daemon stop')} (tasks run on), and try again"
        ]
