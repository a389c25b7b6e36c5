"""Holds queued tasks back until the time of their `--at`, or the end of their back-off."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued

# The steady clock stands still while the machine sleeps, so a wait for the wall clock looks at that this often.
_WALL_CLOCK_INTERVAL = 30.0


class Clock(NamedTuple):
    """Reads the time. A stored time must be on the wall clock, and a wait must be on one that never jumps."""

    wall: Callable[[], float]
    steady: Callable[[], float]


class Delays:
    """Sets an alarm for each task that it finds to be too early."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._back_off_ends: dict[Row, float] = {}
        self._next_looks: dict[Row, float] = {}
        self._alarms: list[tuple[float, int]] = []

    def seconds_until_due(self) -> float | None:
        return self._alarms[0][0] - self._clock.steady() if self._alarms else None

    def take_due(self) -> list[int]:
        due = []
        while self._alarms and self._alarms[0][0] <= self._clock.steady():
            due.append(heapq.heappop(self._alarms)[1])
        return due

    def forget(self, row: Row) -> None:
        self._back_off_ends.pop(row, None)
        self._next_looks.pop(row, None)

    def is_early(self, row: Row, queued: Queued) -> bool:
        if not (queued.is_timed and row.spec.at) or (left := row.spec.at.seconds - self._clock.wall()) <= 0:
            return False
        now = self._clock.steady()
        if self._next_looks.get(row, now) <= now:
            self._next_looks[row] = now + min(left, _WALL_CLOCK_INTERVAL)
            heapq.heappush(self._alarms, (self._next_looks[row], row.number))
        return True

    def is_backing_off(self, row: Row, restart_at: float) -> bool:
        now = self._clock.steady()
        if row not in self._back_off_ends:
            # The wait is never longer than the back-off, because the wall clock may have been set back.
            self._back_off_ends[row] = now + min(restart_at - self._clock.wall(), row.state.back_off)
            heapq.heappush(self._alarms, (self._back_off_ends[row], row.number))
        return now < self._back_off_ends[row]

    def has_begun_back_off(self, row: Row) -> bool:
        return row in self._back_off_ends
