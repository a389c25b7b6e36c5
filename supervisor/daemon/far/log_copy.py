"""Writes what a host sends of a task's log into the task's local directory, where every reader finds it."""

import contextlib
import errno
import os
from collections.abc import Iterator

from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.history import INDEXED_ATTEMPTS, History
from sup.protocol.home import Home
from sup.protocol.log.format import END_FILE, is_segment_name, list_segments, pack_end, read_end, segment_name
from sup.protocol.messages import far
from sup.supervisor.daemon.local.directories import take_directory
from sup.supervisor.daemon.model.row import Row

_BLOCK = 4096
# One event of an agent may be as large as its largest message, and still goes into one segment.
_LARGEST_SEGMENT = 512 * 1024 * 1024


class NoRoom(Exception):
    """Says that the disk is full. The same message can be applied again later."""


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except (OSError, SupError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NoRoom from error


class LogCopy:
    """Keeps to the task's cap by itself, since the host is not trusted to.

    A full disk raises NoRoom. What cannot be written for another cause is left out, and readers mark it as missing.
    """

    def __init__(self, home: Home, row: Row) -> None:
        self._home = home
        self._row = row
        self._directory = Directory(home.task_directory(row.number))

    @property
    def end(self) -> int:
        return read_end(self._directory.path) or 0

    def begin(self) -> None:
        """Makes the directory of a task that has started, since readers take one that is absent for lost output."""
        with _writing():
            take_directory(self._home, self._row)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with contextlib.suppress(OSError, SupError):
            for name in map(segment_name, list_segments(self._directory.path)):
                sizes[name] = os.path.getsize(os.path.join(self._directory.path, name))
        return sizes

    def write(self, piece: far.LogData, data: bytes) -> None:
        if not is_segment_name(piece.segment) or not 0 <= piece.offset <= self._largest_segment:
            raise ValueError("a part of a log has no place there")
        with _writing():
            if piece.offset == 0:
                take_directory(self._home, self._row)
                self._keep_to_cap()
            self._write_at(piece.segment, piece.offset, data, may_create=piece.offset == 0)

    def take_state(self, state: far.LogState) -> None:
        if (state.end or 0) < 0 or len(state.attempts) > INDEXED_ATTEMPTS + 1:
            raise ValueError("a log's state is impossible")
        with _writing():
            take_directory(self._home, self._row)
            # A host that has lost a whole log takes nothing from this copy.
            for name in self.sizes().keys() - state.segments if state.segments else ():
                self._directory.delete(name)
            for attempt, start in state.attempts:
                History(self._directory).note_start(attempt, start)
            if state.end is not None:
                self._write_at(END_FILE, 0, pack_end(state.end), may_create=True)

    @property
    def _largest_segment(self) -> int:
        cap = self._row.spec.output_cap
        return _LARGEST_SEGMENT if self._row.is_agent or not cap else min(cap, _LARGEST_SEGMENT)

    def _write_at(self, name: str, offset: int, data: bytes, may_create: bool) -> None:
        descriptor = self._directory.open_descriptor(name, os.O_WRONLY | (os.O_CREAT if may_create else 0))
        try:
            # A write that fills the disk is short, and only the next one fails.
            while data:
                count = os.pwrite(descriptor, data, offset)
                data, offset = data[count:], offset + count
        finally:
            os.close(descriptor)

    def _keep_to_cap(self) -> None:
        """Deletes the oldest segments but the first, as a worker does.

        It allows twice the cap, since the copy may still have segments that the host has deleted.
        """
        if cap := self._row.spec.output_cap:
            sizes = self.sizes()
            excess = sum(size + _BLOCK for size in sizes.values()) - 2 * cap - 32 * _BLOCK
            for name in list(sizes)[1:]:
                if excess > 0:
                    self._directory.delete(name)
                    excess -= sizes[name] + _BLOCK
