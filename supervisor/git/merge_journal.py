"""Keeps the note by which the next merge knows what one that was killed had begun."""

import contextlib
import json
import os
from typing import Generic, TypeVar

from sup.protocol import codec
from sup.protocol.files import Directory
from sup.supervisor.git.git import refusal

_Entry = TypeVar("_Entry")


class Journal(Generic[_Entry]):
    """Holds one entry in a file. Only the merge whose turn it is may use it."""

    def __init__(self, path: str, kind: type[_Entry]) -> None:
        self._path = path
        self._kind = kind

    def read(self) -> _Entry | None:
        try:
            with open(self._path, "rb") as file:
                return codec.decode(self._kind, json.load(file))
        except FileNotFoundError:
            return None
        except ValueError as error:
            cause = f"an earlier merge was cut short, and its journal {self._path} is damaged"
            raise refusal(f"{cause}; look at `git status`, and then delete that file") from error

    def write(self, entry: _Entry) -> None:
        folder, name = os.path.split(self._path)
        Directory(folder).replace(name, codec.encode(entry).encode(), is_synced=True)

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
