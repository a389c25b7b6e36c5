"""Keeps a batch's progress on the terminal's last line, below whatever is printed meanwhile."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

from sup.protocol.units import format_duration

_WIDEST_BAR, _NARROWEST_BAR = 30, 5
_ERASE_LINE = "\r\x1b[K"
_TICK = 1.0


class Progress(NamedTuple):
    """Says how far a batch has got. The times are in seconds."""

    total: int
    done: int = 0
    failed: int = 0
    # The pace is measured from the first start to the latest end, so that time spent in a queue does not count.
    worked: float = 0.0

    def seconds_left(self, since_last_end: float) -> float | None:
        if not self.done or self.done >= self.total or not self.worked:
            return None
        left = self.worked / self.done * (self.total - self.done) - since_last_end
        return left if left > 0 else None

    def line(self, width: int, since_last_end: float) -> str:
        words = f"{self.done}/{self.total} done, {self.failed} failed"
        if (left := self.seconds_left(since_last_end)) is not None:
            words += f", about {format_duration(left)} left"
        # The last column stays empty, since some terminals wrap on reaching it.
        room = min(width - len(words) - 4, _WIDEST_BAR)
        if room < _NARROWEST_BAR:
            return words[: width - 1]
        filled = room * self.done // self.total
        return f"[{'#' * filled}{'-' * (room - filled)}] {words}"


class ProgressBar:
    """Draws on stderr if that is a terminal. A thread keeps the time left up to date, and asks nobody."""

    def __init__(self, total: int) -> None:
        self._progress, self._changed_at = Progress(total), time.monotonic()
        self._is_shown = os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._screen = threading.RLock()
        self._over = threading.Event()

    def __enter__(self) -> Self:
        if self._is_shown:
            self._draw()
            with contextlib.suppress(RuntimeError):  # Without a thread, the bar moves only when a task ends.
                threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        with self._screen:
            self._write(_ERASE_LINE)
            self._is_shown = False

    def update(self, progress: Progress) -> None:
        self._progress, self._changed_at = progress, time.monotonic()

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Gives the terminal to one writer, who must leave it on a fresh line."""
        with self._screen:
            self._write(_ERASE_LINE)
            yield
            self._draw()

    def _tick(self) -> None:
        while not self._over.wait(_TICK):
            self._draw()

    def _draw(self) -> None:
        with self._screen, contextlib.suppress(OSError):
            # In the background, the last line is the shell's.
            if self._is_shown and _is_in_foreground():
                width = os.get_terminal_size(2).columns or 80
                self._write(_ERASE_LINE + self._progress.line(width, time.monotonic() - self._changed_at))

    def _write(self, text: str) -> None:
        if self._is_shown and _is_in_foreground():
            with contextlib.suppress(OSError):
                sys.stderr.write(text)
                sys.stderr.flush()


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return True  # It is not this process's own terminal, so it has no background.
