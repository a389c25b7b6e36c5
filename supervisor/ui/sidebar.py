"""Defines the sidebar, which lists tasks and searches among them."""

import os
from collections import Counter
from datetime import date

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from sup.protocol.task import Task
from sup.supervisor.client import queries
from sup.supervisor.display.wording import is_working
from sup.supervisor.ui.crowds import thin_out
from sup.supervisor.ui.sidebar_rows import group_rows, is_under, matches, sidebar_rows
from sup.supervisor.ui.state import ENDED_TASKS, WindowState
from sup.supervisor.ui.tasklist import TaskList
from sup.supervisor.ui.theme import BOLD, DIM, WARN, clickable, spread
from sup.supervisor.ui.widgets import LineBox
from sup.supervisor.ui.workspace import project_roots

_TYPING_PAUSE = 0.3


class Sidebar(Vertical):
    """Lists the tasks of this project or of all, under a search field."""

    def __init__(self, state: WindowState) -> None:
        super().__init__(id="sidebar")
        self._state = state
        self._roots = tuple(project_roots(state.here))
        self.unfolded: Counter[str] = Counter()  # This says how often each fold was opened.
        self.tasks: list[Task] = []  # These are left once the crowds are thinned out.
        self._elsewhere: list[Task] = []
        self.is_called: bool | None = None  # A key shows or hides it, until another tab is opened.
        self._searched = ""
        self.scope = LineBox("scope", self._draw_scope)
        self.search = Input(placeholder="search", id="search", compact=True)
        self.search.cursor_blink = False
        self.list = TaskList(state, self.search)

    def compose(self) -> ComposeResult:
        yield from (self.scope, self.search, self.list)

    @property
    def lists_all(self) -> bool:
        return self._state.saved.get("all projects", False)

    def is_listed(self, task: Task) -> bool:
        # A far task lies in no directory of this machine, so every window lists it.
        return (
            bool(task.host)
            or is_under(task.cwd, self._roots)
            or self.lists_all
            or task.id in self._state.tabs
        )

    def draw(self) -> None:
        if not self._state.is_loaded:  # "Running 0" might be untrue.
            return
        state, search = self._state, self.search.value
        self._elsewhere = []

        def is_wanted(task: Task) -> bool:
            if self.is_listed(task):
                return not search or matches(task, search)
            if task.live:
                self._elsewhere.append(task)
            return False

        thinned = thin_out(state.tasks.values(), is_wanted, set(state.tabs), self.unfolded, bool(search))
        self.tasks = thinned.tasks
        listed = list(filter(self.is_listed, self.tasks))
        self._elsewhere += [
            task
            for task in self.tasks
            if is_working(task) and not (task.is_auxiliary or self.is_listed(task))
        ]
        progress = [] if search else group_rows(listed, state.groups)
        self.list.set_rows(
            progress + sidebar_rows(thinned, self.is_listed, search, self.unfolded, date.today())
        )
        self._draw_scope()

    def _draw_scope(self) -> None:
        others = self._elsewhere
        name = "all projects" if self.lists_all else os.path.basename(self._roots[0]) or "/"
        style = WARN if any(task.request for task in others) else DIM
        hint = [(f" +{len(others)}", style)] if others else []
        strip = spread([(f" {name}", BOLD)], [*hint, (" ^l ", DIM)], self.scope.size.width)
        self.scope.show([strip.apply_style(clickable("ctrl+l"))])

    def on_input_changed(self) -> None:
        """Applies the search. Keys call it too, as they may need the result before Textual reports the change."""
        if self.search.value == self._searched:
            return
        self._searched = self.search.value
        self.draw()
        if self.search.value:
            self.list.point_at(None)
            self._state.soon(self._search_older, _TYPING_PAUSE)

    def _search_older(self) -> None:
        state = self._state

        async def search(text: str) -> None:
            for task in await state.call(queries.tasks, search=text, limit=ENDED_TASKS):
                state.tasks.setdefault(task.id, task)
            self.draw()

        if self.search.value and len(state.tasks) >= ENDED_TASKS:
            state.begin(search(self.search.value))

    def unfold(self, fold: str) -> None:
        self.unfolded[fold] += 1
        self.draw()

    async def take_key(self, event: events.Key) -> bool:
        """Handles a key typed into the search, and returns False if it is left to the bindings."""
        if event.is_printable and event.character:
            self.search.replace(event.character, *self.search.selection)
        elif event.key in ("up", "down"):
            self.on_input_changed()
            self.list.action_move(1 if event.key == "down" else -1)
        elif event.key == "enter":
            self.on_input_changed()
            await self.list.action_choose()
        else:
            return False
        return True
