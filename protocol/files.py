"""Opens, replaces and locks files, in the one way that sup does each."""

import contextlib
import errno
import fcntl
import os
import stat
import sys
import time
from collections.abc import Callable
from typing import IO

from sup.protocol import USES_LINUX

# Only a build that sup has installed on a host has this file.
BUILD_LOCK = "in-use.lock"
_LOCK_POLL = 0.01


class Directory:
    """Reaches files by the directory's path, or through a descriptor of it once it is held.

    A worker holds its task's directory. If the home is deleted and a new one is made at the same path, the
    worker then cannot write to a task of the new home.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None

    def hold(self) -> None:
        """Uses this very directory from now on, wherever it moves."""
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)

    def release(self) -> None:
        """Closes the held descriptor. Any later use fails, and does not fall back on the path."""
        if self._descriptor is not None and self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def present_path(self) -> str:
        """Says where the held directory is now. Raises OSError if it has been deleted."""
        if self._descriptor is None:
            return self.path
        # The working directory is the only one whose path every system will tell.
        here = os.open(os.curdir, os.O_RDONLY)
        try:
            os.fchdir(self._descriptor)
            return os.getcwd()
        finally:
            os.fchdir(here)
            os.close(here)

    def open(self, name: str, mode: str) -> IO[bytes]:
        """Opens a file in one of the binary modes."""
        return open(name, mode, opener=self.open_descriptor)

    def open_descriptor(self, name: str, flags: int) -> int:
        """Opens a regular file. A named pipe in its place is refused, where it would block for ever."""
        descriptor = os.open(self._locate(name), flags | os.O_NONBLOCK, 0o600, dir_fd=self._descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "Not a regular file", self._locate(name))
        return descriptor

    def stat(self) -> os.stat_result:
        return os.stat(self.path if self._descriptor is None else self._descriptor)

    def names(self) -> list[str]:
        return os.listdir(self.path if self._descriptor is None else self._descriptor)

    def rename(self, old: str, new: str) -> None:
        os.rename(
            self._locate(old), self._locate(new), src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor
        )

    def replace(self, name: str, data: bytes, is_synced: bool = False) -> None:
        """Gives a private file new contents in one step, so that a reader or a crash never finds a part."""
        with self.open(f"{name}.new", "wb") as file:
            file.write(data)
            if is_synced:
                file.flush()
                os.fsync(file.fileno())
        self.rename(f"{name}.new", name)

    def delete(self, name: str) -> None:
        os.unlink(self._locate(name), dir_fd=self._descriptor)

    def _locate(self, name: str) -> str:
        return os.path.join(self.path, name) if self._descriptor is None else name


def replace_file(path: str, data: bytes) -> None:
    directory, name = os.path.split(path)
    Directory(directory).replace(name, data)


def take_lock(
    descriptor: int,
    patience: float = 0.0,
    try_lock: Callable[[int, int], object] = fcntl.flock,
    kind: int = fcntl.LOCK_EX,
    go_on: Callable[[], object] = lambda: True,
) -> bool:
    """Says whether it got the lock within so many seconds. It calls `go_on` between tries, which may end them.

    It polls, since a holder may be stopped, and a blocking call has no time limit.
    """
    deadline = time.monotonic() + patience
    while True:
        with contextlib.suppress(BlockingIOError, PermissionError):
            try_lock(descriptor, kind | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline or not go_on():
            return False
        time.sleep(_LOCK_POLL)


def hold_build() -> None:
    """Keeps the build that this process runs from being deleted, until it and its forks have ended."""
    with contextlib.suppress(OSError):
        take_lock(os.open(os.path.join(sys.prefix, BUILD_LOCK), os.O_RDONLY), kind=fcntl.LOCK_SH)


def sync(descriptor: int) -> None:
    """Returns once the drive itself holds the data of a file, or the entries of a directory."""
    if sys.platform == "darwin":
        # On macOS, fsync leaves the data in the drive's cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:
            # Some file systems, such as those on a network, only have fsync.
            os.fsync(descriptor)
    elif USES_LINUX:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)
