"""Shows the tab that is in view."""

from collections.abc import Callable
from dataclasses import replace

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.state import initial_state
from sup.protocol.jsonvalues import Json
from sup.protocol.task import Task
from sup.supervisor import Client
from sup.supervisor.ui import panels
from sup.supervisor.ui.conversation import Conversation
from sup.supervisor.ui.document import Document, Drawn
from sup.supervisor.ui.following import LogFollower
from sup.supervisor.ui.shell import ShellOutput
from sup.supervisor.ui.theme import BOLD, DIM, line
from sup.supervisor.ui.widgets import Lines, Pager, Splitter

_PAUSE = 0.08
_LONG_PAUSE = 0.4  # This is for what is only glanced at: a sub-agent's last words, or a flood.

Feed = Conversation | ShellOutput


def open_feed(client: Client, task: Task) -> Feed:
    log = client.log_of(task)
    return Conversation(log) if task.agent else ShellOutput(log)


class TaskView(Vertical):
    """Draws one task. Only its log and its sub-agents' are followed, and another tab catches up when it is shown."""

    def __init__(self, client: Client, here: str, on_split: Callable[[int], None]) -> None:
        super().__init__()
        self._client, self._here = client, here
        self.record: Task | None = None
        self.feed: Feed | None = None
        self._feeds: dict[str, Feed] = {}
        self._subagents: list[Task] = []
        self._followers: dict[str, LogFollower] = {}
        self._welcome = Document(Drawn(panels.welcome), top=(0, 0))
        self.is_starting = False  # This is true while the tab without a task is about to get one.
        self._asked: tuple[str, Json] | None = None
        self._is_due = False
        self.on_draw: Callable[[], None] = lambda: None
        self.heading = Lines("heading", self.draw)
        self.main, self.tools = Pager("main", self.pull), Pager("tools", self.pull)
        self.todo, self.notice = Lines("todo", self.draw), Lines("notice")
        self._tools_title = Lines("tools-title")
        self.question, self.choices = Pager("question"), Lines("choices")
        self._splitter = Splitter(lambda x: on_split(100 * (x - self.region.x) // max(self.size.width, 1)))
        self.side = Vertical(self.todo, self._tools_title, self.tools, id="side")
        self.permission = Vertical(self.question, self.choices, id="permission")

    def compose(self) -> ComposeResult:
        yield self.heading
        yield Horizontal(self.main, self._splitter, self.side, id="panes")
        yield self.notice
        yield self.permission

    def on_unmount(self) -> None:
        for follower in self._followers.values():
            follower.stop()

    @property
    def directory(self) -> str:
        """Gives the directory of the task in view, or else the one that the window was started in."""
        return self.record.cwd if self.record else self._here

    @property
    def conversation(self) -> Conversation | None:
        return self.feed if isinstance(self.feed, Conversation) else None

    @property
    def permission_request(self) -> PermissionRequest | None:
        """Gives the permission request that is on screen."""
        pending = self.conversation.state.permission_requests if self.conversation else []
        return pending[0] if pending and self.record and self.record.activity else None

    def set_split(self, percent: int) -> None:
        self.side.styles.width = f"{100 - percent}%"

    def forget(self, id: str) -> None:
        self._feeds.pop(id, None)

    def show(self, task: Task | None, subagents: list[Task]) -> None:
        if task and task.id not in self._feeds:
            self._feeds[task.id] = open_feed(self._client, task)
        self.record, self._subagents = task, subagents
        self.feed = self._feeds[task.id] if task else None
        self.pull()
        # The frame is drawn first, because starting a thread waits for a free core.
        self.set_timer(_PAUSE / 2, self._follow)

    def _follow(self) -> None:
        tasks = [self.record, *self._subagents] if self.record else []
        wanted = {task.id: task for task in tasks if task.live or task.leftovers}
        for id, follower in list(self._followers.items()):
            if id not in wanted or (not follower.is_alive() and follower.task is not wanted[id]):
                self._followers.pop(id).stop()
        for id in wanted.keys() - self._followers.keys():
            pause = _PAUSE if wanted[id] is self.record else _LONG_PAUSE
            self._followers[id] = LogFollower(self._client.home, wanted[id], pause, self._pull_soon)

    def _pull_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self.call_later(self.pull)

    def pull(self) -> None:
        self._is_due = False
        record = self.record
        follower = self._followers.get(record.id) if record else None
        if record and follower and (follower.log_end or 0) > (record.log_end or 0):
            record = replace(record, log_end=follower.log_end)
        if record and self.feed and self.feed.pull(record):
            self.set_timer(0.001, self._pull_soon)
        if isinstance(self.feed, ShellOutput) and follower:
            follower.pause = _LONG_PAUSE if self.feed.is_flooded else _PAUSE
        if self.conversation:
            for child in self._subagents:
                self.conversation.show_child(self._client.log_of(child))
        self.draw()

    def draw(self) -> None:
        task, conversation, width = self.record, self.conversation, self.heading.size.width
        state = conversation.state if conversation else initial_state()
        self.main.document = (
            self.feed.document if self.feed else Document() if self.is_starting else self._welcome
        )
        self.tools.document = conversation.tools if conversation else Document()
        self.side.display = self._splitter.display = bool(self.tools.document.blocks or state.plan)
        is_scrolled = bool(self.main.document.top or self.tools.document.top)
        self.heading.show(
            [
                panels.heading(task, is_scrolled, width)
                if task
                else line(("starting…" if self.is_starting else "new", DIM))
            ]
        )
        self.todo.show_all(panels.todo_list(state.plan, self.todo.size.width, max(self.size.height // 5, 3)))
        self._tools_title.show([line(("Tools", DIM + BOLD))] if self.tools.document.blocks else [])
        self.notice.show_all(panels.notice(task, state.queue if task.live else [], width) if task else [])
        self._draw_permission(width - 4)
        self.main.redraw()
        self.tools.redraw()
        self.on_draw()

    def _draw_permission(self, width: int) -> None:
        permission_request, conversation = self.permission_request, self.conversation
        self.permission.display = permission_request is not None
        if not (permission_request and conversation and self.record):
            return
        call = conversation.transcript.call_of(permission_request)
        if self._asked != (asked := (self.record.id + permission_request.id, call)):
            self._asked = asked
            self.question.document = Document(*panels.question(call), top=(0, 0))
        room = max(self.screen.size.height // 3 - 1, 2)
        height = len(Document(*self.question.document.blocks).window(max(width - 1, 8), room + 1))
        self.question.styles.height = min(height, room)
        others = len(conversation.state.permission_requests) - 1
        title = "Allow this?" + (f" ({others} more after it)" if others else "")
        subtitle = "page down for the rest" if height > room else None
        if (title, subtitle) != (self.permission.border_title, self.permission.border_subtitle):
            self.permission.border_title, self.permission.border_subtitle = title, subtitle
        self.choices.show_all(panels.choices(permission_request, call, width))
        self.question.redraw()
