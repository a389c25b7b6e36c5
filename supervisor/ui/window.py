"""Defines the window, which opens and closes tabs and passes news of the table to its parts."""

import os
from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.timer import Timer

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Status
from sup.protocol.replies import Event
from sup.protocol.task import Task
from sup.supervisor.ui import keys, panels
from sup.supervisor.ui.command_list import help_page
from sup.supervisor.ui.commands import Commands
from sup.supervisor.ui.completer import Completer
from sup.supervisor.ui.composer import Composer
from sup.supervisor.ui.dialogs import TaskTable
from sup.supervisor.ui.following import ENDED_TASKS, News, TableFollower
from sup.supervisor.ui.marks import spins
from sup.supervisor.ui.model import NEW, Model
from sup.supervisor.ui.operations import Notices, Operations
from sup.supervisor.ui.saved_state import SavedState
from sup.supervisor.ui.sidebar import Sidebar
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.theme import BAD
from sup.supervisor.ui.toasts import Toasts, is_stale
from sup.supervisor.ui.widgets import Lines
from sup.supervisor.ui.workspace import branch_of

_SPIN = 0.15
_SETTLE = 0.03
# A large table is drawn less often, so that drawing takes a bounded share of the time.
_SETTLE_PER_TASK = 0.0001
_LATER = 0.3
_SPLIT = 60


class Window(Screen[None]):
    """Lays out the sidebar, the tabs and the input, and keeps them up with the model."""

    AUTO_FOCUS = "#input"
    BINDINGS = [*keys.BINDINGS]

    def __init__(self, home: str, first: str | None) -> None:
        super().__init__()
        self.model = Model()
        self._is_supervisor_stopped = False
        self._first = first
        here = os.getcwd()
        self._branches: dict[str, str] = {}
        self._due: set[Callable[[], None]] = set()
        self._spinner: Timer | None = None
        self.saved = SavedState(home, lambda: self.soon(self._save, _LATER))
        self.operations = Operations(home, self.report)
        self.sidebar = Sidebar(self.model, self.saved, self.operations, self.soon, here)
        self.search, self.list = self.sidebar.search, self.sidebar.list
        self.tab_bar, self.footer = Lines("tabs", self._draw_tabs), Lines("footer", self._draw_footer)
        self.view = TaskView(self.operations.client, here, self.set_split)
        self.view.on_draw = self._draw_footer
        self.toasts = Toasts()
        self.commands = Commands(
            self, self.model, self.operations, self.view, self.toasts, self.sidebar.is_listed
        )
        completer = Completer(self.view, self.operations, lambda: self.composer.offer())
        self.composer: Composer = Composer(self.saved, completer.suggest, self.commands.submit)

    def compose(self) -> ComposeResult:
        with Horizontal(id="body"):
            yield self.sidebar
            yield Vertical(self.tab_bar, self.view, self.composer.menu, self.composer, id="tab")
        yield self.footer
        yield self.toasts

    def on_mount(self) -> None:
        self.sidebar.display = self.saved.get("sidebar", True)
        self.view.set_split(self.saved.get("split", _SPLIT))
        self._spinner = self.set_interval(_SPIN, self._spin, pause=True)
        self._wake_at_midnight()
        self.model.tabs = [str(id) for id in self.saved.get("tabs", self.model.tabs)]
        self._notices = Notices(lambda error: self.call_later(self.report, error))
        self._follower = TableFollower(
            self.operations.client.home,
            [id for id in (*self.model.tabs, self._first) if id and id != NEW],
            lambda tasks: self.call_later(self._take_table, tasks),
            lambda news: self.call_later(self._take_news, news),
            lambda error: self.call_later(self._take_error, error),
        )

    async def on_unmount(self) -> None:
        self._follower.stop()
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

    # News of the table

    def _take_table(self, tasks: list[Task]) -> None:
        self.model.tasks.clear()
        self.model.tasks.update((task.id, task) for task in tasks)
        self.model.tabs = [id for id in self.model.tabs if id in self.model.tasks or id == NEW]
        if self.model.is_loaded:
            wanted, typed = self.model.active, ""
        else:
            wanted, typed = self._first or self.saved.get("active", NEW), self.composer.text
        self.model.is_loaded = True
        self._draw_table()
        self.action_open(wanted if wanted in self.model.tasks else next(iter(self.model.tabs), NEW))
        self.composer.insert(typed)
        if len(tasks) < ENDED_TASKS:  # This is the whole table, so a task that it lacks is gone.
            self.saved.forget(lambda tab: tab != NEW and tab not in self.model.tasks)

    def _take_news(self, news: News | None) -> None:
        self._is_supervisor_stopped = news is None
        for id, event, task in news or []:
            if task is None:
                self._take_removal(id)
            else:
                self.model.tasks[task.id] = task
                self.toasts.review(task)
                self._announce(id, event)
        if any(task and self.model.active in (task.id, task.parent) for _, _, task in news or []):
            self._show_active()
        self._draw_footer()
        self.soon(self._draw_table, _SETTLE + _SETTLE_PER_TASK * len(self.model.tasks))

    def _announce(self, id: str, event: Event) -> None:
        task = self.model.tasks.get(id)
        if not (event.get("notification") and task) or task.id == self.model.active:
            return
        # The event may be about the very task that this tab is waiting for.
        if self.commands.starting and self.model.active == NEW:
            self.commands.starting.add_done_callback(lambda _: self._announce(id, event))
        elif not is_stale(event.get("request"), task):
            self.toasts.announce(task, event)
            self.app.bell()

    def _take_removal(self, id: str) -> None:
        if removed := self.model.tasks.pop(id, None):
            for child in self.model.tasks.values():
                if child.parent == id:
                    child.parent = removed.parent
        if id == self.model.active and (
            typed := self.composer.text
        ):  # The rest of what is being typed must not reach the next tab's task.
            self.action_open(NEW)
            self.composer.insert(typed)
            self.toasts.say(f"{id} was deleted. What you were typing to it is in this new tab.")
        self.hide(id)
        self.toasts.withdraw(id)
        self.saved.forget(lambda tab: tab == id)

    def _take_error(self, error: SupError) -> None:
        if error.code == Code.NOT_FOUND:
            self.app.exit(error)
        else:
            self.report(error)

    # Drawing

    def _draw_table(self) -> None:
        self.sidebar.draw()
        self._draw_tabs()
        if self._spinner and any(map(spins, self.model.tasks.values())):
            self._spinner.resume()
        elif self._spinner:
            self._spinner.pause()
        for screen in self.app.screen_stack:
            if isinstance(screen, TaskTable):
                screen.draw()

    def _draw_tabs(self) -> None:
        if self.model.is_loaded:
            tabs = [self.model.tasks.get(id) for id in self.model.tabs]
            self.tab_bar.show(
                [panels.tab_bar(tabs, self.model.active, self.list.frame, self.tab_bar.size.width)]
            )

    def _draw_footer(self) -> None:
        mode = self.view.conversation.state.mode if self.view.conversation else None
        branch = self._branches.get(self.view.directory, "")
        self.footer.show(
            panels.footer(
                self.view.record,
                self.view.directory,
                branch,
                mode,
                self._is_supervisor_stopped,
                self.footer.size.width,
            )
        )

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
        self.view.is_starting = self.commands.starting is not None
        self.view.show(
            task,
            [
                child
                for child in self.model.tasks.values()
                if child.parent == self.model.active and child.agent
            ],
        )
        self.composer.placeholder = panels.placeholder(task)
        self.soon(self._look_up_branch, _LATER)
        if task and not task.seen:
            self.operations.begin_call(self.operations.client.mark_seen, task)

    # Tabs

    def action_open(self, id: str) -> None:
        if id != NEW and id not in self.model.tasks:
            return
        if self.model.active == NEW and id != NEW and NEW in self.model.tabs and not self.composer.text:
            self.model.tabs.remove(NEW)
        if id not in self.model.tabs:
            self.model.tabs.append(id)
            self.soon(self._draw_table)
        self.model.active = self.list.active = id
        self.clear_selection()
        self.search.value = ""
        self.composer.turn_to(id)
        self.set_focus(self.composer)
        self.toasts.withdraw(id)
        self._show_active()
        self.list.point_at(id)
        self._tabs_changed()

    def _tabs_changed(self) -> None:
        self._follower.wanted = [id for id in self.model.tabs if id != NEW]
        self.saved.set("tabs", self.model.tabs.copy())
        self.saved.set("active", self.model.active)
        self._draw_tabs()

    def open_blank_tab(self) -> str:
        """Turns to the tab without a task, empties its input, and returns the draft that it had."""
        draft = self.saved.get(f"draft {NEW}", "")
        self.action_open(NEW)
        self.composer.set_text("")
        return draft

    def adopt(self, task: Task, is_latest: bool, line: str | None) -> None:
        """Gives a task a tab. The task asked for last takes over the new tab, with what was typed meanwhile."""
        self.model.tasks.setdefault(task.id, task)
        if line:
            self.saved.note_origin(task.id, line)
        if task.id not in self.model.tabs:
            self.model.tabs.append(task.id)
        if is_latest and self.model.active == NEW:
            typed = self.composer.text
            self.composer.set_text("")
            self.action_open(task.id)
            self.composer.insert(typed)
        self.soon(self._draw_table)
        self._tabs_changed()

    def leave_new_tab(self, before: str) -> None:
        if self.model.active == NEW:
            self.action_open(NEW if self.composer.text else before)

    def hide(self, id: str) -> None:
        if id in self.model.tabs:
            place = self.model.tabs.index(id)
            self.model.tabs.remove(id)
            if id == self.model.active:
                self.action_open(
                    self.model.tabs[min(place, len(self.model.tabs) - 1)] if self.model.tabs else NEW
                )
            self.view.forget(id)
            self.soon(self._draw_table)
            self._tabs_changed()

    def give_back(self, tab: str, text: str) -> None:
        """Returns what could not be sent to its tab's draft, unless there is a new one. The history has it too."""
        if tab == self.model.active and not self.composer.text:
            self.composer.set_text(text)
        elif tab != self.model.active and not self.saved.get(f"draft {tab}", ""):
            self.saved.set(f"draft {tab}", text or None)

    def set_split(self, percent: int) -> None:
        percent = min(max(percent, 20), 85)
        self.saved.set("split", percent)
        self.view.set_split(percent)

    def _step(self, ids: list[str], steps: int) -> None:
        place = ids.index(self.model.active) + steps if self.model.active in ids else min(steps, 0)
        if ids:
            self.action_open(ids[place % len(ids)])

    # Keys and clicks

    def action_hide(self) -> None:
        self.hide(self.model.active)

    def action_tab(self, number: int) -> None:
        if number <= len(self.model.tabs):
            self.action_open(self.model.tabs[number - 1])

    def action_step_tab(self, steps: int) -> None:
        self._step(self.model.tabs, steps)

    def action_step_running(self, steps: int) -> None:
        listed = [row.task for row in self.list.rows if row and row.task and not row.folded]
        self._step([task.id for task in listed if task.live and task.status != Status.QUEUED], steps)

    def action_needs_input(self) -> None:
        needing_input = [task.id for task in self.model.tasks.values() if task.request]
        noticed = [toast.about for toast in self.toasts.toasts if toast.about]
        self._step(needing_input if set(needing_input) - {self.model.active} else noticed[-1:], 1)

    def action_escape(self) -> None:
        task = self.view.record
        if self.focused in (self.search, self.list):
            self.search.value = ""
            self.set_focus(self.composer)
        elif task and task.agent and task.activity:
            self.operations.begin(self.operations.interrupt(task))

    def action_answer(self, choice: str, clicked: str | None = None) -> None:
        task, permission_request = self.view.record, self.view.permission_request
        if task and permission_request and clicked in (None, permission_request.id):
            self.operations.begin(self.operations.answer(task, permission_request.id, choice))

    def action_toggle_edits(self) -> None:
        if (task := self.view.record) and task.agent:
            rule = "edits" if task.permissions == "ask" else "ask"
            self.operations.begin_call(self.operations.client.set_permissions, task, rule)

    def action_delete(self, id: str) -> None:
        if task := self.model.tasks.get(id):  # A row outlasts its task by a moment.
            self.commands.delete(task)

    def action_unfold(self, id: str) -> None:
        self.sidebar.unfolded.add(id)
        self._draw_table()

    def action_toggle_scope(self) -> None:
        self.saved.set("all projects", not self.sidebar.lists_all)
        self._draw_table()

    def action_toggle_sidebar(self) -> None:
        self.sidebar.display = not self.sidebar.display
        self.saved.set("sidebar", self.sidebar.display)
        self.set_focus(self.composer)

    def action_unfold_calls(self) -> None:
        if self.view.conversation:
            self.view.conversation.unfold_calls()
            self.view.draw()

    def action_move_split(self, percent: int) -> None:
        self.set_split(self.saved.get("split", _SPLIT) + percent)

    def action_page(self, count: int) -> None:
        is_cut = self.view.permission_request and self.view.permission.border_subtitle
        (self.view.question if is_cut else self.view.main).action_pages(count)

    def action_follow(self) -> None:
        self.view.main.document.top = self.view.tools.document.top = None
        self.view.pull()

    def action_copy(self) -> None:
        if text := self.get_selected_text() or self.composer.selected_text:
            self.app.copy_to_clipboard(text)
            self.clear_selection()
            self.toasts.say("Copied.")
        elif self.composer.text:
            self.composer.clear()
            self.composer.close_menu()
        else:
            self.toasts.say("ctrl+q quits, and stops nothing. /stop stops this task.")

    def action_take(self, index: int) -> None:
        self.composer.take(index)

    def action_help(self) -> None:
        self.app.push_screen(help_page())

    def action_search(self) -> None:
        self.sidebar.display = True
        self.set_focus(self.search)
        self.list.point_at(None)

    async def take_key(self, event: events.Key) -> None:
        if self.focused is None or (event.is_printable and self.focused is not self.search):
            self.set_focus(self.composer)
        if self.focused is self.composer:
            await self.composer.take_key(event)
        elif self.focused is self.search and event.key in keys.ACTIONS:
            await self.run_action(keys.ACTIONS[event.key])
        elif not (self.focused is self.search and await self.sidebar.take_key(event)):
            await keys.run_binding(self, event.key)
