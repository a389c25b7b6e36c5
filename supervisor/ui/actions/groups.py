"""Opens a group's tab, moves among its tasks, and acts on the chosen one."""

from collections.abc import Callable

from sup.protocol.errors import Code, SupError
from sup.protocol.task import DEFAULT_GROUP, Task
from sup.protocol.text import suggestion
from sup.supervisor.client import control
from sup.supervisor.display.wording import fitted_title
from sup.supervisor.ui.state import Work, group_tab
from sup.supervisor.ui.window import Window


def open_group(window: Window, name: str) -> None:
    """Opens the tab of a group, by default that of the task in view."""
    state = window.state
    if not (name or state.task):
        raise SupError(Code.INVALID, "usage: /group NAME")
    name = name or window.viewed().group or DEFAULT_GROUP
    if name not in state.groups and not any(task.group == name for task in state.tasks.values()):
        raise SupError(
            Code.NOT_FOUND, f"there is no group {name}; {suggestion(name, state.groups)}see `sup group`"
        )
    window.open(group_tab(name))


def on_chosen(act: Callable[[Window, Task], Work]) -> Callable[[Window], Work]:
    """Hands an action the chosen task of the group in view."""

    def run(window: Window) -> Work:
        members = window.group_view.members
        return act(window, members.chosen) if members and members.chosen else None

    return run


def open_member(window: Window, task: Task) -> None:
    window.state.tasks.setdefault(task.id, task)
    window.open(task.id)


def kill(window: Window, task: Task) -> None:
    if task.live or task.leftovers:
        question = f"Kill {task.id} ({fitted_title(task, 40)})?"
        window.confirm(question, "kill", lambda: window.state.call(control.kill, task))
    else:
        window.toasts.say(f"{task.id} has ended already")


def choose(window: Window, id: str) -> None:
    if members := window.group_view.members:
        members.choose(id)
        window.set_focus(window.composer)  # The keys for the rows work only there.
        window.group_view.draw()


def step_failure(window: Window, direction: int) -> None:
    if (members := window.group_view.members) and not members.move_to_failure(direction):
        window.toasts.say(f"No task of {members.group} has failed.")
    window.group_view.draw()
