"""Keeps the tabs, drafts, history and layout of `sup ui` in `ui.json`. A removed task's text must go from it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sup.protocol.codec import Json, as_object
from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory, replace_file, take_lock
from sup.protocol.task import task_number

_FORMAT = 1
# A key is one of these, a space and a tab. An origin is the digest of the line that started the tab's task.
_KINDS_OF_A_TAB = ("draft", "history", "origin")
_LOCK_PATIENCE = 2.0
_HISTORY = 100
_Value = TypeVar("_Value")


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
        removed = {tab for tab in _tabs_with_text(values) if task_number(tab) and is_removed(tab)}
        # A damaged file, or one that a crash left half written, may hold any task's text.
        is_damaged = (not values and os.path.isfile(self._path)) or os.path.isfile(self._path + ".new")
        if removed or is_damaged:
            with self.changing() as values:
                _drop_tabs(values, removed)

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


def _history_of(values: Json, tab: str) -> list[str]:
    entries = values.get(f"history {tab}")
    return [str(entry) for entry in entries] if isinstance(entries, list) else []


def _digest_of(line: str) -> str:
    return hashlib.sha256(line.encode("utf-8", "replace")).hexdigest()


def _tabs_with_text(values: Json) -> set[str]:
    parts = (key.partition(" ") for key, value in values.items() if value is not None)
    return {tab for kind, _, tab in parts if kind in _KINDS_OF_A_TAB}


def _drop_tabs(values: Json, tabs: set[str]) -> None:
    """Deletes the tabs' drafts and histories, and takes the lines that started their tasks out of the others."""
    origins = {str(origin) for tab in tabs if (origin := values.get(f"origin {tab}"))}
    for key in [f"{kind} {tab}" for kind in _KINDS_OF_A_TAB for tab in tabs]:
        values.pop(key, None)
    for tab in _tabs_with_text(values) if origins else ():
        if history := _history_of(values, tab):
            values[f"history {tab}"] = [line for line in history if _digest_of(line) not in origins]


class SavedState:
    """Saves only its own changes, into the file as it is by then, so that two windows can share it."""

    def __init__(self, home: str, on_change: Callable[[], None]) -> None:
        self._file = UiFile(home)
        self._on_change = on_change
        self._values = self._file.load()
        self._unsaved: dict[str, Any] = {}
        self._unsaved_history: list[tuple[str, str]] = []
        self._forgotten: set[str] = set()

    def get(self, key: str, default: _Value) -> _Value:
        value = self._values.get(key)
        return value if isinstance(value, type(default)) else default

    def set(self, key: str, value: object) -> None:
        """Sets a value, or forgets the key if the value is None."""
        if self._values.get(key) != value:
            self._values[key] = self._unsaved[key] = value
            self._on_change()

    def history(self, tab: str) -> list[str]:
        return _history_of(self._values, tab)

    def add_history(self, tab: str, text: str) -> None:
        _append(self._values, tab, text)
        self._unsaved_history.append((tab, text))
        self._on_change()

    def note_origin(self, task: str, line: str) -> None:
        """Notes the line that started a task, so that it leaves the history when the task is removed."""
        self.set(f"origin {task}", _digest_of(line))

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Forgets the drafts and histories of the tabs that are gone."""
        if gone := {tab for tab in _tabs_with_text(self._values) if is_gone(tab)}:
            _drop_tabs(self._values, gone)
            self._forgotten |= gone
            self._on_change()

    def save(self) -> None:
        if not (self._unsaved or self._unsaved_history or self._forgotten):
            return
        with self._file.changing() as values:
            for tab, text in self._unsaved_history:
                _append(values, tab, text)
            values.update(self._unsaved)
            _drop_tabs(values, self._forgotten)
        self._unsaved, self._unsaved_history, self._forgotten = {}, [], set()


def _append(values: Json, tab: str, text: str) -> None:
    earlier = [entry for entry in _history_of(values, tab) if entry != text]
    values[f"history {tab}"] = [*earlier, text][-_HISTORY:]
