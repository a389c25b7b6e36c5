"""Shows a worktree's changes, merges them, and says what became of the worktree."""

import asyncio
import os
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.errors import SupError, raise_first
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.protocol.text import one_line, shortened
from sup.supervisor.client import worktrees
from sup.supervisor.client.removal import remove_many
from sup.supervisor.ui.agent_line import MergeOptions
from sup.supervisor.ui.dialogs import Confirm
from sup.supervisor.ui.diff_page import DiffPage
from sup.supervisor.ui.model import Model
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.starter import Starter
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.toasts import Toasts
from sup.supervisor.ui.workspace import abbreviated

_LISTED_FILES = 8


class _Merge(NamedTuple):
    """Holds a merge that this window has started: whose work it merges, and whether it has yet to ask."""

    target: Task
    may_ask: bool


def _short(path: str) -> str:
    relative = os.path.relpath(path)
    return abbreviated(path) if relative.startswith("..") else relative


class Reviewing:
    """Carries out `/diff`, `/merge` and the end of `/delete`."""

    def __init__(
        self,
        model: Model,
        view: TaskView,
        operations: Operations,
        starter: Starter,
        toasts: Toasts,
        is_typing: Callable[[], bool],
    ) -> None:
        self._is_typing = is_typing
        self._model, self._view, self._starter, self._toasts = model, view, starter, toasts
        self._operations, self._connection, self._call = operations, operations.connection, operations.call
        self._merges: dict[str, _Merge] = {}

    def _target(self, task: Task) -> Task:
        """Gives the task whose worktree is meant, which in a merge's tab is the one that it merges."""
        return self._merges[task.id].target if task.id in self._merges else task

    async def show_diff(self, task: Task, only_if_open: bool = False) -> None:
        target = self._target(task)
        page = await self._call(lambda: DiffPage(worktrees.diff(self._connection, target)))
        if earlier := self._view.diffs.get(task.id):
            page.keep_place_of(earlier)
        if earlier or (not only_if_open and task.id in self._model.tabs):
            self._view.diffs[task.id] = page
            self._view.draw()

    def take_work(self, worktree: str) -> None:
        """Brings the open diffs of a worktree up to date, after a turn or a command there has ended."""

        async def update(task: Task) -> None:
            try:
                await self.show_diff(task, only_if_open=True)
            except SupError:
                self._view.close_diff(task.id)  # A merge has removed the worktree.

        for task in filter(None, map(self._model.tasks.get, self._view.diffs)):
            if self._target(task).worktree_path == worktree:
                self._operations.begin(update(task))

    def merge(self, task: Task, options: MergeOptions) -> asyncio.Future[None]:
        target = self._target(task)
        starting = self._starter.in_new_tab(lambda: worktrees.merge(self._connection, target, **options))

        async def note() -> None:
            started = await starting
            self._view.close_diff(task.id)
            self._merges[started.id] = _Merge(target, may_ask=not options.get("keep"))
            self.review()

        return asyncio.ensure_future(note())

    def review(self) -> None:
        """Asks about ignored files once the merge in view has completed, and so never over another tab."""
        task = self._model.tasks.get(self._model.active)
        if (
            task
            and task.status == Status.COMPLETED
            and (merge := self._merges.get(task.id))
            and merge.may_ask
        ):
            self._merges[task.id] = merge._replace(may_ask=False)
            self._operations.begin(self._offer_to_discard(task, merge.target))

    async def _offer_to_discard(self, merge: Task, target: Task) -> None:
        try:
            files = await self._call(worktrees.files_that_keep_worktree, self._connection, target)
        except SupError:
            return  # The merge has succeeded, and has said why it kept the worktree.
        if not files:
            return
        if self._model.active != merge.id or self._is_typing():
            # A `y` of what is being typed must not be taken for the answer.
            self._toasts.note(
                f"Ignored files keep the worktree of {target.id}; /merge --discard deletes them."
            )
            return
        listed = [f"  {shortened(one_line(name), 44)}" for name in files[:_LISTED_FILES]]
        listed += [f"  and {len(files) - _LISTED_FILES} more"] if len(files) > _LISTED_FILES else []
        question = "\n".join(
            ["The work is merged. These ignored files would go with its worktree:", *listed, "Delete them?"]
        )
        self._view.app.push_screen(
            Confirm(question, "delete"),
            lambda agreed: self._operations.begin(self._discard(target)) if agreed else None,
        )

    async def _discard(self, target: Task) -> None:
        reason, path = (
            await self._call(worktrees.discard_ignored_files, self._connection, target),
            _short(target.worktree_path or ""),
        )
        self._view.changes.count_again()
        self._toasts.note(
            f"Kept the worktree {path}: {reason}." if reason else f"Removed the worktree {path}."
        )

    async def delete(self, task: Task) -> None:
        removal = await self._call(remove_many, self._connection, [task], force=True)
        for path, kept in removal.worktrees.items():
            if kept:
                remedy = f"`sup rm --discard {task.id}` deletes it with all that it holds."
                self._toasts.note(f"Kept the worktree {_short(path)}: {kept.reason}. {remedy}")
            else:
                self._toasts.say(f"Removed the worktree {_short(path)}.")
        raise_first(removal.errors)
