"""Shows a worktree's changes, merges or pushes them, and says what became of the worktree."""

from collections.abc import Awaitable, Callable
from functools import partial

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Status, Task
from sup.protocol.text import one_line, shortened
from sup.supervisor.client import worktrees
from sup.supervisor.client.connection import Connection
from sup.supervisor.ui.actions.tasks import in_new_tab
from sup.supervisor.ui.drawing.widgets import keep_running
from sup.supervisor.ui.input.words import words_of
from sup.supervisor.ui.state import Work
from sup.supervisor.ui.view.diff import DiffPage
from sup.supervisor.ui.window import Window
from sup.supervisor.ui.workspace import short_path

_LISTED_FILES = 8


def _owner(window: Window, task: Task) -> Task:
    """Gives the task whose worktree is meant, which in the tab of a merge or a push is the one that it acts on."""
    return window.state.merged.get(task.id, task)


async def show_diff(window: Window, task: Task, only_if_open: bool = False) -> None:
    view, owner = window.view, _owner(window, task)
    page = await window.state.call(lambda connection: DiffPage(worktrees.diff(connection, owner)))
    if earlier := view.diffs.get(task.id):
        page.keep_place_of(earlier)
    if earlier or (not only_if_open and task.id in window.state.tabs):
        view.diffs[task.id] = page
        view.draw()


def cite(window: Window, place: str) -> None:
    """Puts a line's `path:line` in the input. The click that ends a selection with the mouse is for that alone."""
    if not window.get_selected_text():
        window.composer.add_word(place)
        window.set_focus(window.composer)


def update_diffs(window: Window, worktree: str) -> None:
    """Brings the open diffs of a worktree up to date, after a turn or a command there has ended."""

    async def update(task: Task) -> None:
        try:
            await show_diff(window, task, only_if_open=True)
        except SupError:
            window.view.close_diff(task.id)  # A merge has removed the worktree.

    for task in filter(None, map(window.state.tasks.get, window.view.diffs)):
        if _owner(window, task).worktree_path == worktree:
            window.state.begin(update(task))


def merge(window: Window, task: Task, line: str) -> Work:
    owner, options = _owner(window, task), window.state.parser.parse_merge(words_of(line))
    return _deliver(window, task, partial(worktrees.merge, id=owner, **options), not options.get("keep"))


def push(window: Window, task: Task, message: str) -> Work:
    if message.startswith("-"):
        raise SupError(Code.INVALID, "/push takes no options; what follows it is the commit's message")
    start = partial(worktrees.push, id=_owner(window, task), message=message or None)
    return _deliver(window, task, start, cleans_up=False)


def _deliver(window: Window, task: Task, start: Callable[[Connection], Task], cleans_up: bool) -> Work:
    owner = _owner(window, task)

    async def see_through(starting: Awaitable[Task]) -> None:
        started = await starting
        window.view.close_diff(task.id)
        window.state.merged[started.id] = owner
        if cleans_up:
            keep_running(window, partial(_offer_to_discard, window, started.id, owner))

    async def with_files(files: list[str]) -> None:
        if files:
            await window.state.call(worktrees.confirm_files, owner, files)
        await see_through(in_new_tab(window, start))

    async def ask_first() -> None:
        if files := await window.state.call(worktrees.files_to_confirm, owner):
            heading = f"{owner.id} has failed, and has left these new files:"
            window.confirm(
                _question(heading, files, "Commit them with its work?"), "commit", partial(with_files, files)
            )
        else:
            await with_files([])

    return ask_first() if owner.status == Status.FAILED else see_through(in_new_tab(window, start))


def _question(heading: str, files: list[str], question: str) -> str:
    listed = [f"  {shortened(one_line(name), 44)}" for name in files[:_LISTED_FILES]]
    listed += [f"  and {len(files) - _LISTED_FILES} more"] if len(files) > _LISTED_FILES else []
    return "\n".join([heading, *listed, question])


async def _offer_to_discard(window: Window, id: str, owner: Task) -> None:
    """Asks about ignored files once the merge has completed and is in view, and so never over another tab."""
    state = window.state
    await window.until(lambda: (task := state.task) and task.id == id and task.status == Status.COMPLETED)
    try:
        files = await state.call(worktrees.files_that_keep_worktree, owner)
    except SupError:
        return  # The merge has succeeded, and has said why it kept the worktree.
    if not files:
        return
    if state.active != id or window.composer.text:
        # A `y` of what is being typed must not be taken for the answer.
        window.toasts.note(f"Ignored files keep the worktree of {owner.id}; /merge --discard deletes them.")
        return
    heading = "The work is merged. These ignored files would go with its worktree:"
    window.confirm(_question(heading, files, "Delete them?"), "delete", partial(_discard, window, owner))


async def _discard(window: Window, owner: Task) -> None:
    reason = await window.state.call(worktrees.discard_ignored_files, owner)
    path = short_path(owner.worktree_path or "")
    window.state.changes.count_again()
    window.toasts.note(f"Kept the worktree {path}: {reason}." if reason else f"Removed the worktree {path}.")
