"""Ends a task's processes: with the stop signal, and after the grace period with SIGKILL."""

import signal
import time
from collections.abc import Callable
from typing import Protocol

from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import Process
from sup.worker.system.tree import identity_of

# The process group gets this long to exit before the costly search for processes outside it.
_PROCESS_GROUP_HEAD_START = 0.1
# A process that outlasts SIGKILL for this long is stuck in the kernel.
KILL_PATIENCE = 5.0
# A process that stands for work elsewhere gets this long to end that work, which its SIGKILL would leave running.
_PROXY_PATIENCE = 2.0
# This passes a signal on to the work that some of these processes stand for, and gives those processes.
Forward = Callable[[int, list[Process]], list[Identity]]


def _by_identity(processes: list[Process]) -> dict[Identity, Process]:
    return {identity_of(process): process for process in processes}


class Stoppable(Protocol):
    """Tells a `Stopper` about the processes that it is to end."""

    is_walk_cheap: bool  # A cheap walk reads only the tree's own processes.

    def members(self) -> list[Process]:
        """Walks the process table for the live processes."""

    def is_proved_empty(self) -> bool:
        """Says whether it is certain, without a walk, that none is left."""

    def signal_group(self, *signals: int) -> int | None:
        """Signals the main process group, if that can be done safely without a walk, and returns its id."""


class Stopper:
    """Sends the stop signal, waits out the grace period, and then freezes and kills until none is left.

    `done` is given the processes that could not be ended. If `alone` is given, only that process gets the stop
    signal, and the others have the grace period to follow it. The stop signal comes after `delay`, which is a part
    of the grace period, or as soon as `signal_now` is called. The proxies that `forward` names get no stop signal,
    but a SIGTERM when the grace period is over.
    """

    def __init__(
        self,
        loop: Loop,
        target: Stoppable,
        stop_signal: int,
        grace: float,
        done: Callable[[list[Process]], None],
        alone: Identity | None = None,
        delay: float = 0.0,
        forward: Forward | None = None,
    ) -> None:
        self._forward = forward
        self._proxies: list[Identity] = []
        self._proxies_due = 0.0
        self._target = target
        self._stop_signal = stop_signal
        self._done = done
        self._began = time.monotonic()
        self._grace = grace
        self._timer = Timer(loop, self._look)
        self._interval = 0.01
        self._all_asked = alone is not None
        self._looked_empty = False
        self._forced_at: float | None = None
        self.forced_after: float | None = None  # This is the grace that had passed when SIGKILL was needed.
        self._alone = alone
        self._is_delayed = True
        if delay:
            self._timer.set(delay)
        else:
            self.signal_now()

    def signal_now(self) -> None:
        """Sends the stop signal, unless that has been done."""
        if not self._is_delayed:
            return
        self._is_delayed, target, alone, stop_signal = False, self._target, self._alone, self._stop_signal
        # A walk comes before the first signal, since a later one can miss the children of a parent that has died.
        members = target.members() if alone or self._forward or target.is_walk_cheap else []
        self._first_members = _by_identity(members)
        if self._forward:
            asked = [process for process in members if not alone or alone.matches(process)]
            self._proxies = self._forward(stop_signal, asked)
        if alone and not self._proxies:
            alone.send(stop_signal, signal.SIGCONT)
        is_for_group = not (alone or self._proxies)
        self._asked_process_group = target.signal_group(stop_signal, signal.SIGCONT) if is_for_group else None
        left = max(self._began + self._grace - time.monotonic(), 0)
        self._timer.set(min(left, _PROCESS_GROUP_HEAD_START) if self._asked_process_group else 0)

    def cancel(self) -> None:
        self._is_delayed = False
        self._timer.cancel()

    def shorten(self, grace: float) -> None:
        """Ends the grace period at most this many seconds from now."""
        self._grace = min(self._grace, round(time.monotonic() - self._began + grace, 1))
        self._timer.set_within(grace)

    def child_ended(self, process_group_is_empty: bool) -> None:
        """Looks again early, because a child of this process has just been reaped."""
        if self._target.is_proved_empty():
            self._finish([])
        elif process_group_is_empty and not self._all_asked:
            self._timer.set(0)

    def _look(self) -> None:
        if self._target.is_proved_empty():
            return self._finish([])
        if self._is_delayed:
            return self.signal_now()
        if (delay := self._delay_of_walk()) > 0:
            return self._timer.set(delay)
        members = self._target.members()
        if not members:
            # Without a subreaper a walk can miss a process that was forked during it, so it is repeated.
            if self._looked_empty:
                return self._finish([])
            self._looked_empty = True
            return self._timer.set(0.002)
        self._looked_empty = False
        remaining = self._began + self._grace - time.monotonic()
        if remaining <= 0:
            return self._timer.set(0.05) if self._awaits_proxies(members) else self._force(members)
        if not self._all_asked:
            self._ask_the_others(members)
        return self._timer.set(min(remaining, self._next_interval()))

    def _ask_the_others(self, members: list[Process]) -> None:
        """Signals those outside the process group once, and spares what a handler has started in order to clean up."""
        self._all_asked = True
        spared: set[int] = set()
        for identity, process in (self._first_members | _by_identity(members)).items():
            # Without a first walk, a cleanup cannot be told from a process that was there before.
            is_new = bool(self._first_members) and identity not in self._first_members
            is_asked = process.process_group == self._asked_process_group or identity in self._proxies
            if is_asked or (is_new and process.parent in spared):
                spared.add(process.pid)
            else:
                identity.send(self._stop_signal, signal.SIGCONT)

    def _awaits_proxies(self, members: list[Process]) -> bool:
        """Has the proxies end their work by force, with the others frozen so that they start no more."""
        proxies = [each for each in map(identity_of, members) if each in self._proxies]
        if proxies and not self._proxies_due:
            self._proxies_due, self.forced_after = time.monotonic() + _PROXY_PATIENCE, self._grace
            for identity in map(identity_of, members):
                identity.send(
                    *((signal.SIGTERM, signal.SIGCONT) if identity in proxies else (signal.SIGSTOP,))
                )
        return bool(proxies) and time.monotonic() < self._proxies_due

    def _delay_of_walk(self) -> float:
        """Says how long to put a walk off, while the process group may only be waiting for a processor.

        When many tasks are stopped at once, each costly walk would slow the other tasks' exits, and so cause more.
        """
        # The processes outside the group must still get the stop signal in good time.
        share = 1.0 if self._all_asked else 0.5
        spare = self._began + share * self._grace - time.monotonic()
        if (
            self._asked_process_group
            and spare > 0
            and not self._target.is_walk_cheap
            and linux.is_overloaded()
        ):
            return min(spare, self._next_interval())
        return 0

    def _force(self, members: list[Process]) -> None:
        # On a busy machine the walks may take longer than the patience, which counts only from the first SIGKILL.
        is_last_try = self._forced_at is not None and time.monotonic() - self._forced_at > KILL_PATIENCE
        self._target.signal_group(signal.SIGSTOP)
        for process in members:
            identity_of(process).send(signal.SIGSTOP)
        # Walk again while all are frozen: a child born a moment ago still has its parent.
        members = self._target.members()
        self._target.signal_group(signal.SIGKILL)
        refused = [process for process in members if not identity_of(process).send(signal.SIGKILL)]
        if self._forced_at is None:
            self._forced_at = time.monotonic()
            self.forced_after = self._grace
            self._interval = 0.002
        if members and (refused == members or is_last_try):
            self._finish(members)
        else:
            self._timer.set(self._next_interval())

    def _next_interval(self) -> float:
        self._interval = min(self._interval * 2, 1.0)
        return self._interval

    def _finish(self, survivors: list[Process]) -> None:
        self.cancel()
        self._done(survivors)
