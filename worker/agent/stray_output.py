"""Logs an agent's stray output, which is its stderr and the lines of its stdout that are no messages."""

from sup.protocol.log.format import Stream
from sup.protocol.screen import plain
from sup.worker.logwriter import LogWriter

_MOST_ROOM = 64 * 1024 * 1024
_FRAME_COST = 32
_LAST_BYTES = 2048
_LAST_LINES = 3


class StrayOutput:
    """Gives stray output only a share of the log, so that a flood cannot push the conversation out of it."""

    def __init__(self, log: LogWriter, cap: int) -> None:
        self._log = log
        self._room = min(cap // 4, _MOST_ROOM) if cap else float("inf")
        self._tail = b""
        self._unmarked = 0  # So many bytes had no room, and the log does not say so yet.
        self._marked = 0

    def add(self, stream: Stream, data: bytes | memoryview) -> None:
        self._tail = (self._tail + bytes(data[-_LAST_BYTES:]))[-_LAST_BYTES:]
        self._room -= len(data) + _FRAME_COST
        if self._room >= 0:
            self._log.write(stream, data)
        else:
            # The last bytes are not lost, since `log_tail` will add them.
            held_before = min(self._unmarked, _LAST_BYTES)
            self._unmarked += len(data)
            self._log.skip(len(data) + held_before - min(self._unmarked, _LAST_BYTES))
            # Each mark at least doubles the count, so that a flood leaves only a few.
            if self._unmarked - _LAST_BYTES > self._marked:
                self._mark_all_but_tail()

    def _mark_all_but_tail(self) -> None:
        if (size := self._unmarked - _LAST_BYTES) > 0:
            self._log.mark_skipped(size)
            self._marked += size
            self._unmarked -= size

    def last_words(self) -> str:
        """Gives the last few lines as one, since they often say why an agent failed."""
        lines = [line.strip() for line in plain(self._tail.decode(errors="replace")).splitlines()]
        return " / ".join([line for line in lines if line][-_LAST_LINES:])[-400:]

    def log_tail(self) -> None:
        """Logs the end of the output that had no room, after a mark for the rest."""
        self._mark_all_but_tail()
        if kept := self._unmarked:
            self._log.write(Stream.STDERR, self._tail[-kept:])
