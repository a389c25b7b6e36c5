"""Keeps a supervisor's clients within its limit on descriptors, since ZeroMQ aborts if it cannot accept one.

A seat is one byte of an empty file. The supervisor locks all from the first that it has no descriptor for. Each
client's socket locks one of those before it, and the supervisor as many as its workers need. The kernel frees the
seat of a client that dies.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import struct

from sup.protocol import USES_LINUX
from sup.protocol.errors import Code, SupError

# Tasks never get the descriptors of so many seats.
_FEWEST = 16
# Nor do clients get so many, or the tasks that they wait for could never start.
_FEWEST_FOR_WORKERS = 8
# Waits leave so many seats to other commands, such as the kill that would end the waits.
_NOT_FOR_WAITS = 6
_FLOCK = struct.Struct("hhqqi4x")
_BEYOND_ALL = 1 << 40


def _path(socket_path: str) -> str:
    return socket_path + ".seats"


def take_seat(socket_path: str, is_wait: bool) -> int | None:
    """Gives a descriptor that holds a seat until it is closed, or None if no supervisor counts its clients."""
    if not USES_LINUX:
        return None
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
        cleanup.callback(os.close, file := os.open(_path(socket_path), os.O_RDWR))
        kind, _, seats, _, _ = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, _byte(_BEYOND_ALL)))
        if kind == fcntl.F_UNLCK:
            return None
        # Clients begin at different seats, so that few tries are in vain, and the supervisor begins at the far end.
        lowest = _NOT_FOR_WAITS * is_wait
        start = lowest + os.getpid() % (seats // 8 + 1)
        if not any(_sit(file, seat) for part in (range(start, seats), range(lowest, start)) for seat in part):
            raise SupError(
                Code.LIMIT,
                "the supervisor has no file descriptor for another client; end some clients, such as "
                "those of `sup wait`, or raise `ulimit -Hn` and run `sup daemon stop` (tasks run on)",
            )
        cleanup.pop_all()
        return file
    return None


def _byte(seat: int) -> bytes:
    return _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, seat, 1, 0)


def _sit(file: int, seat: int) -> bool:
    try:
        # Unlike `lockf`, this tells two sockets of one process apart.
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, _byte(seat))
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            raise
        return False
    return True


class Seats:
    """Shares the supervisor's descriptors out between its workers and its clients."""

    def __init__(self, socket_path: str, limit: int) -> None:
        self.limit = limit
        # The rest is for the table, the spares, and helper programs such as `ssh`.
        self._shared = limit - min(max(limit // 16, 32), 512)
        self._file: int | None = None
        self._held: dict[int, None] = {}
        # A full disk must not keep the supervisor from starting.
        with contextlib.suppress(OSError):
            # The clients of an earlier supervisor may hold seats that this one does not have.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_path(socket_path))
            file = os.open(_path(socket_path), os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 0, max(self._shared, _FEWEST))
            self._file = file
        self.keep_back(0)

    def has_room_for(self, descriptors: int) -> bool:
        """Says whether workers could have so many descriptors, if clients took no more than their least."""
        return descriptors <= self._shared - _FEWEST

    def keep_back(self, descriptors: int) -> bool:
        """Sets so many descriptors aside for workers. Says whether clients have left that many."""
        if self._file is None:
            return True
        wanted, held = max(descriptors, _FEWEST_FOR_WORKERS), self._held
        while len(held) > wanted:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, held.popitem()[0])
        start = next(reversed(held), self._shared)
        for seat in itertools.chain(range(start - 1, _FEWEST - 1, -1), range(self._shared - 1, start, -1)):
            if len(held) == wanted:
                break
            with contextlib.suppress(OSError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, seat)
                held[seat] = None
        return len(held) >= descriptors
