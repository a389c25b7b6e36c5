"""Moves about the window, and changes what it shows."""

import re

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Status
from sup.supervisor.ui.actions.agents import interrupt
from sup.supervisor.ui.state import Work
from sup.supervisor.ui.view.table import TaskTable
from sup.supervisor.ui.window import Window


def _step(window: Window, ids: list[str], steps: int) -> None:
    """Opens the task that is so many places from the one in view."""
    active = window.state.active
    place = ids.index(active) + steps if active in ids else min(steps, 0)
    if ids:
        window.open(ids[place % len(ids)])


def go_to_tab(window: Window, number: int) -> None:
    if number <= len(window.state.tabs):
        window.open(window.state.tabs[number - 1])


def hide_tab(window: Window) -> None:
    window.hide(window.state.active)


def step_tab(window: Window, steps: int) -> None:
    _step(window, window.state.tabs, steps)


def step_running(window: Window, steps: int) -> None:
    if window.view.diff:
        window.view.step_file(steps)
    else:
        listed = [row.task for row in window.sidebar.list.rows if row and row.task and not row.folded]
        _step(window, [task.id for task in listed if task.live and task.status != Status.QUEUED], steps)


def follow_end(window: Window) -> None:
    (window.group_view if window.state.group else window.view).follow_end()


def go_to_request(window: Window) -> None:
    needing_input = [task.id for task in window.state.tasks.values() if task.request]
    noticed = [toast.about for toast in window.toasts.toasts if toast.about]
    _step(window, needing_input if set(needing_input) - {window.state.active} else noticed[-1:], 1)


def escape(window: Window) -> Work:
    task, sidebar = window.state.task, window.sidebar
    if window.focused in (sidebar.search, sidebar.list):
        sidebar.search.value, sidebar.is_called = "", None
        window.set_focus(window.composer)
        window.draw_around_view()
    elif task and window.view.diff:
        window.view.close_diff(task.id)
    elif task and task.agent and task.activity:
        return interrupt(window, task)
    return None


def search(window: Window) -> None:
    window.sidebar.is_called = True
    window.draw_around_view()
    window.set_focus(window.sidebar.search)
    window.sidebar.list.point_at(None)


def toggle_scope(window: Window) -> None:
    window.state.saved.set("all projects", not window.sidebar.lists_all)
    window.draw()


def toggle_sidebar(window: Window) -> None:
    sidebar, is_narrow = window.sidebar, window.view.is_narrow
    sidebar.is_called = not sidebar.display
    if not is_narrow:
        window.state.saved.set("sidebar", sidebar.is_called)
    window.draw_around_view()
    window.set_focus(sidebar.list if is_narrow and sidebar.display else window.composer)


def unfold_calls(window: Window) -> None:
    if window.view.request.is_too_long or window.view.request.has_more_buttons:
        window.view.request.toggle()
    elif window.view.conversation:
        window.view.conversation.unfold_calls()
    window.view.draw()


def split(window: Window, percent: str) -> None:
    if not re.fullmatch(r"[0-9]{1,3}", percent):
        raise SupError(Code.INVALID, "usage: /split PERCENT, such as /split 60")
    window.view.set_split(int(percent))


def copy(window: Window) -> None:
    if text := window.get_selected_text() or window.composer.selected_text:
        window.app.copy_to_clipboard(text)
        window.clear_selection()
        window.toasts.say("Copied.")
    elif window.composer.text:
        window.composer.clear()
        window.composer.close_menu()
    else:
        window.toasts.say("ctrl+q quits, and stops nothing. /stop stops this task.")


def show_table(window: Window) -> None:
    window.app.push_screen(TaskTable(window.state, window.action_do))


def quit(window: Window) -> None:
    window.app.exit()
