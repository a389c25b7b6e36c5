"""Saves the window's tabs, drafts, history and layout between runs. It holds nothing about a task."""

from collections.abc import Callable
from typing import Any, TypeVar

from sup.protocol.jsonvalues import Json
from sup.supervisor.client.ui_file import UiFile, digest_of, drop_tabs, history_of, tabs_with_text

_HISTORY = 100
_Value = TypeVar("_Value")


class SavedState:
    """Saves only its own changes, into the file as it is by then, so that two windows can share it."""

    def __init__(self, home: str, on_change: Callable[[], None]) -> None:
        self._file = UiFile(home)
        self.on_change = on_change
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
            self.on_change()

    def history(self, tab: str) -> list[str]:
        return history_of(self._values, tab)

    def add_history(self, tab: str, text: str) -> None:
        _append(self._values, tab, text)
        self._unsaved_history.append((tab, text))
        self.on_change()

    def note_origin(self, task: str, line: str) -> None:
        """Notes the line that started a task, so that it leaves the history when the task is removed."""
        self.set(f"origin {task}", digest_of(line))

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Forgets the drafts and histories of the tabs that are gone."""
        if gone := {tab for tab in tabs_with_text(self._values) if is_gone(tab)}:
            drop_tabs(self._values, gone)
            self._forgotten |= gone
            self.on_change()

    def save(self) -> None:
        if not (self._unsaved or self._unsaved_history or self._forgotten):
            return
        with self._file.changing() as values:
            for tab, text in self._unsaved_history:
                _append(values, tab, text)
            values.update(self._unsaved)
            drop_tabs(values, self._forgotten)
        self._unsaved, self._unsaved_history, self._forgotten = {}, [], set()


def _append(values: Json, tab: str, text: str) -> None:
    earlier = [entry for entry in history_of(values, tab) if entry != text]
    values[f"history {tab}"] = [*earlier, text][-_HISTORY:]
