"""Lays out the parts of the window, and keeps them drawn."""

import os
from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.timer import Timer

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.client import queries
from sup.supervisor.ui import footer, panels
from sup.supervisor.ui.agent_line import RunParser
from sup.supervisor.ui.change_counts import ChangeCounts
from sup.supervisor.ui.commands import Commands
from sup.supervisor.ui.completer import Completer
from sup.supervisor.ui.composer import Composer
from sup.supervisor.ui.dialogs import TaskTable
from sup.supervisor.ui.following import News, TableFollower
from sup.supervisor.ui.marks import spins
from sup.supervisor.ui.model import NEW, Model
from sup.supervisor.ui.operations import Notices, Operations
from sup.supervisor.ui.progress import GroupCounts
from sup.supervisor.ui.reviewing import Reviewing
from sup.supervisor.ui.saved_state import SavedState
from sup.supervisor.ui.sidebar import Sidebar
from sup.supervisor.ui.starter import Starter
from sup.supervisor.ui.steering import Steering
from sup.supervisor.ui.table_copy import TableCopy
from sup.supervisor.ui.tabs import Tabs
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.theme import BAD, BLANK, PLAIN, WARN
from sup.supervisor.ui.toasts import Toasts
from sup.supervisor.ui.welcome import Welcome
from sup.supervisor.ui.widgets import Lines
from sup.supervisor.ui.workspace import branch_of

_SPIN = 0.15
_SETTLE = 0.03
# A large table is drawn less often, so that drawing takes a bounded share of the time.
_SETTLE_PER_TASK = 0.00002
_SETTLE_PER_ROW = 0.0001
_LATER = 0.3
_SPLIT = 60


class Frame(Screen[None]):
    """Lays out the sidebar, the tabs and the input, and keeps them up with the model."""

    AUTO_FOCUS = "#input"

    def __init__(self, home: str, first: str | None, parser: RunParser) -> None:
        super().__init__()
        self.model = Model()
        self._first = first
        here = os.getcwd()
        self._branches: dict[str, str] = {}
        self._due: set[Callable[[], None]] = set()
        self._elsewhere = BLANK
        self._in_footer: object = None
        self._spinner: Timer | None = None
        self.saved = SavedState(home, lambda: self.soon(self._save, _LATER))
        self.operations = Operations(home, self.report)
        self._changes = ChangeCounts(
            self.operations.connection, lambda: self.call_later(self._draw_table_soon)
        )
        self._groups = GroupCounts(self.model, self.operations, self.soon, self._draw_table_soon)
        self.sidebar = Sidebar(self.model, self.saved, self.operations, self.soon, here, self._changes)
        self.search, self.list = self.sidebar.search, self.sidebar.list
        self.tab_bar, self.footer = Lines("tabs", self._draw_tabs), Lines("footer", self._draw_footer)
        self.welcome = Welcome(self.model)
        self.view = TaskView(
            self.operations.connection, self.model, self._changes, here, self.welcome, self.set_split
        )
        self.view.on_draw = self._draw_around_view
        self.toasts = Toasts()
        self.completer = Completer(self.model, self.view, self.operations, parser, self._take_listing)
        self.composer = Composer(
            self.saved,
            self.completer.suggest,
            lambda text: self.commands.submit(text),
            lambda: self.steering.go_back(),
        )
        self.tabs = Tabs(self.model, self.saved, self.composer, self._turned, self._tabs_changed)
        self.starter = Starter(self.model, self.tabs, self.operations)
        self.reviewing = Reviewing(
            self.model,
            self.view,
            self.operations,
            self.starter,
            self.toasts,
            lambda: bool(self.composer.text),
        )
        self.steering: Steering = Steering(self.view, self.tabs, self.operations)
        self.commands: Commands = Commands(self, parser)
        self._table_copy = TableCopy(self, first)

    def compose(self) -> ComposeResult:
        with Horizontal(id="body"):
            yield self.sidebar
            yield Vertical(self.tab_bar, self.view, self.composer.menu, self.composer, id="tab")
        yield self.footer
        yield self.toasts

    def on_mount(self) -> None:
        self.view.set_split(self.split)
        self._spinner = self.set_interval(_SPIN, self._spin, pause=True)
        self._wake_at_midnight()
        self.model.tabs = [str(id) for id in self.saved.get("tabs", self.model.tabs)]
        self._notices = Notices(lambda text: self.call_later(self._take_notice, text))
        self._follower = TableFollower(
            self.operations.connection.home.path,
            [id for id in (*self.model.tabs, self._first) if id and id != NEW],
            lambda tasks: self.call_later(self._take_table, tasks),
            lambda news: self.call_later(self._take_news, news),
            lambda error: self.call_later(self._take_error, error),
        )

    def on_resize(self) -> None:
        self.view.draw()

    async def on_unmount(self) -> None:
        self._follower.stop()
        self._changes.stop()
        self._notices.close()
        self.saved.on_change = lambda: None
        await self.operations.close()
        self._save()

    def soon(self, job: Callable[[], None], delay: float = _SETTLE) -> None:
        """Runs the job after a delay, and only once, however often it is asked for meanwhile."""

        def run() -> None:
            self._due.discard(job)
            job()

        if job not in self._due:
            self._due.add(job)
            self.set_timer(delay, run)

    def _save(self) -> None:
        try:
            self.saved.save()
        except SupError as error:
            self.report(error)

    def _wake_at_midnight(self) -> None:
        self.soon(self._draw_table)
        midnight = datetime.combine(date.today() + timedelta(1), time())
        self.set_timer(midnight.timestamp() - datetime.now().timestamp() + 1, self._wake_at_midnight)

    def report(self, error: Exception) -> None:
        """Shows one of sup's errors as a notice. Any other is a bug, and ends the application."""

        def reraise() -> None:
            raise error

        if not isinstance(error, SupError):
            self.call_later(reraise)
        elif self.toasts.is_running:
            self.toasts.say(error.message, BAD)

    def _take_notice(self, text: str) -> None:
        if self.toasts.is_running:
            self.toasts.note(text)

    # News of the table

    def _take_table(self, tasks: list[Task]) -> None:
        self._table_copy.take_table(tasks)
        self._groups.outdated()
        self._draw_table()

    def _take_news(self, news: News | None) -> None:
        self._table_copy.take_news(news)
        tasks = [task for _, _, task in news or [] if task]
        if any(self._concerns_view(task) for task in tasks):
            self._show_active()
        # News that names no task tells of a group, and a task that is gone may have had one.
        if news is not None and (len(tasks) < max(len(news), 1) or any(task.group for task in tasks)):
            self._groups.outdated()
        self._draw_footer()
        self._draw_table_soon()

    def _concerns_view(self, task: Task) -> bool:
        is_shown_child = task.parent == self.model.active and bool(task.agent)
        return task.id == self.model.active or is_shown_child or task.is_auxiliary

    def _take_listing(self) -> None:
        self._draw_welcome()
        self.composer.offer()

    def _take_error(self, error: SupError) -> None:
        if error.code == Code.NOT_FOUND:
            self.app.exit(error)
        else:
            self.report(error)

    # Drawing

    def _draw_table_soon(self) -> None:
        delay = _SETTLE_PER_TASK * len(self.model.tasks) + _SETTLE_PER_ROW * len(self.sidebar.tasks)
        self.soon(self._draw_table, _SETTLE + delay)

    def _draw_table(self) -> None:
        self.sidebar.draw()
        self._elsewhere = panels.elsewhere(
            filter(self.sidebar.is_listed, self.sidebar.tasks), self.model.active
        )
        self._draw_tabs()
        self.view.draw_heading()
        self._draw_welcome()
        if self._spinner and any(map(spins, self.sidebar.tasks)):
            self._spinner.resume()
        elif self._spinner:
            self._spinner.pause()
        for screen in self.app.screen_stack:
            if isinstance(screen, TaskTable):
                screen.take_table()

    def _draw_tabs(self) -> None:
        if self.model.is_loaded:
            tabs = [self.model.tasks.get(id) for id in self.model.tabs]
            ending = BLANK if self.sidebar.display else self._elsewhere
            width = self.tab_bar.size.width - ending.cell_length
            bar = panels.tab_bar(tabs, self.model.active, self.list.frame, width)
            self.tab_bar.show([bar.adjust_cell_length(max(width, 0), PLAIN) + ending])

    def _draw_around_view(self) -> None:
        """Hides the sidebar where the tab needs its columns, unless the user has called for it."""
        view, is_shown = self.view, self.sidebar.is_called
        if is_shown is None:
            is_crowded = (
                view.request.has_screen
                or view.diff
                or (view.is_narrow and bool(view.record or view.is_starting))
            )
            is_shown = self.saved.get("sidebar", True) and not is_crowded
        self.sidebar.display = is_shown
        self.set_class(view.request.has_screen, "requesting")
        self.composer.placeholder = view.placeholder
        self._draw_footer()

    def _draw_welcome(self) -> None:
        self.welcome.changed()
        if self.model.active == NEW:
            self.view.draw()

    def _draw_footer(self) -> None:
        view, conversation = self.view, self.view.conversation
        branch = self._branches.get(view.directory, "")
        facts = footer.facts_of(
            view.record, conversation.state if conversation else None, view.directory, branch
        )
        if self.model.is_stale:
            facts = {
                "warning": ("The supervisor was stopped, so states are old. Any command starts it.", WARN)
            }
        hints = footer.hints_for(view.record, bool(conversation and conversation.has_unfolded))
        hints = footer.DIFF_HINTS if view.diff else hints
        shown = facts, hints, self.footer.size.width
        if shown != self._in_footer:  # Each frame of streaming text comes here.
            self._in_footer = shown
            self.footer.show(footer.draw_footer(*shown))

    def _spin(self) -> None:
        self.list.frame += 1
        self.list.spin()
        self._draw_tabs()

    def _look_up_branch(self) -> None:
        async def look_up(directory: str) -> None:
            self._branches[directory] = await self.operations.call(branch_of, directory)
            self._draw_footer()

        self.operations.begin(look_up(self.view.directory))

    def _show_active(self) -> None:
        task = self.model.tasks.get(self.model.active)
        self.view.is_starting = self.model.starting is not None
        self.view.show(
            task,
            [
                child
                for child in self.model.tasks.values()
                if child.parent == self.model.active and child.agent
            ],
        )
        self.soon(self._look_up_branch, _LATER)
        self.reviewing.review()
        if task and not task.seen:
            self.operations.begin_call(queries.mark_seen, self.operations.connection, task)

    # Tabs

    def _turned(self) -> None:
        id = self.list.active = self.model.active
        self.sidebar.is_called = None
        self.clear_selection()
        self.search.value = ""
        self.set_focus(self.composer)
        self.toasts.withdraw(id)
        self._show_active()
        self.list.point_at(id)
        if id == NEW and not self.model.is_stale:  # A request would start a supervisor that was stopped.
            self.completer.list_presets()

    def _tabs_changed(self) -> None:
        self._follower.wanted = [id for id in self.model.tabs if id != NEW]
        self.view.keep_only(self.model.tabs)
        self._draw_tabs()
        self._draw_table_soon()

    @property
    def split(self) -> int:
        return self.saved.get("split", _SPLIT)

    def set_split(self, percent: int) -> None:
        percent = min(max(percent, 20), 85)
        self.saved.set("split", percent)
        self.view.set_split(percent)
