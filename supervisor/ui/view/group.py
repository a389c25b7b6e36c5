"""Shows the tab of a group. It reads only the logs that are in view, and nothing while another tab is."""

import time
from collections.abc import Collection

from textual.app import ComposeResult
from textual.containers import Vertical

from sup.protocol.errors import Code, SupError
from sup.protocol.screen import plain
from sup.protocol.task import Status, Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.attempts import ALL
from sup.supervisor.client.log.merged import MergedLog, Tail, is_printing
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.client.queries import tasks
from sup.supervisor.ui.drawing.document import Block, Document, Drawn
from sup.supervisor.ui.drawing.theme import DIM, FAINT, WARN, clickable, line, spread
from sup.supervisor.ui.drawing.widgets import LineBox, Pager
from sup.supervisor.ui.state import WindowState, group_tab
from sup.supervisor.ui.view import group_lines
from sup.supervisor.ui.view.members import Members
from sup.supervisor.ui.view.tab import follow_logs

_MOST_FOLLOWED = 64
_MORE_LINES, _MOST_LINES = 100, 2000
_LINES_FOR_THE_LAST = 5  # The very last may be blank.
# The rest after reading the logs is this many times as long as that took, so that a flood leaves time for keys.
_REST_FACTOR = 8
_WHEEL_ROWS = 3


def _all_tasks(connection: Connection, group: str) -> list[Task]:
    try:
        return tasks(connection, group=group)
    except SupError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return []  # A batch's group goes with its last task.


class GroupView(Vertical):
    """Lists the tasks of the group in view, above their merged log."""

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self.display = False
        self._state = state
        self.members: Members | None = None  # These are of the group in view.
        self._kept: dict[str, Members] = {}
        self._removed_meanwhile: dict[Members, set[str]] = {}  # Only those that are being read have an entry.
        self._merged = MergedLog(state.connection)
        self._tails: dict[str, Tail] = {}
        self._followed: dict[str, int] = {}
        self._depth, self._rest = 0, 0.0
        self.heading, self._rule = LineBox("group-heading"), LineBox("group-rule")
        self.rows, self.merged = LineBox("members", self.draw), Pager("merged", self._pull)

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.rows, self._rule, self.merged)

    def on_resize(self) -> None:
        self.take_table()

    def show(self) -> None:
        """Turns to the active tab, which may be no group's."""
        group, before = self._state.group, self.members
        self.members = self._kept.setdefault(group, Members(group)) if group else None
        self.display = self.members is not None
        if self.members is not before:
            self._merged, self._tails = MergedLog(self._state.connection), {}
            self.merged.document = Document()
            self.merged.document.load_earlier = self._load_earlier
            self._follow([])
        if self.members and self.members.earlier is None and self.members not in self._removed_meanwhile:
            self._removed_meanwhile[self.members] = set()
            self._state.begin(self._read_earlier(self.members))
        self.take_table()

    def keep_only(self, tabs: Collection[str]) -> None:
        self._kept = {group: members for group, members in self._kept.items() if group_tab(group) in tabs}

    def forget(self, removed: set[str] | None) -> None:
        """Drops the removed tasks, or with None all that was read, since news of it may have been missed."""
        for members in self._kept.values():
            if removed is None:
                members.earlier = None
            for id in removed or ():
                (members.earlier or {}).pop(id, None)
        for ids in self._removed_meanwhile.values():
            ids.update(removed or ())

    async def _read_earlier(self, members: Members) -> None:
        try:
            # A request would start a supervisor that was stopped.
            found = None if self._state.is_stale else await self._state.call(_all_tasks, members.group)
        finally:
            removed = self._removed_meanwhile.pop(members)
        if found is not None:
            members.earlier = {task.id: task for task in found if task.id not in removed}
            self.take_table()

    def take_table(self) -> None:
        if self.members:
            self.members.take(self._state.tasks.values())
            # The rows take what they need of the upper half.
            self.rows.styles.height = min(len(self.members.tasks) + 1, max(self.size.height // 2, 2))
            self._pull()

    def move(self, steps: int) -> None:
        if self.members:
            self.members.move(steps)
            self.draw()

    def page(self, count: int) -> None:
        self.move(count * max(self.rows.size.height - 1, 1))

    def follow_end(self) -> None:
        self.merged.document.top = None
        self._pull()

    def on_mouse_scroll_up(self) -> None:
        if self.rows.is_mouse_over:
            self.move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        if self.rows.is_mouse_over:
            self.move(_WHEEL_ROWS)

    def _pull(self) -> None:
        if not (self.members and self.is_attached):
            return
        began = time.monotonic()
        # The log stands still while the user reads it.
        if not self.merged.document.top:
            self._merged.take(self.members.printing[-_MOST_FOLLOWED:], self.members.ended)
            self._depth = max(self.size.height, 1)
            self.merged.document.blocks = self._blocks(self.members)
        self._tails = {id: tail for id, tail in self._tails.items() if not is_printing(tail.task)}
        self.draw()
        self._rest = _REST_FACTOR * (time.monotonic() - began)

    def _blocks(self, members: Members) -> list[Block]:
        lines, is_all = self._merged.last(self._depth)
        blocks = group_lines.merged_log(lines, members, self.size.width)
        if self._depth >= _MOST_LINES and not is_all:
            note = line((f"… `sup output -g {members.group}` has the earlier lines", WARN))
            blocks.insert(0, Drawn(lambda _: [note]))
        return blocks

    def _load_earlier(self) -> bool:
        if not self.members or self._depth >= _MOST_LINES:
            return False
        self._depth += _MORE_LINES
        self.merged.document.replace(self._blocks(self.members))
        return True

    def draw(self) -> None:
        if not ((members := self.members) and self.is_attached and self.rows.size.width):
            return
        width, group = self.rows.size.width, self._state.groups.get(members.group)
        shown = members.in_view(max(self.rows.size.height - 1, 1))
        self._tails = {task.id: self._tails[task.id] for task in shown if task.id in self._tails}
        self.heading.show([group_lines.heading(members, bool(group and group["paused"]), width)])
        self.rows.show(group_lines.rows(members, shown, self._last_line, width))
        is_crowded = len(members.printing) > _MOST_FOLLOWED
        title = f"── Log, with the latest {_MOST_FOLLOWED} of the running tasks " if is_crowded else "── Log "
        end = [("  ↓ end", WARN + clickable("ctrl+end"))] if self.merged.document.top else []
        rule = "─" * (width - len(title) - line(*end).cell_length)
        self._rule.show([spread([(title, DIM), (rule, FAINT)], end, width)])
        self.merged.redraw()
        self._follow([*members.printing[-_MOST_FOLLOWED:], *filter(is_printing, shown)])

    def _last_line(self, task: Task) -> str:
        """Gives what the task printed last, or else what its record has to say."""
        if task.status == Status.QUEUED or task.request:
            return task.detail or ""
        tail = self._tails.get(task.id)
        if not (tail and (tail.task is task or tail.stands_for(task))):
            tail = self._tails[task.id] = Tail(self._state.connection, task)
        texts = (
            plain(each.data.decode(errors="replace")).strip()
            for each in tail.lines(_LINES_FOR_THE_LAST)[::-1]
        )
        return next(filter(None, texts), task.detail or "")

    def _follow(self, printing: list[Task]) -> None:
        if (followed := {task.id: task.attempt for task in printing}) != self._followed:
            self._followed = followed
            logs = [TaskLog(self._state.connection, task, ALL) for task in printing]
            follow_logs(
                self, self._state, None, logs, lambda: self._state.soon(self._pull, self._rest + 0.001)
            )
