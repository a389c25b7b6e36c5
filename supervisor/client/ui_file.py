"""Reads and rewrites `ui.json`, which windows share, and from which a removed task's text must go."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory, replace_file, take_lock
from sup.protocol.jsonvalues import Json, as_object
from sup.protocol.task import task_number

_FORMAT = 1
# A key is one of these, a space and a tab. An origin is the digest of the line that started the tab's task.
_KINDS_OF_A_TAB = ("draft", "history", "origin")
_LOCK_PATIENCE = 2.0


class UiFile:
    """Gives access to the file. One that is missing or damaged counts as empty."""

    def __init__(self, home: str) -> None:
        self._path = os.path.join(home, "ui.json")

    def load(self) -> Json:
        if not os.path.isfile(self._path):
            return {}
        try:
            with open(self._path, "rb") as file:
                values = as_object(json.load(file))
        except (FileNotFoundError, ValueError, RecursionError):
            return {}
        except OSError as error:
            raise self._failure("read", error) from error
        if values.get("format", _FORMAT) != _FORMAT:
            raise SupError(Code.VERSION, f"{self._path} has a newer format; upgrade sup, or delete that file")
        return values

    @contextlib.contextmanager
    def changing(self) -> Iterator[Json]:
        """Yields the values as they are now, and stores them again. A value of None deletes its key."""
        try:
            with Directory(os.path.dirname(self._path)).open("ui.json.lock", "wb") as lock:
                self._take(lock.fileno())
                yield (values := self.load())
                kept = {key: value for key, value in values.items() if value is not None}
                replace_file(self._path, json.dumps(kept | {"format": _FORMAT}).encode())
        except OSError as error:
            raise self._failure("save", error) from error

    def forget(self, is_removed: Callable[[str], bool]) -> None:
        """Deletes all that was typed to, or to start, the tasks that are removed."""
        values = self.load()
        removed = {tab for tab in tabs_with_text(values) if task_number(tab) and is_removed(tab)}
        # A damaged file, or one that a crash left half written, may hold any task's text.
        is_damaged = (not values and os.path.isfile(self._path)) or os.path.isfile(self._path + ".new")
        if removed or is_damaged:
            with self.changing() as values:
                drop_tabs(values, removed)

    def _take(self, lock: int) -> None:
        if not take_lock(lock, _LOCK_PATIENCE):
            raise SupError(
                Code.STORAGE,
                f"cannot save {self._path}: another sup is stopped or stuck while it holds the lock; "
                f"continue that, or delete {self._path}.lock",
            )

    def _failure(self, action: str, error: OSError) -> SupError:
        return SupError(
            Code.STORAGE,
            f"cannot {action} the tabs, drafts and history of `sup ui`: {error.strerror}; "
            f"it is safe to delete {self._path}*",
        )


def history_of(values: Json, tab: str) -> list[str]:
    entries = values.get(f"history {tab}")
    return [str(entry) for entry in entries] if isinstance(entries, list) else []


def digest_of(line: str) -> str:
    return hashlib.sha256(line.encode("utf-8", "replace")).hexdigest()


def tabs_with_text(values: Json) -> set[str]:
    parts = (key.partition(" ") for key, value in values.items() if value is not None)
    return {tab for kind, _, tab in parts if kind in _KINDS_OF_A_TAB}


def drop_tabs(values: Json, tabs: set[str]) -> None:
    """Deletes the tabs' drafts and histories, and takes the lines that started their tasks out of the others."""
    origins = {str(origin) for tab in tabs if (origin := values.get(f"origin {tab}"))}
    for key in [f"{kind} {tab}" for kind in _KINDS_OF_A_TAB for tab in tabs]:
        values.pop(key, None)
    for tab in tabs_with_text(values) if origins else ():
        if history := history_of(values, tab):
            values[f"history {tab}"] = [line for line in history if digest_of(line) not in origins]
