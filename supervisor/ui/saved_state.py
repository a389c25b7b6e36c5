"""Saves the window's tabs, drafts, history and layout between runs. It holds nothing about a task."""

import fcntl
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json, as_object

_FORMAT = 1
_HISTORY = 100
_Value = TypeVar("_Value")


class SavedState:
    """Saves only its own changes, into the file as it is by then, so that two windows can share it."""

    def __init__(self, home: str, on_change: Callable[[], None]) -> None:
        self._path = os.path.join(home, "ui.json")
        self.on_change = on_change
        self._values = self._load()
        self._unsaved: dict[str, Any] = {}
        self._unsaved_history: list[tuple[str, str]] = []

    def get(self, key: str, default: _Value) -> _Value:
        value = self._values.get(key)
        return value if isinstance(value, type(default)) else default

    def set(self, key: str, value: object) -> None:
        """Sets a value, or forgets the key if the value is None."""
        if self._values.get(key) != value:
            self._values[key] = self._unsaved[key] = value
            self.on_change()

    def history(self, tab: str) -> list[str]:
        return _history(self._values, tab)

    def add_history(self, tab: str, text: str) -> None:
        _append(self._values, tab, text)
        self._unsaved_history.append((tab, text))
        self.on_change()

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Forgets the drafts and histories of the tabs that are gone."""
        for key in list(self._values):
            kind, _, tab = key.partition(" ")
            if kind in ("draft", "history") and is_gone(tab):
                self.set(key, None)

    def save(self) -> None:
        if not self._unsaved and not self._unsaved_history:
            return
        with open(self._path + ".lock", "w", opener=_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            values = self._load()
            for tab, text in self._unsaved_history:
                _append(values, tab, text)
            values = {key: value for key, value in (values | self._unsaved).items() if value is not None}
            with open(self._path + ".new", "w", opener=_private) as file:
                json.dump(values | {"format": _FORMAT}, file)
            os.replace(self._path + ".new", self._path)
        self._unsaved, self._unsaved_history = {}, []

    def _load(self) -> Json:
        try:
            with open(self._path) as file:
                values = as_object(json.load(file))
        except (FileNotFoundError, ValueError):
            return {}
        if values.get("format", _FORMAT) != _FORMAT:
            raise SupError(Code.VERSION, f"{self._path} has a newer format; upgrade sup, or delete that file")
        return values


def _history(values: Json, tab: str) -> list[str]:
    entries = values.get(f"history {tab}")
    return [str(entry) for entry in entries] if isinstance(entries, list) else []


def _append(values: Json, tab: str, text: str) -> None:
    earlier = [entry for entry in _history(values, tab) if entry != text]
    values[f"history {tab}"] = [*earlier, text][-_HISTORY:]


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
