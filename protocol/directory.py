"""Opens, renames and deletes the files of one directory."""

import os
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
        """Makes the directory if it is missing, and from now on uses that very one, wherever it moves."""
        os.makedirs(self.path, exist_ok=True)
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)

    def release(self) -> None:
        """Closes the held descriptor. Any later use fails, and does not fall back on the path."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = -1

    def open(self, name: str, mode: str) -> IO[bytes]:
        """Opens a file in one of the binary modes."""
        return open(name, mode, opener=self.open_descriptor)

    def open_descriptor(self, name: str, flags: int) -> int:
        return os.open(self._locate(name), flags, 0o600, dir_fd=self._descriptor)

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
