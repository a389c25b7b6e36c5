"""The limits that a worker enforces on its task. Paused time counts toward none."""

from collections.abc import Callable

from sup.protocol.lifecycle import Reason
from sup.protocol.spec import Spec
from sup.worker.channel import Outcome
from sup.worker.loop import Countdown, Loop


class Limits:
    def __init__(self, loop: Loop, spec: Spec, exceeded: Callable[[Outcome], None]) -> None:
        self._seconds = spec["time_limit"]
        out_of_time = Outcome(Reason.TIME_LIMIT, f"reached its time limit of {self._seconds or 0:g} s")
        self._clock = Countdown(loop, lambda: exceeded(out_of_time))

    def start(self) -> None:
        if self._seconds is not None:
            self._clock.start(self._seconds)

    def set_paused(self, paused: bool) -> None:
        self._clock.set_paused(paused)

    def cancel(self) -> None:
        self._clock.cancel()
