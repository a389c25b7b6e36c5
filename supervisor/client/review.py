"""Holds the part of `Client` that shows the work in a task's worktree."""

import os
from typing import TYPE_CHECKING

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Ref
from sup.supervisor.client.base import ClientBase, checked_from_host
from sup.supervisor.client.merging import worktree_of
from sup.supervisor.client.paths import as_local

if TYPE_CHECKING:
    from sup.supervisor.git.diff import Diff


class Review(ClientBase):
    """Compares a task's worktree with its base."""

    def diff(self, id: Ref, *, stat: bool = False) -> "Diff":
        """Returns all that the worktree holds beyond its merge base. With `stat` it has counts, but no patches."""
        from sup.supervisor.git.diff import Diff, diff_of  # Few commands need it.

        task = self.get(id)
        if task.worktree_path is None:
            raise SupError(
                Code.UNSUPPORTED,
                f"{task.id} has no worktree, so its changes cannot be told from others'; use `git diff` in "
                "its directory, or start it with --worktree",
                task,
            )
        if task.is_far:
            return checked_from_host(Diff, self._errand(task, "diff", stat=stat).value)
        return diff_of(worktree_of(task), os.curdir, stat=stat)

    def worktree_changes(self, id: Ref) -> list[str]:
        """Lists the commits and the files that a task's worktree holds, or says why they cannot be listed."""
        from sup.supervisor.git.changes import describe_changes  # Few commands need it.

        task = self.get(id)
        if not task.is_far:
            return describe_changes(as_local(task.worktree_path or ""))
        if task.unreachable_since:
            return [f"{task.host} is unreachable"]
        try:
            return checked_from_host(list[str], self._errand(task, "worktree_changes").value)
        except SupError as error:
            return [error.message]
