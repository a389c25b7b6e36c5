"""Draws the sidebar: the search, the groups' progress, and the list of tasks."""

import os
from collections import Counter
from datetime import date

from rich.style import Style
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.strip import Strip
from textual.widgets import Input

from sup.protocol.labels import Labels
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import AgentNeed, CheckOutcome, Status, Task, need_of, task_number
from sup.protocol.text import shortened
from sup.supervisor.client import queries
from sup.supervisor.display.needs import CHECK_WORDS, settled_word
from sup.supervisor.display.wording import (
    fitted_title,
    is_news,
    is_working,
    progress_of,
    progress_words,
    state_word,
)
from sup.supervisor.git.git import project_roots
from sup.supervisor.ui.drawing.theme import (
    BAD,
    BLANK,
    BOLD,
    BUSY,
    CHOSEN,
    DIM,
    FAINT,
    GOOD,
    PLAIN,
    RAISED,
    WARN,
    Part,
    clickable,
    line,
    mark_of,
    spins,
    spread,
)
from sup.supervisor.ui.drawing.widgets import LineBox
from sup.supervisor.ui.sidebar.rows import (
    NEEDS,
    RUNNING,
    UNSEEN,
    SidebarRow,
    group_rows,
    has_work_row,
    is_under,
    matches,
    sidebar_rows,
    thin_out,
    without_settled,
)
from sup.supervisor.ui.state import ENDED_TASKS, WindowState, group_tab

_TYPING_PAUSE = 0.3
_HOST_WIDTH = 8
_HEADINGS = {
    NEEDS[AgentNeed.ANSWER]: WARN + clickable("ctrl+g"),
    NEEDS[AgentNeed.ATTENTION]: BAD,
    NEEDS[AgentNeed.REVIEW]: PLAIN,
    UNSEEN: PLAIN,
}
_CHECK_COLOURS: dict[str | None, Style] = {
    CheckOutcome.PASSED: GOOD,
    CheckOutcome.FAILED: BAD,
    CheckOutcome.UNCHECKED: WARN,
}


def draw_counts(group: GroupStatus, width: int) -> Strip:
    right: list[Part] = [(" ‖", WARN)] if group["paused"] else []
    right += [(f" ✗{group['failed']}", BAD)] if group["failed"] else []
    return spread([(f" {group['name']}", PLAIN)], [*right, (f" {progress_words(group)} ", DIM)], width)


def draw_bar(group: GroupStatus, width: int) -> Strip:
    """Draws a bar in which a single failure or running task shows, and which is full only at the end."""
    total, room = max(progress_of(group)[1], 1), max(width - 2, 5)
    shares = [
        (group["completed"], GOOD),
        (group["failed"], BAD),
        (group["killed"], DIM),
        (group["running"], BUSY),
        (group["queued"], FAINT),
    ]
    sizes = [count and max(room * count // total, 1) for count, _ in shares]
    sizes[sizes.index(max(sizes))] += room - sum(sizes)
    glyphs = "━━━──"  # What has ended is thick, so the bar can be read without colour.
    parts = [(glyph * size, style) for glyph, size, (_, style) in zip(glyphs, sizes, shares, strict=True)]
    return spread([(" ", PLAIN), *parts], [], width)


def _emphasis(task: Task, depth: int) -> Style:
    if task.request:
        return WARN
    if is_news(task) and not depth:
        return BOLD
    return PLAIN if task.live or (need_of(task) and not depth) else DIM


class TaskList(LineBox, can_focus=True):
    """Shows the sidebar's rows, and moves a cursor over them."""

    FOCUS_ON_CLICK = False
    BINDINGS = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
        Binding("enter", "choose"),
        Binding("delete", "delete"),
    ]

    def __init__(self, state: WindowState, search: Input) -> None:
        super().__init__("list")
        self._state, self._search = state, search
        self.rows: list[SidebarRow | None] = []  # None is the space above a heading.
        self._cursor = self._top = self._working = self._queued = 0
        self._sizes: Counter[str] = Counter()
        self.labels = Labels(())

    def set_rows(self, rows: list[SidebarRow]) -> None:
        before = self._chosen()
        self.rows = [
            entry
            for row in rows
            for entry in ([row] if row.task or row.group or row.work_of else [None, row])
        ][1:]
        self._sizes = Counter(row.section for row in rows if row.task and not (row.depth or row.folded))
        running = [row.task for row in rows if row.task and not row.folded and row.section == RUNNING]
        running = [task for task in running if not task.is_auxiliary]
        queued = sum(task.status == Status.QUEUED for task in running)
        self._working = sum(map(is_working, running)) - queued
        self._queued = queued + sum(row.folded for row in rows if not (row.depth or row.is_group_fold))
        self.point_at(before.task.id if before and before.task else None)
        if before and before.folded:
            folds = [
                at for at, row in enumerate(self.rows) if row and row.folded and row.action == before.action
            ]
            self._cursor = next(iter(folds), self._cursor)
            self.redraw()

    def point_at(self, id: str | None) -> None:
        places = {row.task.id: at for at, row in enumerate(self.rows) if row and row.task and not row.folded}
        self._cursor = places.get(id or "", min(places.values(), default=0))
        self.redraw()

    def redraw(self) -> None:
        width, height = self.size
        self._top = max(min(self._top, len(self.rows) - height), 0)
        self.show(
            [self._draw(index, width) for index in range(self._top, min(self._top + height, len(self.rows)))]
        )

    def spin(self) -> None:
        lines = self.shown.copy()
        for y, row in enumerate(self.rows[self._top : self._top + len(lines)]):
            if row and row.task and spins(row.task):
                mark, *rest = lines[y]
                mark = mark._replace(text=mark.text[:-1] + mark_of(row.task, self._state.frame)[0])
                lines[y] = Strip([mark, *rest], lines[y].cell_length)
        self.show(lines)

    def _draw(self, index: int, width: int) -> Strip:
        row = self.rows[index]
        if row is None:
            return BLANK
        if row.group:
            tab = group_tab(row.group["name"])
            style = (RAISED if tab == self._state.active else PLAIN) + clickable("open tab", tab)
            return (draw_bar if row.is_bar else draw_counts)(row.group, width).apply_style(style)
        if row.work_of:
            return self._draw_work(row.work_of, row.depth, width)
        if not (task := row.task):
            if (heading := _HEADINGS.get(row.section)) is not None:
                return spread([(f" {row.section} {self._sizes[row.section]}", heading + BOLD)], [], width)
            if row.section != RUNNING:
                return spread([(f" {row.section}", DIM + BOLD)], [], width)
            return self._draw_running_heading(width)
        indent = " " + "  " * min(row.depth, 4)
        is_pointed = index == self._cursor and (self.has_focus or self._search.has_focus)
        style = RAISED if task.id == self._state.active and not row.folded else PLAIN
        if is_pointed:
            style = CHOSEN
        if row.folded:
            left: list[Part] = [(f"{indent}▸ {row.folded} more", DIM)]
            left += [(f" of {task.group}", FAINT)] if row.is_group_fold else []
            return spread(left, [], width).apply_style(style + clickable(*row.action))
        glyph, colour = mark_of(task, self._state.frame)
        right = [(f" {task_number(task.id)} ", FAINT)]
        if task.host and not row.depth:
            right.insert(0, (f" @{shortened(task.host, _HOST_WIDTH)}", DIM))
        if task.attempt > 1:
            right.insert(0, (f" ↻{task.attempt}", WARN))
        if (word := state_word(task)) in ("checking", "waiting"):
            right.insert(0, (f" {word}", BUSY))
        elif settled := settled_word(task):
            right.insert(0, (f" {settled}", DIM))
        elif not has_work_row(row.section, task):
            right = self._state.changes.of(task) + right
        title = fitted_title(task, max(width - len(indent) - 2 - line(*right).cell_length, 1), self.labels)
        left = [(indent + glyph, colour), (f" {title}", _emphasis(task, row.depth))]
        group = (f" {task.group}", FAINT)
        if task.group and task.live and line(*left, group, *right).cell_length <= width:
            left.append(group)
        return spread(left, right, width).apply_style(style + clickable(*row.action))

    def _draw_work(self, task: Task, depth: int, width: int) -> Strip:
        parts = [
            ("  " * (min(depth, 4) + 1), PLAIN),
            *(self._state.changes.of(task) or [(" not counted", DIM)]),
        ]
        if check := CHECK_WORDS.get(task.check_outcome):
            parts.append((f" {check}", _CHECK_COLOURS.get(task.check_outcome, DIM)))
        return spread(parts, [], width).apply_style(clickable("open tab", task.id))

    def _draw_running_heading(self, width: int) -> Strip:
        title = [(f" {RUNNING} ", BOLD), (f"{self._working} ", BUSY + BOLD)]
        return spread(title, [(f"◌ {self._queued} ", DIM)] if self._queued else [], width)

    def _chosen(self) -> SidebarRow | None:
        return self.rows[self._cursor] if self._cursor < len(self.rows) else None

    def action_move(self, steps: int) -> None:
        places = [index for index, row in enumerate(self.rows) if row and row.task]
        if self._cursor in places:
            self._cursor = places[max(min(places.index(self._cursor) + steps, len(places) - 1), 0)]
            above = 0 if self._cursor == places[0] else self._cursor - 1
            self._top = max(min(self._top, above), self._cursor - self.size.height + 1)
            self.redraw()

    async def action_choose(self) -> None:
        if (row := self._chosen()) and row.task:
            await self.do(*row.action)

    async def action_delete(self) -> None:
        if (row := self._chosen()) and row.task and not row.folded:
            await self.do("delete row", row.task.id)

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.point_at(self._state.active)

    def on_mouse_scroll_up(self) -> None:
        self._top -= 3
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._top += 3
        self.redraw()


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
        # The news of the focus comes late, and would select what has been typed by then, for the next key to replace.
        self.search = Input(placeholder="search", id="search", compact=True, select_on_focus=False)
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

        unfolded = state.tasks.values() if search else without_settled(state.tasks, state.tabs)
        latest = (task for task in unfolded if not task.is_left_out or task.id in state.tabs)
        thinned = thin_out(latest, is_wanted, set(state.tabs), self.unfolded, bool(search))
        self.tasks, self.list.labels = thinned.tasks, Labels(thinned.tasks)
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
