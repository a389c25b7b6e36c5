"""Holds the home for one supervisor, and keeps its socket in place."""

import contextlib
import fcntl
import json
import os
import signal
import sys

from sup.protocol import USES_LINUX, VERSION, codec
from sup.protocol.files import take_lock
from sup.protocol.home import NOTE_SIZE, SETTLE_TIME, Home, Owner, pid_namespace
from sup.protocol.task import timestamp
from sup.worker.system import linux
from sup.worker.system.loop import Callback, Loop, Timer
from sup.worker.system.processes import system

_POLL_INTERVAL = 2.0


class HomeLock:
    """Takes a POSIX lock, which no forked process inherits and a client can test without taking it."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
        self._directory = os.stat(home.path)
        self.owner = Owner(
            pid=os.getpid(),
            version=VERSION,
            host=os.uname().nodename,
            pid_namespace=pid_namespace(),
            init_start=system.start_of(1) if USES_LINUX else None,
            started_at=timestamp(),
            python=sys.executable,
        )

    def acquire(self) -> bool:
        return take_lock(self._descriptor, try_lock=fcntl.lockf)

    def read_owner(self) -> Owner:
        """Reads what the last supervisor wrote. It uses the lock's descriptor, since closing another drops the lock."""
        try:
            return codec.decode(Owner, json.loads(os.pread(self._descriptor, NOTE_SIZE, 0)))
        except (ValueError, RecursionError):
            return Owner()

    def write_owner(self, owner: Owner) -> None:
        os.pwrite(self._descriptor, owner.as_note(), 0)
        if os.path.exists(self._home.slurm_mark):
            with contextlib.suppress(OSError):
                os.fsync(self._descriptor)  # Another login node goes by this note.

    def check_handed_over(self, previous: Owner) -> None:
        """Refuses a shared home that another host's supervisor has not given up, since its lock may not reach here."""
        is_elsewhere = previous.pid and previous.host != self.owner.host
        if is_elsewhere and not previous.stopped and os.path.exists(self._home.slurm_mark):
            raise self._home.foreign_error(previous)

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._home.lock), os.fstat(self._descriptor))
        except OSError:
            return False

    def put_back(self) -> bool:
        """Takes a new lock file if only that was deleted, as people do with a lock that they think stale.

        It fails if a command has started another supervisor meanwhile, which then has the home.
        """
        with contextlib.suppress(OSError):
            is_same_home = os.path.samestat(os.stat(self._home.path), self._directory)
            if is_same_home and self._home.has_lost_only_its_lock():
                fresh = os.open(self._home.lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                os.close(self._descriptor)
                self._descriptor = fresh
                if self.acquire():
                    self.write_owner(self.owner)
                    return True
        return False


class HomeWatch:
    """Notices when the socket is deleted, and has the home checked when it may have been deleted or moved."""

    def __init__(self, loop: Loop, home: Home, bind: Callback, check_home: Callback) -> None:
        self._home = home
        self._bind = bind
        self._check_home = check_home
        self._directories: list[int] = []
        self._timer = Timer(loop, self._check)
        loop.on_signal(signal.SIGIO, lambda: self._timer.set_within(SETTLE_TIME))
        self._watch()

    def _watch(self) -> None:
        while self._directories:
            os.close(self._directories.pop())
        self._directories.append(os.open(self._home.path, os.O_RDONLY))
        if (socket_directory := os.path.dirname(self._home.socket)) != self._home.path:
            self._directories.append(os.open(socket_directory, os.O_RDONLY))
            # This socket does not move with the home, so no request would come to make a move known.
            with contextlib.suppress(OSError):
                self._directories.append(os.open(os.path.dirname(self._home.path), os.O_RDONLY))
        if all(map(linux.signal_on_removal, self._directories)) and os.path.exists(self._home.socket):
            self._timer.cancel()
        else:
            self._timer.set(_POLL_INTERVAL)

    def _check(self) -> None:
        self._check_home()
        # This timer stands if what follows fails.
        self._timer.set(_POLL_INTERVAL)
        if not os.path.exists(self._home.socket):
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(self._home.socket), 0o700)
            self._home.check_socket_directory()
            self._bind()
        self._watch()
