"""Lets a handler work through many items without holding up other requests."""

import time
from collections.abc import Callable, Generator, Hashable, Iterable
from typing import TypeVar

from sup.worker.system.loop import Loop

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# A handler that must wait yields the topics that it waits for, or none to give the loop a turn.
Waiting = Generator[Iterable[Hashable], None, _Result]

# A kill needs about three turns of the loop, and each may have to wait for one slice and for its commit.
_SLICE = 0.002
# A set of up to so many tasks is changed in one commit, however slow the machine is.
FEWEST_IN_SLICE = 16


class Pace:
    """Cuts a handler's work into slices, each of at least `fewest` items and at most `most`."""

    def __init__(self, fewest: int = FEWEST_IN_SLICE, most: int | None = None) -> None:
        self._fewest, self._most = fewest, most
        self._until, self._done = time.monotonic() + _SLICE, 0

    def give_way(self) -> Waiting[None]:
        """Precedes the work on each item, and gives the loop a turn if the slice is used up."""
        if self._done == self._most or (self._done >= self._fewest and time.monotonic() > self._until):
            yield []
            self._until, self._done = time.monotonic() + _SLICE, 0
        self._done += 1


def in_slices(
    work: Callable[[_Item], _Result], items: Iterable[_Item], pace: Pace | None = None
) -> Waiting[list[_Result]]:
    """Does what `map` does, and gives the loop a turn after each slice."""
    results, pace = [], pace or Pace()
    for item in items:
        yield from pace.give_way()
        results.append(work(item))
    return results


def in_turns(loop: Loop, steps: Waiting[None]) -> None:
    """Carries out work in slices that no request waits for. The first slice is done at once."""
    if next(steps, None) is not None:
        loop.later(0, lambda: in_turns(loop, steps))
