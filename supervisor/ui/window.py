"""Defines the window, which acts on keys and clicks."""

from collections.abc import Callable

from textual import events

from sup.protocol.errors import SupError
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.supervisor.client import control
from sup.supervisor.ui import keys
from sup.supervisor.ui.command_list import help_page
from sup.supervisor.ui.crowds import fold_of
from sup.supervisor.ui.frame import Frame
from sup.supervisor.ui.steering import Work


class Window(Frame):
    """Has an action for each key, and for all that can be clicked."""

    BINDINGS = [*keys.BINDINGS]

    def action_open(self, id: str) -> None:
        self.tabs.open(id)

    def action_hide(self) -> None:
        self.tabs.hide(self.model.active)

    def action_tab(self, number: int) -> None:
        if number <= len(self.model.tabs):
            self.action_open(self.model.tabs[number - 1])

    def action_step_tab(self, steps: int) -> None:
        self.tabs.step(self.model.tabs, steps)

    def action_step_running(self, steps: int) -> None:
        if self.view.diff:
            self.view.step_file(steps)
            return
        listed = [row.task for row in self.list.rows if row and row.task and not row.folded]
        self.tabs.step([task.id for task in listed if task.live and task.status != Status.QUEUED], steps)

    def action_needs_input(self) -> None:
        needing_input = [task.id for task in self.model.tasks.values() if task.request]
        noticed = [toast.about for toast in self.toasts.toasts if toast.about]
        self.tabs.step(needing_input if set(needing_input) - {self.model.active} else noticed[-1:], 1)

    def action_escape(self) -> None:
        task = self.view.record
        if self.focused in (self.search, self.list):
            self.search.value, self.sidebar.is_called = "", None
            self.set_focus(self.composer)
            self._draw_around_view()
        elif task and self.view.diff:
            self.view.close_diff(task.id)
        elif task and task.agent and task.activity:
            self.operations.begin(self.steering.interrupt(task))

    def _answer(self, clicked: str | None, act: Callable[[Task], Work | None]) -> None:
        """Answers what is on screen, unless a click was meant for the request before it."""
        task, asked = self.view.record, self.view.asked
        try:
            if task and asked and clicked in (None, asked.id) and (work := act(task)):
                self.operations.begin(work)
        except SupError as error:
            self.report(error)

    def action_allow(self, scope: str = "", clicked: str | None = None) -> None:
        self._answer(clicked, lambda task: self.steering.allow(task, scope))

    def action_deny(self, option: str = "", clicked: str | None = None) -> None:
        self._answer(clicked, lambda task: self.steering.deny(task, option))

    def action_fill_in(self, entry: str | int, clicked: str) -> None:
        if form := self.view.form:
            self._answer(clicked, lambda task: self.steering.fill_in(task, form, entry))

    def action_go_back(self) -> None:
        self.steering.go_back()

    def action_rules(self) -> None:
        self.commands.show_rules()

    def action_offer(self, key: str) -> None:
        self.composer.begin(f"/{key} ")

    def action_toggle_edits(self) -> None:
        if not (task := self.view.record):
            self.welcome.pick_next()
            self._draw_welcome()
        elif task.agent:
            rule = "edits" if task.permissions == "ask" else "ask"
            self.operations.begin_call(control.set_permissions, self.operations.connection, task, rule)

    def action_pick_agent(self, index: int) -> None:
        self.welcome.pick(index)
        self._draw_welcome()

    def action_delete(self, id: str) -> None:
        if task := self.model.tasks.get(id):  # A row outlasts its task by a moment.
            self.commands.delete(task)

    def action_unfold(self, id: str) -> None:
        self.sidebar.unfolded[id] += 1
        self._draw_table()

    def action_unfold_group(self, id: str) -> None:
        if (task := self.model.tasks.get(id)) and task.group:
            self.action_unfold(fold_of(task.group))

    def action_show_file(self, index: int) -> None:
        self.view.show_file(index)

    def action_toggle_scope(self) -> None:
        self.saved.set("all projects", not self.sidebar.lists_all)
        self._draw_table()

    def action_toggle_sidebar(self) -> None:
        self.sidebar.is_called = not self.sidebar.display
        if not self.view.is_narrow:
            self.saved.set("sidebar", self.sidebar.is_called)
        self._draw_around_view()
        self.set_focus(self.list if self.view.is_narrow and self.sidebar.display else self.composer)

    def action_unfold_calls(self) -> None:
        if self.view.request.is_too_long:
            self.view.request.toggle()
        elif self.view.conversation:
            self.view.conversation.unfold_calls()
        self.view.draw()

    def action_unfold_todo(self) -> None:
        self.view.is_todo_unfolded = not self.view.is_todo_unfolded
        self.view.draw()

    def action_move_split(self, percent: int) -> None:
        self.set_split(self.split + percent)

    def action_page(self, count: int) -> None:
        (self.view.request.subject if self.view.request.is_too_long else self.view.main).action_pages(count)

    def action_follow(self) -> None:
        self.view.follow_end()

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
        self.sidebar.is_called = True
        self._draw_around_view()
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
