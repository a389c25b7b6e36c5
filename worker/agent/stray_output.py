"""Logs an agent's stray output, which is its stderr and the lines of its stdout that are no messages."""

from sup.protocol.log.format import Stream
from sup.protocol.text import plain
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
        self._unlogged = 0

    def add(self, stream: Stream, data: bytes | memoryview) -> None:
        self._tail = (self._tail + bytes(data[-_LAST_BYTES:]))[-_LAST_BYTES:]
        self._room -= len(data) + _FRAME_COST
        if self._room >= 0:
            self._log.write(stream, data)
        else:
            self._unlogged += len(data)
            self._log.skip(len(data))

    def last_words(self) -> str:
        """Gives the last few lines as one, since they often say why an agent failed."""
        lines = [line.strip() for line in plain(self._tail.decode(errors="replace")).splitlines()]
        return " / ".join([line for line in lines if line][-_LAST_LINES:])[-400:]

    def log_tail(self) -> None:
        """Logs the end of the output that had no room, and no longer counts that part as dropped."""
        if kept := min(self._unlogged, _LAST_BYTES):
            self._log.skip(-kept)
            self._log.write(Stream.STDERR, self._tail[-kept:])
