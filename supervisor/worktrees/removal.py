"""Removes a worktree. It errs on the side of keeping."""

import contextlib

from sup.protocol.errors import SupError
from sup.supervisor.worktrees.git import (
    list_worktrees,
    repository_lock,
    run_git,
)
from sup.supervisor.worktrees.marker import read_marker
from sup.supervisor.worktrees.safety import reason_to_keep


def remove_if_spare(path: str) -> str | None:
    """Removes the worktree, or returns why it is kept."""
    try:
        with repository_lock(path):
            if (marker := read_marker(path)) is None:
                return "sup did not make it"
            if reason := reason_to_keep(path, marker.branch):
                return reason
            main = list_worktrees(path)[0]["worktree"]
            run_git(main, "worktree", "remove", path)
            if marker.made_branch:
                with contextlib.suppress(SupError):  # It may be checked out elsewhere by now.
                    run_git(main, "branch", "-D", marker.branch)
    except (SupError, OSError) as error:
        return str(error)
    return None
