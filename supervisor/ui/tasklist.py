"""Draws the list of tasks in the sidebar."""

from rich.style import Style
from textual.binding import Binding
from textual.strip import Strip
from textual.widgets import Input

from sup.protocol.lifecycle import Status
from sup.protocol.task import Task, task_number
from sup.protocol.text import one_line
from sup.supervisor.display.cells import fit_ends
from sup.supervisor.display.wording import is_news, is_working, state_word, title_of
from sup.supervisor.ui.marks import mark_of, spins
from sup.supervisor.ui.progress import draw_bar, draw_counts
from sup.supervisor.ui.sidebar_rows import RUNNING, SidebarRow
from sup.supervisor.ui.state import WindowState
from sup.supervisor.ui.theme import (
    BLANK,
    BOLD,
    BUSY,
    CHOSEN,
    DIM,
    FAINT,
    PLAIN,
    RAISED,
    WARN,
    Part,
    clickable,
    line,
    spread,
)
from sup.supervisor.ui.widgets import LineBox


def _emphasis(task: Task, depth: int) -> Style:
    if task.request:
        return WARN
    if is_news(task) and not depth:
        return BOLD
    return PLAIN if task.live else DIM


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
        self._cursor = self._top = self._working = self._queued = self._needing_input = 0

    def set_rows(self, rows: list[SidebarRow]) -> None:
        before = self._chosen()
        self.rows = [entry for row in rows for entry in ([row] if row.task or row.group else [None, row])][1:]
        running = [row.task for row in rows if row.task and not row.folded and row.section == RUNNING]
        running = [task for task in running if not task.is_auxiliary]
        queued = sum(task.status == Status.QUEUED for task in running)
        self._working = sum(map(is_working, running)) - queued
        self._queued = queued + sum(row.folded for row in rows if not (row.depth or row.is_group_fold))
        self._needing_input = sum(bool(task.request) for task in running)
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
            return (draw_bar if row.is_bar else draw_counts)(row.group, width)
        if not (task := row.task):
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
        if task.attempt > 1:
            right.insert(0, (f" ↻{task.attempt}", WARN))
        checking = [(" checking", BUSY)] if state_word(task) == "checking" else []
        right = (checking or self._state.changes.of(task)) + right
        title = one_line(title_of(task))
        if not (task.name or task.worktree or task.description or task.agent):
            title = fit_ends(title, max(width - len(indent) - 2 - line(*right).cell_length, 1))
        left = [(indent + glyph, colour), (f" {title}", _emphasis(task, row.depth))]
        group = (f" {task.group}", FAINT)
        if task.group and task.live and line(*left, group, *right).cell_length <= width:
            left.append(group)
        return spread(left, right, width).apply_style(style + clickable(*row.action))

    def _draw_running_heading(self, width: int) -> Strip:
        title = [(f" {RUNNING} ", BOLD), (f"{self._working} ", BUSY + BOLD)]
        counts = []
        if self._needing_input:
            counts.append((f"◆ {self._needing_input} ", WARN + clickable("ctrl+g")))
        queued = (f"◌ {self._queued} ", DIM)
        if self._queued and line(*title, queued, *counts).cell_length <= width:
            counts.insert(0, queued)
        return spread(title, counts, width)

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
