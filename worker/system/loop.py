"""One loop over descriptors, signals and monotonic deadlines, for workers and the supervisor."""

import heapq
import itertools
import os
import select
import signal
import time
import traceback
from collections.abc import Callable

from sup.worker.system.diagnostics import warn

Callback = Callable[[], object]
_LONGEST_SLEEP = 86400.0
_HAS_EPOLL = hasattr(select, "epoll")
_POLL_UNITS_A_SECOND = 1 if _HAS_EPOLL else 1000


class Timer:
    """A callback that is due at most once; setting it again moves it."""

    def __init__(self, loop: "Loop", callback: Callback) -> None:
        self._loop = loop
        self.callback = callback
        self.deadline: float | None = None

    def set(self, delay: float) -> None:
        self.deadline = time.monotonic() + delay
        self._loop.schedule(self, self.deadline)

    def set_within(self, delay: float) -> None:
        if self.deadline is None or time.monotonic() + delay < self.deadline:
            self.set(delay)

    def cancel(self) -> None:
        self.deadline = None

    def discard(self) -> None:
        """Cancels for good, and lets go of what the callback holds before the deadline comes."""
        self.deadline, self.callback = None, int


class Countdown:
    """A timer that stands still while its task is paused."""

    def __init__(self, loop: "Loop", callback: Callback) -> None:
        self._timer = Timer(loop, callback)
        self._left: float | None = None

    def start(self, seconds: float) -> None:
        self._timer.set(seconds)

    def cancel(self) -> None:
        self._timer.cancel()
        self._left = None

    def set_paused(self, paused: bool) -> None:
        if paused and self._timer.deadline is not None:
            self._left = self._timer.deadline - time.monotonic()
            self._timer.cancel()
        elif not paused and self._left is not None:
            self._timer.set(self._left)
            self._left = None


class Loop:
    def __init__(self) -> None:
        # kqueue does not take terminals, and a worker has few descriptors anyway.
        # Not `selectors`: each layer of Python that a worker runs costs it a copy of that layer's pages.
        self._poller = select.epoll() if _HAS_EPOLL else select.poll()
        self._callbacks: dict[int, Callback] = {}
        self._forgotten: set[int] = set()  # during this turn
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._signal_callbacks: dict[int, Callback] = {}
        self._signal_pipe, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self.on_readable(self._signal_pipe, self._deliver_signals)
        self.after_turn: Callback | None = None

    def on_readable(self, descriptor: int, callback: Callback) -> None:
        self._poller.register(descriptor, select.POLLIN)
        self._callbacks[descriptor] = callback

    def on_writable(self, descriptor: int, callback: Callback) -> None:
        self._poller.register(descriptor, select.POLLOUT)
        self._callbacks[descriptor] = callback

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None) is not None:
            self._forgotten.add(descriptor)
            self._poller.unregister(descriptor)

    def close(self, descriptor: int) -> None:
        self.forget(descriptor)
        os.close(descriptor)

    def on_signal(self, number: int, callback: Callback) -> None:
        self._signal_callbacks[number] = callback
        signal.signal(number, lambda *_: None)

    def later(self, delay: float, callback: Callback) -> Timer:
        timer = Timer(self, callback)
        timer.set(delay)
        return timer

    def schedule(self, timer: Timer, deadline: float) -> None:
        heapq.heappush(self._timers, (deadline, next(self._order), timer))

    def run(self) -> None:
        while True:
            self._forgotten.clear()
            for descriptor, _ in self._poller.poll(self._sleep_time()):
                # An earlier callback of this turn may have closed the descriptor.
                if descriptor not in self._forgotten:
                    self._call(self._callbacks[descriptor])
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                deadline, _, timer = heapq.heappop(self._timers)
                if timer.deadline == deadline:
                    timer.deadline = None
                    self._call(timer.callback)
            if self.after_turn:
                self._call(self.after_turn)

    def _sleep_time(self) -> float | None:
        while self._timers and self._timers[0][2].deadline != self._timers[0][0]:
            heapq.heappop(self._timers)
        if not self._timers:
            return None
        return min(max(self._timers[0][0] - time.monotonic(), 0), _LONGEST_SLEEP) * _POLL_UNITS_A_SECOND

    def _deliver_signals(self) -> None:
        for number in dict.fromkeys(os.read(self._signal_pipe, 4096)):
            if callback := self._signal_callbacks.get(number):
                self._call(callback)

    @staticmethod
    def _call(callback: Callback) -> None:
        # A fault in one handler must not cost the tasks that this process looks after.
        try:
            callback()
        except Exception:
            warn(traceback.format_exc())
