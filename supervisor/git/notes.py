"""Keeps a typed value in a file of git's own directories, where it lasts as long as its worktree or repository."""

import contextlib
import json
import os
from typing import Generic, TypeVar

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory

_Value = TypeVar("_Value")


class Note(Generic[_Value]):
    """Holds one value, which is replaced as a whole."""

    def __init__(self, folder: str, name: str, kind: type[_Value]) -> None:
        self._folder = folder
        self._name = name
        self._kind = kind

    def read(self) -> _Value | None:
        path = os.path.join(self._folder, self._name)
        try:
            with open(path, "rb") as file:
                return codec.decode(self._kind, json.load(file))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise SupError(
                Code.WORKTREE, f"sup's note {path} is damaged; look at `git status`, and then delete it"
            ) from error

    def write(self, value: _Value) -> None:
        Directory(self._folder).replace(self._name, codec.encode(value).encode(), is_synced=True)

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._folder, self._name))
