"""The limits that a worker enforces on its task. Paused time counts toward none."""

import time
from collections.abc import Callable

from sup.protocol.lifecycle import Reason
from sup.protocol.spec import Spec
from sup.worker.channel import Outcome
from sup.worker.loop import Loop, Timer


class Limits:
    def __init__(self, loop: Loop, spec: Spec, exceeded: Callable[[Outcome], None]) -> None:
        self._time_left = spec["time_limit"]
        out_of_time = Outcome(Reason.TIME_LIMIT, f"reached its time limit of {self._time_left or 0:g} s")
        self._clock = Timer(loop, lambda: exceeded(out_of_time))

    def resume(self) -> None:
        if self._time_left is not None:
            self._clock.set(self._time_left)

    def suspend(self) -> None:
        if self._clock.deadline is not None:
            self._time_left = self._clock.deadline - time.monotonic()
        self._clock.cancel()
