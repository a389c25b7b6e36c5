"""Lays out the parts of the window, turns its tabs, and keeps it drawn."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import Screen

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.client import queries
from sup.supervisor.ui.bars import draw_footer, elsewhere, facts_of, tab_bar
from sup.supervisor.ui.drawing.overlays import Confirm, Toasts
from sup.supervisor.ui.drawing.theme import BAD, BLANK, PLAIN, WARN, spins
from sup.supervisor.ui.drawing.widgets import LineBox
from sup.supervisor.ui.input.composer import Composer
from sup.supervisor.ui.input.words import RunParser
from sup.supervisor.ui.sidebar.panel import Sidebar
from sup.supervisor.ui.state import LATER, NEW, Action, When, WindowState, Work
from sup.supervisor.ui.view.group import GroupView
from sup.supervisor.ui.view.tab import TaskView
from sup.supervisor.ui.view.table import TaskTable
from sup.supervisor.ui.workspace import branch_of

_SPIN = 0.15
_SETTLE = 0.03
# A large table is drawn less often, so that drawing takes a bounded share of the time.
_SETTLE_PER_TASK = 0.00002
_SETTLE_PER_ROW = 0.0001


class Window(Screen[None]):
    """Holds the state, and the parts that show it: the sidebar, the tab in view, the input and the notices."""

    AUTO_FOCUS = "#input"

    def __init__(self, home: str, actions: Sequence[Action], parser: RunParser) -> None:
        super().__init__()
        self.state = WindowState(self, home, actions, parser, self.draw_soon, self.report)
        self.sidebar = Sidebar(self.state)
        self.view = TaskView(self.state, self.draw_around_view)
        self.group_view = GroupView(self.state)
        self.composer = Composer(self.state, self.view)
        self.tab_bar, self.footer = LineBox("tabs", self._draw_tabs), LineBox("footer", self._draw_footer)
        self.toasts = Toasts()
        self._branches: dict[str, str] = {}
        self._elsewhere = BLANK
        self._in_footer: object = None
        self._change = asyncio.Event()

    def compose(self) -> ComposeResult:
        with Horizontal(id="body"):
            yield self.sidebar
            yield Vertical(
                self.tab_bar, self.view, self.group_view, self.composer.menu, self.composer, id="tab"
            )
        yield self.footer
        yield self.toasts

    def on_mount(self) -> None:
        self._spinner = self.set_interval(_SPIN, self._spin, pause=True)
        self._wake_at_midnight()

    def on_resize(self) -> None:
        self.view.draw()

    async def on_unmount(self) -> None:
        await self.state.close()

    # Acting

    def action_do(self, name: str, *arguments: object) -> None:
        """Runs an action of the table, for a key or a click."""
        self.attempt(lambda: self.state.actions[name].run(self, *arguments))

    def attempt(self, act: Callable[[], Work], on_failure: Callable[[], None] | None = None) -> None:
        """Acts at once, since another task may be in view by the time that the rest of the work is done."""
        try:
            if work := act():
                self.state.begin(work, on_failure)
        except SupError as error:
            if on_failure:
                on_failure()
            self.report(error)

    def confirm(self, question: str, verb: str, act: Callable[[], Work]) -> None:
        self.app.push_screen(Confirm(question, verb), lambda agreed: self.attempt(act) if agreed else None)

    def report(self, error: Exception) -> None:
        """Shows one of sup's errors as a notice. Any other is a bug, and ends the application."""

        def reraise() -> None:
            raise error

        if isinstance(error, SupError):
            self.toasts.say(error.message, BAD)
        else:
            self.call_later(reraise)

    def viewed(self) -> Task:
        if task := self.state.task:
            return task
        if self.state.group:
            raise SupError(
                Code.INVALID, "this is a group's tab; enter in an empty input opens the chosen task"
            )
        raise SupError(Code.INVALID, "this tab has no task yet; open one from the sidebar")

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits until the table and the tabs meet a condition."""
        while not condition():
            self._change.clear()
            await self._change.wait()

    # Tabs, and what is typed in them

    def open(self, id: str) -> None:
        state = self.state
        if not state.can_show(id):
            return
        if state.active == NEW and id != NEW and NEW in state.tabs and not self.composer.text:
            state.tabs.remove(NEW)
        if id not in state.tabs:
            state.tabs.append(id)
        state.active, self.sidebar.is_called, self.sidebar.search.value = id, None, ""
        self.composer.turn_to(id)
        self.clear_selection()
        self.set_focus(self.composer)
        self.toasts.withdraw(id)
        self.show_active()
        self.sidebar.list.point_at(id)
        if id == NEW and not state.is_stale:  # A request would start a supervisor that was stopped.
            self.composer.completer.list_presets()
        self.note_tabs()

    def hide(self, id: str) -> None:
        tabs = self.state.tabs
        if id in tabs:
            place = tabs.index(id)
            tabs.remove(id)
            if id == self.state.active:
                self.open(tabs[min(place, len(tabs) - 1)] if tabs else NEW)
            self.note_tabs()

    def note_tabs(self) -> None:
        self.state.saved.set("tabs", self.state.tabs.copy())
        self.state.saved.set("active", self.state.active)
        self.view.keep_only(self.state.tabs)
        self.group_view.keep_only(self.state.tabs)
        self._draw_tabs()
        self.draw_soon()

    def carry_draft_to(self, id: str) -> None:
        """Opens a tab, and moves what is in the input there."""
        typed = self.composer.text
        self.composer.set_text("")
        self.open(id)
        self.composer.insert(typed)

    def show_active(self) -> None:
        self.view.display = not self.state.group
        self.view.show()
        self.group_view.show()
        self.state.soon(self._look_up_branch, LATER)
        if (task := self.state.task) and not task.seen:
            self.state.begin(self.state.call(queries.mark_seen, task))

    def _look_up_branch(self) -> None:
        async def look_up(directory: str) -> None:
            self._branches[directory] = await self.state.in_thread(branch_of, directory)
            self._draw_footer()

        self.state.begin(look_up(self.state.directory))

    # Drawing

    def draw_soon(self) -> None:
        self._change.set()
        delay = _SETTLE_PER_TASK * len(self.state.tasks) + _SETTLE_PER_ROW * len(self.sidebar.tasks)
        self.state.soon(self.draw, _SETTLE + delay)

    def draw(self) -> None:
        """Draws all that shows the table."""
        sidebar = self.sidebar
        sidebar.draw()
        self._elsewhere = elsewhere(filter(sidebar.is_listed, sidebar.tasks), self.state.active)
        self._draw_tabs()
        self._draw_footer()
        self.view.draw_heading()
        self.view.draw_welcome()
        self.group_view.take_table()
        if any(map(spins, sidebar.tasks)):
            self._spinner.resume()
        else:
            self._spinner.pause()
        for screen in self.app.screen_stack:
            if isinstance(screen, TaskTable):
                screen.take_table()

    def draw_around_view(self) -> None:
        """Hides the sidebar where the tab needs its columns, unless the user has called for it."""
        state, view, is_shown = self.state, self.view, self.sidebar.is_called
        if is_shown is None:
            is_crowded = (
                view.request.has_screen
                or view.diff
                or (view.is_narrow and (state.task or state.group or state.starting))
            )
            is_shown = state.saved.get("sidebar", True) and not is_crowded
        self.sidebar.display = is_shown
        self.set_class(view.request.has_screen, "requesting")
        self.composer.placeholder = view.placeholder
        self._draw_footer()

    def _draw_tabs(self) -> None:
        state = self.state
        if state.is_loaded:
            ending = BLANK if self.sidebar.display else self._elsewhere
            width = self.tab_bar.size.width - ending.cell_length
            tabs = [state.tasks.get(id, id) for id in state.tabs]
            bar = tab_bar(tabs, state.active, state.frame, width, self.sidebar.list.labels)
            self.tab_bar.show([bar.adjust_cell_length(max(width, 0), PLAIN) + ending])

    def _draw_footer(self) -> None:
        state, task, conversation = self.state, self.state.task, self.view.conversation
        branch = self._branches.get(state.directory, "")
        facts = facts_of(task, conversation.state if conversation else None, state.directory, branch)
        if state.is_stale:
            facts = {
                "warning": ("The supervisor was stopped, so states are old. Any command starts it.", WARN)
            }
        holds = {
            When.UNFOLDED: conversation and conversation.has_unfolded,
            When.AGENT: task and task.agent and task.live,
            When.WORKTREE: task and task.worktree_path,
            When.GROUP: state.group,
            When.LOG: not state.group,
        }
        situations = [When.DIFF] if self.view.diff else [when for when in holds if holds[when]]
        shown = facts, situations, self.footer.size.width
        if shown != self._in_footer:  # Each frame of streaming text comes here.
            self._in_footer = shown
            self.footer.show(draw_footer(state.actions.values(), *shown))

    def _spin(self) -> None:
        self.state.frame += 1
        self.sidebar.list.spin()
        self._draw_tabs()

    def _wake_at_midnight(self) -> None:
        self.draw_soon()
        midnight = datetime.combine(date.today() + timedelta(1), time())
        self.set_timer(midnight.timestamp() - datetime.now().timestamp() + 1, self._wake_at_midnight)
