"""Opens, renames and deletes the files of one directory."""

import errno
import os
import stat
from typing import IO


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

    def delete(self, name: str) -> None:
        os.unlink(self._locate(name), dir_fd=self._descriptor)

    def _locate(self, name: str) -> str:
        return os.path.join(self.path, name) if self._descriptor is None else name
