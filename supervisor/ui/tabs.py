"""Opens and hides tabs, and moves what was typed to the tab that it belongs to."""

from collections.abc import Callable

from sup.protocol.task import Task
from sup.supervisor.ui.composer import Composer
from sup.supervisor.ui.model import NEW, Model
from sup.supervisor.ui.saved_state import SavedState


class Tabs:
    """Keeps the model's tabs. It calls `on_turn` when a tab comes into view, and `on_change` after any change."""

    def __init__(
        self,
        model: Model,
        saved: SavedState,
        composer: Composer,
        on_turn: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        self._model, self._saved, self._composer = model, saved, composer
        self._on_turn, self._on_change = on_turn, on_change

    def open(self, id: str) -> None:
        model = self._model
        if id != NEW and id not in model.tasks:
            return
        if model.active == NEW and id != NEW and NEW in model.tabs and not self._composer.text:
            model.tabs.remove(NEW)
        if id not in model.tabs:
            model.tabs.append(id)
        model.active = id
        self._composer.turn_to(id)
        self._on_turn()
        self._changed()

    def step(self, ids: list[str], steps: int) -> None:
        """Opens the task that is so many places from the one in view."""
        place = ids.index(self._model.active) + steps if self._model.active in ids else min(steps, 0)
        if ids:
            self.open(ids[place % len(ids)])

    def hide(self, id: str) -> None:
        tabs = self._model.tabs
        if id in tabs:
            place = tabs.index(id)
            tabs.remove(id)
            if id == self._model.active:
                self.open(tabs[min(place, len(tabs) - 1)] if tabs else NEW)
            self._changed()

    def open_blank(self) -> str:
        """Turns to the tab without a task, empties its input, and returns the draft that it had."""
        draft = self._saved.get(f"draft {NEW}", "")
        self.open(NEW)
        self._composer.set_text("")
        return draft

    def leave_blank(self, before: str) -> None:
        if self._model.active == NEW:
            self.open(NEW if self._composer.text else before)

    def adopt(self, task: Task, is_latest: bool, line: str | None) -> None:
        """Gives a task a tab. The task asked for last takes over the new tab, with what was typed meanwhile."""
        self._model.tasks.setdefault(task.id, task)
        if line:
            self._saved.note_origin(task.id, line)
        if task.id not in self._model.tabs:
            self._model.tabs.append(task.id)
        if is_latest and self._model.active == NEW:
            self.carry_draft_to(task.id)
        self._changed()

    def carry_draft_to(self, id: str) -> None:
        """Opens a tab, and moves what is in the input there."""
        typed = self._composer.text
        self._composer.set_text("")
        self.open(id)
        self._composer.insert(typed)

    def give_back(self, tab: str, text: str) -> None:
        """Returns what could not be sent to its tab's draft, unless there is a new one. The history has it too."""
        if not self._draft(tab):
            self.put_first(tab, text)

    def put_first(self, tab: str, text: str) -> None:
        """Puts text before a tab's draft."""
        draft = "\n".join(filter(None, (text, self._draft(tab))))
        if tab == self._model.active:
            self._composer.set_text(draft)
            self._composer.keep_draft()
        else:
            self._saved.set(f"draft {tab}", draft or None)

    def _draft(self, tab: str) -> str:
        return self._composer.text if tab == self._model.active else self._saved.get(f"draft {tab}", "")

    def _changed(self) -> None:
        self._saved.set("tabs", self._model.tabs.copy())
        self._saved.set("active", self._model.active)
        self._on_change()
