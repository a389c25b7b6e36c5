"""The supervisor's hold on its home: the lock, the note of who holds it, and a socket that can be reached."""

import contextlib
import fcntl
import json
import os
import signal

from sup.protocol import VERSION
from sup.protocol.home import Home, pid_namespace
from sup.protocol.jsonvalues import Json
from sup.protocol.task import timestamp
from sup.worker.system import linux
from sup.worker.system.loop import Callback, Loop, Timer

# Always this long, so that rewriting it needs no new block on a full disk.
_NOTE_SIZE = 1024
# `rm -r` must be able to finish before the socket is put back into the directory it is emptying.
_SETTLE_TIME = 0.2
_POLL_INTERVAL = 2.0


class HomeLock:
    """A POSIX lock, which no forked process inherits and a client can test without taking it."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
        self.note: Json = {
            "pid": os.getpid(),
            "version": VERSION,
            "host": os.uname().nodename,
            "pid_namespace": pid_namespace(),
            "started_at": timestamp(),
        }

    def acquire(self) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def says_stopped(self) -> bool:
        """Read through our own descriptor: closing another would drop the lock."""
        return b'"stopped": true' in os.pread(self._descriptor, _NOTE_SIZE, 0)

    def write_note(self, stopped: bool) -> None:
        os.pwrite(
            self._descriptor, json.dumps(self.note | {"stopped": stopped}).encode().ljust(_NOTE_SIZE), 0
        )

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._home.lock), os.fstat(self._descriptor))
        except OSError:
            return False


class HomeWatch:
    def __init__(self, loop: Loop, home: Home, lock: HomeLock, bind: Callback, home_gone: Callback) -> None:
        self._home = home
        self._lock = lock
        self._bind = bind
        self._home_gone = home_gone
        self._directories: list[int] = []
        self._timer = Timer(loop, self._check)
        loop.on_signal(signal.SIGIO, lambda: self._timer.set_within(_SETTLE_TIME))
        self._watch()

    def _watch(self) -> None:
        while self._directories:
            os.close(self._directories.pop())
        for path in {self._home.path, os.path.dirname(self._home.socket)}:
            self._directories.append(os.open(path, os.O_RDONLY))
        if all(map(linux.signal_on_removal, self._directories)) and os.path.exists(self._home.socket):
            self._timer.cancel()
        else:
            self._timer.set(_POLL_INTERVAL)

    def _check(self) -> None:
        if not self._lock.is_in_place():
            self._home_gone()
        self._timer.set(_POLL_INTERVAL)  # stands if what follows fails
        if not os.path.exists(self._home.socket):
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(self._home.socket), 0o700)
            self._home.check_socket_directory()
            self._bind()
        self._watch()
