"""Runs one loop over descriptors, signals and monotonic deadlines, for a worker or the supervisor."""

import contextlib
import errno
import heapq
import itertools
import os
import selectors
import signal
import time
import traceback
from collections.abc import Callable

from sup.protocol import USES_LINUX
from sup.protocol.task import timestamp

Callback = Callable[[], object]
_LONGEST_SLEEP = 86400.0


def warn(message: str) -> None:
    # The disk may be full, and that must not stop the caller.
    with contextlib.suppress(OSError):
        os.write(2, f"{timestamp()} [{os.getpid()}] {message}\n".encode(errors="replace"))


def explain_shortage(error: OSError, action: str) -> str:
    """Words a failed action, with the remedy if it failed for lack of processes or descriptors."""
    hints = {
        errno.EAGAIN: "out of processes; end some, or raise `ulimit -u`",
        errno.EMFILE: "out of file descriptors; end some tasks, or raise `ulimit -Hn`",
    }
    return f"{action}: {hints.get(error.errno or 0, error.strerror)}"


def explain_fault(error: Exception) -> str:
    """Words an exception that a worker did not foresee."""
    return f"its worker failed: {error!r}"


def _new_selector(watches_terminals: bool) -> selectors.BaseSelector:
    if USES_LINUX:
        return selectors.EpollSelector()
    # On macOS only select is documented to take terminals, and only poll takes over 1024 descriptors.
    return selectors.SelectSelector() if watches_terminals else selectors.PollSelector()


class Timer:
    """Calls back once when its deadline comes. Setting it again moves the deadline.

    One without a callback only causes a turn of the loop, whose `after_turn` does the work.
    """

    def __init__(self, loop: "Loop", callback: Callback = lambda: None) -> None:
        self._loop = loop
        self._callback = callback
        self._ticket: int | None = None
        self.deadline: float | None = None

    def set(self, delay: float) -> None:
        self.cancel()
        self.deadline = time.monotonic() + delay
        self._ticket = self._loop.schedule(self.deadline, self._fire)

    def set_within(self, delay: float) -> None:
        """Sets the timer, unless it is already due sooner."""
        if self.deadline is None or time.monotonic() + delay < self.deadline:
            self.set(delay)

    def cancel(self) -> None:
        """Unsets the timer. The loop at once lets go of the callback, and so of all that it refers to."""
        if self._ticket is not None:
            self._loop.unschedule(self._ticket)
        self._ticket = self.deadline = None

    def _fire(self) -> None:
        self._ticket = self.deadline = None
        self._callback()


class Countdown:
    """Works like a timer, but stands still while its task is paused."""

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
    """Calls back, one at a time, for ready descriptors, signals and deadlines. A process has only one."""

    def __init__(self, watches_terminals: bool = False) -> None:
        self._selector = _new_selector(watches_terminals)
        # The heap holds each deadline with its ticket. A ticket without a callback has been cancelled.
        self._deadlines: list[tuple[float, int]] = []
        self._scheduled: dict[int, Callback] = {}
        self._tickets = itertools.count()
        self._signal_callbacks: dict[int, Callback] = {}
        self._signal_pipe, wake = os.pipe()
        os.set_blocking(self._signal_pipe, False)
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self.on_readable(self._signal_pipe, self.deliver_signals)
        self.after_turn: Callback | None = None
        # This is called, after the warning, with what a callback has raised.
        self.on_fault: Callable[[Exception], None] | None = None

    def on_readable(self, descriptor: int, callback: Callback) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, callback)

    def on_writable(self, descriptor: int, callback: Callback) -> None:
        self._selector.register(descriptor, selectors.EVENT_WRITE, callback)

    def forget(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)

    def close(self, descriptor: int) -> None:
        self.forget(descriptor)
        os.close(descriptor)

    def on_signal(self, number: int, callback: Callback) -> None:
        """Calls back from the loop, and never in the middle of another callback."""
        self._signal_callbacks[number] = callback
        # Python writes the number to the wake-up pipe only for a signal that has a handler.
        signal.signal(number, lambda *_: None)

    def later(self, delay: float, callback: Callback) -> Timer:
        timer = Timer(self, callback)
        timer.set(delay)
        return timer

    def schedule(self, deadline: float, callback: Callback) -> int:
        """Returns a ticket with which `unschedule` can cancel the call."""
        ticket = next(self._tickets)
        self._scheduled[ticket] = callback
        heapq.heappush(self._deadlines, (deadline, ticket))
        return ticket

    def unschedule(self, ticket: int) -> None:
        del self._scheduled[ticket]

    def run(self) -> None:
        while True:
            self._serve_descriptors()
            self._serve_deadlines()
            if self.after_turn:
                self._call(self.after_turn)

    def _serve_descriptors(self) -> None:
        for key, _ in self._selector.select(self._sleep_time()):
            # An earlier callback of this turn may have closed the descriptor, or even reused its number.
            if self._selector.get_map().get(key.fd) is key:
                self._call(key.data)

    def _serve_deadlines(self) -> None:
        now = time.monotonic()
        while self._deadlines and self._deadlines[0][0] <= now:
            _, ticket = heapq.heappop(self._deadlines)
            if callback := self._scheduled.pop(ticket, None):
                self._call(callback)

    def _sleep_time(self) -> float | None:
        while self._deadlines and self._deadlines[0][1] not in self._scheduled:
            heapq.heappop(self._deadlines)
        if not self._deadlines:
            return None
        return min(max(self._deadlines[0][0] - time.monotonic(), 0), _LONGEST_SLEEP)

    def deliver_signals(self) -> None:
        """Calls back now for the signals that have arrived."""
        try:
            numbers = os.read(self._signal_pipe, 4096)
        except BlockingIOError:
            return
        for number in dict.fromkeys(numbers):
            if callback := self._signal_callbacks.get(number):
                self._call(callback)

    def _call(self, callback: Callback) -> None:
        # A fault in one handler must not cost the tasks that this process looks after.
        try:
            callback()
        except Exception as fault:
            warn(traceback.format_exc())
            self._report_fault(fault)

    def _report_fault(self, fault: Exception) -> None:
        if self.on_fault is None:
            return
        try:
            self.on_fault(fault)
        except Exception:
            warn(traceback.format_exc())
