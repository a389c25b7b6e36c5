"""Shows the tab that is in view."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.strip import Strip

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Question
from sup.protocol.agent.state import PlanEntry, State
from sup.protocol.errors import SupError
from sup.protocol.lifecycle import Status
from sup.protocol.screen import plain
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.display.wording import title_of
from sup.supervisor.ui import asking, panels
from sup.supervisor.ui.change_counts import ChangeCounts
from sup.supervisor.ui.conversation import Conversation
from sup.supervisor.ui.diff_page import DiffPage
from sup.supervisor.ui.document import Block, Document
from sup.supervisor.ui.following import LogFollower
from sup.supervisor.ui.form import Form
from sup.supervisor.ui.model import Model
from sup.supervisor.ui.request_panel import Request, RequestPanel
from sup.supervisor.ui.shell import ShellOutput
from sup.supervisor.ui.theme import BOLD, DIM, clickable, line
from sup.supervisor.ui.widgets import Lines, Pager, Splitter

_WIDE = 110
_PAUSE = 0.08
_LONG_PAUSE = 0.4  # This is for what is only glanced at: a sub-agent's last words, or a flood.
_AUXILIARY_LINES, _AUXILIARY_BYTES = 3, 4096

Feed = Conversation | ShellOutput


def open_feed(connection: Connection, task: Task) -> Feed:
    log = TaskLog(connection, task)
    return Conversation(log) if task.agent else ShellOutput(log)


class TaskView(Vertical):
    """Draws one task. Only its log and its sub-agents' are followed, and another tab catches up when it is shown."""

    def __init__(
        self,
        connection: Connection,
        model: Model,
        changes: ChangeCounts,
        here: str,
        welcome: Block,
        on_split: Callable[[int], None],
    ) -> None:
        super().__init__()
        self._connection, self._model, self.changes, self._here = connection, model, changes, here
        self.diffs: dict[str, DiffPage] = {}  # A tab that has one shows it in place of its log.
        self._auxiliary: Task | None = None
        self._auxiliary_lines: list[str] = []
        self.record: Task | None = None
        self.feed: Feed | None = None
        self._feeds: dict[str, Feed] = {}
        self._forms: dict[str, Form] = {}
        self._subagents: list[Task] = []
        self._followers: dict[str, LogFollower] = {}
        self._welcome = Document(welcome, top=(0, 0))
        self.is_starting = False  # This is true while the tab without a task is about to get one.
        self.is_todo_unfolded = False  # This is for the list above the input.
        self._is_due = False
        self.on_draw: Callable[[], None] = lambda: None
        self.heading = Lines("heading")
        self.main, self.tools = Pager("main", self.pull), Pager("tools", self.pull)
        self.todo, self.notice = Lines("todo", self.draw), Lines("notice")
        self._tools_title = Lines("tools-title")
        self._splitter = Splitter(lambda x: on_split(100 * (x - self.region.x) // max(self.size.width, 1)))
        self.side = Vertical(self.todo, self._tools_title, self.tools, id="side")
        self.request = RequestPanel(self.draw)

    def compose(self) -> ComposeResult:
        yield self.heading
        yield Horizontal(self.main, self._splitter, self.side, id="panes")
        yield self.notice
        yield self.request

    def on_resize(self) -> None:
        self.draw()

    def on_unmount(self) -> None:
        for follower in self._followers.values():
            follower.stop()

    @property
    def directory(self) -> str:
        """Gives the directory of the task in view, if it is here, or else the one that the window was started in."""
        return self.record.cwd if self.record and not self.record.is_far else self._here

    @property
    def is_narrow(self) -> bool:
        """Says whether the screen is too narrow for anything beside the conversation."""
        return self.screen.size.width < _WIDE

    @property
    def conversation(self) -> Conversation | None:
        return self.feed if isinstance(self.feed, Conversation) else None

    @property
    def diff(self) -> DiffPage | None:
        return self.diffs.get(self.record.id) if self.record else None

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
    def _pending(self) -> list[PermissionRequest | Question]:
        if not (self.conversation and self.record and self.record.activity):
            return []
        state = self.conversation.state
        pending: list[PermissionRequest | Question] = [*state.questions]
        pending += [asked for asked in state.permission_requests if asked.is_shown]
        return sorted(pending, key=lambda asked: (len(asked.id), asked.id[1:]))

    @property
    def asked(self) -> PermissionRequest | Question | None:
        """Gives the permission request or the question that is on screen."""
        return next(iter(self._pending), None)

    @property
    def form(self) -> Form | None:
        """Gives the form of the question on screen, while that waits for a value."""
        form = self._form_of(self.asked)
        return form if form and not form.is_complete else None

    def _form_of(self, asked: PermissionRequest | Question | None) -> Form | None:
        if not (self.record and isinstance(asked, Question)):
            return None
        id = self.record.id
        if id not in self._forms or self._forms[id].question != asked:
            self._forms[id] = Form(asked)
        return self._forms[id]

    @property
    def placeholder(self) -> str:
        if form := self.form:
            return asking.form_placeholder(form)
        if self.diff and self.record:
            return (
                "Feedback for the agent, or " if self.record.agent else ""
            ) + "/merge; esc closes the diff"
        if self.record and self._auxiliary and self.record.status == Status.QUEUED:
            return "It starts once its worktree is set up; / for commands"
        return panels.placeholder(self.record, bool(self.conversation and self.conversation.state.queue))

    def set_split(self, percent: int) -> None:
        self.side.styles.width = f"{100 - percent}%"

    def keep_only(self, ids: list[str]) -> None:
        self._feeds = {id: feed for id, feed in self._feeds.items() if id in ids}
        self.diffs = {id: diff for id, diff in self.diffs.items() if id in ids}

    def show(self, task: Task | None, subagents: list[Task]) -> None:
        if task and task.id not in self._feeds:
            self._feeds[task.id] = open_feed(self._connection, task)
        self.record, self._subagents = task, subagents
        self._auxiliary = self._model.auxiliary_of(task) if task else None
        self.feed = self._feeds[task.id] if task else None
        self.pull()
        # The frame is drawn first, because starting a thread waits for a free core.
        self.set_timer(_PAUSE / 2, self._follow)

    def _follow(self) -> None:
        tasks = filter(None, [self.record, self._auxiliary, *self._subagents])
        wanted = {task.id: task for task in tasks if task.live or task.leftovers}
        for id, follower in list(self._followers.items()):
            if id not in wanted or (not follower.is_alive() and follower.task is not wanted[id]):
                self._followers.pop(id).stop()
        for id in wanted.keys() - self._followers.keys():
            pause = _PAUSE if wanted[id] is self.record else _LONG_PAUSE
            self._followers[id] = LogFollower(self._connection.home.path, wanted[id], pause, self._pull_soon)

    def follow_end(self) -> None:
        self.main.document.top = self.tools.document.top = None
        self.pull()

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
                self.conversation.show_child(TaskLog(self._connection, child))
        self._auxiliary_lines = self._last_lines(self._auxiliary) if self._auxiliary else []
        self.draw()

    def _last_lines(self, task: Task) -> list[str]:
        with contextlib.suppress(SupError):  # Its own tab says why there is no output.
            log = TaskLog(self._connection, task)
            chunks = log.chunks(log.read(tail=_AUXILIARY_LINES, tail_bytes=_AUXILIARY_BYTES))
            return plain(b"".join(chunk.data for chunk in chunks).decode(errors="replace")).splitlines()
        return []

    def draw(self) -> None:
        if not self.is_attached:
            return  # A timer or a child's resize can still come while the window closes.
        task, conversation, width = self.record, self.conversation, self.size.width - 2
        state = conversation.state if conversation else State()
        shown = self.diff or self.feed
        self.main.document = shown.document if shown else Document() if self.is_starting else self._welcome
        self.tools.document = conversation.tools if conversation else Document()
        has_room = not (self.is_narrow or self.diff or (conversation and conversation.has_unfolded))
        self.side.display = self._splitter.display = has_room and bool(
            self.tools.document.blocks or state.plan
        )
        self.draw_heading()
        self.todo.show_all(panels.todo_list(state.plan, self.todo.size.width, max(self.size.height // 5, 3)))
        self._tools_title.show([line(("Tools", DIM + BOLD))] if self.tools.document.blocks else [])
        notice = panels.notice(task, state.queue if task.live else [], width) if task else []
        if self._auxiliary:
            notice += panels.auxiliary(self._auxiliary, self._auxiliary_lines, width)
        self.notice.show_all(notice if has_room else self._folding_todo(state.plan, width) + notice)
        self._draw_request()
        self.main.redraw()
        self.tools.redraw()
        self.on_draw()

    def draw_heading(self) -> None:
        task, width = self.record, self.size.width - 2
        if task and self.diff:
            heading = self.diff.heading(title_of(task), self.main.first_shown[0], width)
        elif task:
            is_scrolled = bool(self.main.document.top or self.tools.document.top)
            group = self._model.groups.get(task.group or "")
            heading = panels.heading(task, group, self.changes.of(task), is_scrolled, width)
        else:
            heading = line(("starting…" if self.is_starting else "new", DIM))
        self.heading.show([heading])

    def _folding_todo(self, plan: list[PlanEntry], width: int) -> list[Strip]:
        if self.is_todo_unfolded:
            lines = panels.todo_list(plan, width, max(self.size.height // 2, 3))[:-1]
        else:
            lines = panels.todo_line(plan, width)
        return [strip.apply_style(clickable("unfold_todo")) for strip in lines]

    def _draw_request(self) -> None:
        asked, conversation = self.asked, self.conversation
        if not (asked and conversation and self.record):
            self.request.hide()
            return
        key, others = (self.record.id, asked.id), len(self._pending) - 1
        more = f" ({others} more after it)" if others else ""
        if form := self._form_of(asked):
            title, subject = asking.form_title(form), functools.partial(asking.form_subject, form)
            request = Request(
                (key, len(form.entered)), form.ticked, title + more, subject, asking.form_buttons(form)
            )
        else:
            assert isinstance(asked, PermissionRequest)
            call = conversation.transcript.call_of(asked)
            subject = functools.partial(asking.call_subject, call)
            request = Request(
                key, call, "Allow this?" + more, subject, asking.permission_buttons(asked, call)
            )
        self.request.show(request, self.size.width or self.screen.size.width, self.is_narrow)
