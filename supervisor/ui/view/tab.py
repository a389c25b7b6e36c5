"""Shows the tab that is in view, and follows its logs."""

import asyncio
import contextlib
from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.strip import Strip
from textual.widget import Widget

from sup.protocol.agent.state import ConversationState, PlanEntry
from sup.protocol.errors import SupError
from sup.protocol.screen import plain
from sup.protocol.task import Status, Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.following import Follower
from sup.supervisor.client.log.attempts import ALL
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.display.wording import title_of
from sup.supervisor.ui.drawing.document import Document
from sup.supervisor.ui.drawing.theme import BOLD, DIM, clickable, line
from sup.supervisor.ui.drawing.widgets import LineBox, Pager, PickingPager, Splitter, keep_running
from sup.supervisor.ui.state import NEW, WindowState
from sup.supervisor.ui.view import panels
from sup.supervisor.ui.view.conversation import AgentFeed
from sup.supervisor.ui.view.diff import DiffPage
from sup.supervisor.ui.view.panels import NewTabPage
from sup.supervisor.ui.view.request import RequestPanel, form_placeholder
from sup.supervisor.ui.view.shell import ShellFeed

_WIDE = 110
_SPLIT = 60
_PAUSE = 0.08
_PAUSE_IN_A_FLOOD = 0.4
_AUXILIARY_LINES, _AUXILIARY_BYTES = 3, 4096

Feed = AgentFeed | ShellFeed


def open_feed(connection: Connection, task: Task) -> Feed:
    log = TaskLog(connection, task, ALL)
    return AgentFeed(log) if task.agent else ShellFeed(log)


def follow_logs(
    owner: Widget, state: WindowState, feed: Feed | None, others: list[TaskLog], pull: Callable[[], None]
) -> None:
    """Calls `pull` whenever the feed's log or another has grown, until the widget goes or follows other logs."""
    logs = {
        log.task.id: log
        for log in [*others, *([feed.log] if feed else [])]
        if log.task.live or log.task.leftovers
    }

    async def follow() -> None:
        await asyncio.sleep(
            _PAUSE
        )  # So the frame is drawn first, and passing through a tab makes no request.
        with Connection(state.connection.home.path) as connection:  # Closing it ends the thread's wait.
            follower = Follower(connection, since=None)
            while logs:
                # The positions are taken first, so that what is written during the reading ends the next wait.
                watched = [(log.task, log.end_position()) for log in logs.values()]
                pull()
                await asyncio.sleep(
                    _PAUSE_IN_A_FLOOD if isinstance(feed, ShellFeed) and feed.is_flooded else _PAUSE
                )
                try:
                    changes = await state.in_thread(follower.next, watched)
                except SupError:
                    return  # The table's follower reports a lasting fault, and a new record begins this anew.
                for task in changes.tasks if changes else []:
                    logs[task.id].update(task)  # No event tells how far a log has come.

    keep_running(owner, follow, exclusive=True)


class TaskView(Vertical):
    """Draws one task. Only its log and its sub-agents' are followed, and another tab catches up when it is shown."""

    def __init__(self, state: WindowState, on_draw: Callable[[], None]) -> None:
        super().__init__()
        self._state, self._on_draw = state, on_draw
        self.diffs: dict[str, DiffPage] = {}  # A tab that has one shows it in place of its log.
        self._feeds: dict[str, Feed] = {}
        self._subagents: list[TaskLog] = []
        self._auxiliary: TaskLog | None = None
        self._auxiliary_lines: list[str] = []
        self.welcome = NewTabPage(state)
        self._welcome = Document(self.welcome, top=(0, 0))
        self._is_todo_unfolded = False  # This is for the list above the input.
        self.heading, self._values = LineBox("heading"), LineBox("values")
        self.main, self.tools = PickingPager("main", self.pull), Pager("tools", self.pull)
        self.todo, self.notice = LineBox("todo", self.draw), LineBox("notice")
        self._tools_title = LineBox("tools-title")
        self._splitter = Splitter(
            lambda x: self.set_split(100 * (x - self.region.x) // max(self.size.width, 1))
        )
        self.side = Vertical(self.todo, self._tools_title, self.tools, id="side")
        self.side.styles.width = f"{100 - state.saved.get('split', _SPLIT)}%"
        self.request = RequestPanel(self.draw)

    def compose(self) -> ComposeResult:
        yield self.heading
        yield self._values
        yield Horizontal(self.main, self._splitter, self.side, id="panes")
        yield self.notice
        yield self.request

    def on_resize(self) -> None:
        self.draw()

    @property
    def feed(self) -> Feed | None:
        return self._feeds.get(self._state.active)

    @property
    def is_narrow(self) -> bool:
        """Says whether the screen is too narrow for anything beside the conversation."""
        return self.screen.size.width < _WIDE

    @property
    def conversation(self) -> AgentFeed | None:
        return self.feed if isinstance(self.feed, AgentFeed) else None

    @property
    def diff(self) -> DiffPage | None:
        return self.diffs.get(self._state.active)

    def close_diff(self, id: str) -> None:
        self.diffs.pop(id, None)
        self.draw()

    def show_file(self, index: int) -> None:
        """Scrolls the diff to a file, or to the list for an index before the first."""
        if self.diff and index < len(self.diff.starts):
            self.main.go_to_block(self.diff.starts[index] if index >= 0 else 0)

    def step_file(self, steps: int) -> None:
        if self.diff:
            block, offset = self.main.first_shown
            index = self.diff.file_at(block)
            is_past_start = index >= 0 and (block, offset) > (self.diff.starts[index], 0)
            self.show_file(index if steps < 0 and is_past_start else index + steps)

    @property
    def placeholder(self) -> str:
        task = self._state.task
        if form := self.request.form:
            return form_placeholder(form)
        if self._state.group:
            return "↑↓ choose a task, and enter opens it; / for commands"
        if task and self.diff:
            return ("Feedback for the agent, or " if task.agent else "") + "/merge; esc closes the diff"
        if task and self._auxiliary and task.status == Status.QUEUED:
            return "It starts once its worktree is set up; / for commands"
        return panels.placeholder(task, bool(self.conversation and self.conversation.state.queue))

    def set_split(self, percent: int) -> None:
        percent = min(max(percent, 20), 85)
        self._state.saved.set("split", percent)
        self.side.styles.width = f"{100 - percent}%"

    def move_split(self, percent: int) -> None:
        self.set_split(self._state.saved.get("split", _SPLIT) + percent)

    def page(self, count: int) -> None:
        (self.request.subject if self.request.is_too_long else self.main).action_pages(count)

    def unfold_todo(self) -> None:
        self._is_todo_unfolded = not self._is_todo_unfolded
        self.draw()

    def keep_only(self, ids: list[str]) -> None:
        self._feeds = {id: feed for id, feed in self._feeds.items() if id in ids}
        self.diffs = {id: diff for id, diff in self.diffs.items() if id in ids}

    def show(self) -> None:
        """Turns to the active tab, or takes in new records of its task and those that it shows."""
        state, task = self._state, self._state.task
        if task and task.id not in self._feeds:
            self._feeds[task.id] = open_feed(state.connection, task)
        children = (child for child in state.tasks.values() if child.parent == state.active and child.agent)
        self._subagents = [TaskLog(state.connection, child) for child in children]
        auxiliary = state.auxiliary_of(task) if task else None
        self._auxiliary = TaskLog(state.connection, auxiliary, ALL) if auxiliary else None
        self.pull()
        follow_logs(
            self,
            state,
            self.feed,
            self._subagents + ([self._auxiliary] if self._auxiliary else []),
            self.pull,
        )

    def follow_end(self) -> None:
        self.main.document.top = self.tools.document.top = None
        self.pull()

    def pull(self) -> None:
        if (task := self._state.task) and self.feed and self.feed.pull(task):
            self._state.soon(self.pull, 0.001)
        if self.conversation:
            for log in self._subagents:
                self.conversation.show_child(log)
        self._auxiliary_lines = self._last_lines(self._auxiliary) if self._auxiliary else []
        self.draw()

    def _last_lines(self, log: TaskLog) -> list[str]:
        with contextlib.suppress(SupError):  # Its own tab says why there is no output.
            chunks = log.chunks(log.read(tail=_AUXILIARY_LINES, tail_bytes=_AUXILIARY_BYTES))
            return plain(b"".join(chunk.data for chunk in chunks).decode(errors="replace")).splitlines()
        return []

    def draw(self) -> None:
        # A timer or a child's resize can still come while the window closes, which takes the children away first.
        if not (self.request.is_attached and self.main.is_attached):
            return
        task, conversation, width = self._state.task, self.conversation, self.size.width - 2
        state = conversation.state if conversation else ConversationState()
        shown = self.diff or self.feed
        self.main.document = (
            shown.document if shown else Document() if self._state.starting else self._welcome
        )
        self.main.picks = bool(self.diff)
        self.tools.document = conversation.tools if conversation else Document()
        has_room = not (self.is_narrow or self.diff or (conversation and conversation.has_unfolded))
        self.side.display = self._splitter.display = has_room and bool(
            self.tools.document.blocks or state.plan
        )
        self.draw_heading()
        self._values.show_all(panels.values(task, width) if task and not self.diff else [])
        self.todo.show_all(panels.todo_list(state.plan, self.todo.size.width, max(self.size.height // 5, 3)))
        self._tools_title.show([line(("Tools", DIM + BOLD))] if self.tools.document.blocks else [])
        notice = panels.notice(task, state.queue if task.live else [], width) if task else []
        if self._auxiliary:
            notice += panels.auxiliary(self._auxiliary.task, self._auxiliary_lines, width)
        self.notice.show_all(notice if has_room else self._folding_todo(state.plan, width) + notice)
        self.request.show(task, conversation, self.size.width or self.screen.size.width, self.is_narrow)
        self.main.redraw()
        self.tools.redraw()
        self._on_draw()

    def draw_welcome(self) -> None:
        self.welcome.changed()
        if self._state.active == NEW:
            self.draw()

    def draw_heading(self) -> None:
        task, width = self._state.task, self.size.width - 2
        if task and self.diff:
            heading = self.diff.heading(title_of(task), self.main.first_shown[0], width)
        elif task:
            is_scrolled = bool(self.main.document.top or self.tools.document.top)
            group = self._state.groups.get(task.group or "")
            heading = panels.heading(task, group, self._state.changes.of(task), is_scrolled, width)
        else:
            heading = line(("starting…" if self._state.starting else "new", DIM))
        self.heading.show([heading])

    def _folding_todo(self, plan: list[PlanEntry], width: int) -> list[Strip]:
        if self._is_todo_unfolded:
            lines = panels.todo_list(plan, width, max(self.size.height // 2, 3))[:-1]
        else:
            lines = panels.todo_line(plan, width)
        return [strip.apply_style(clickable("unfold todo")) for strip in lines]
