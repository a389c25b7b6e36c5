"""Removes a worktree. It errs on the side of keeping."""

import contextlib
import os

from sup.protocol.errors import SupError
from sup.supervisor.worktrees.git import (
    list_worktrees,
    repository_lock,
    run_git,
)
from sup.supervisor.worktrees.marker import is_ours, read_marker
from sup.supervisor.worktrees.safety import Discard, ignored_files, reason_to_keep

__all__ = ["Discard", "ignored_files", "is_ours", "remove_if_spare"]


def remove_if_spare(path: str, discard: Discard = None) -> str | None:
    """Removes the worktree, or returns why it is kept."""
    if not os.path.lexists(path):
        return None
    try:
        with repository_lock(path):
            if (marker := read_marker(path)) is None:
                return "sup did not make it"
            if reason := reason_to_keep(path, marker.branch, discard):
                return reason
            main = list_worktrees(path)[0]["worktree"]
            run_git(main, "worktree", "remove", *(["--force"] if discard == "all" else []), path)
            if marker.made_branch:
                with contextlib.suppress(SupError):  # It may be checked out elsewhere by now.
                    run_git(main, "branch", "-D", marker.branch)
    except (SupError, OSError) as error:
        return str(error)
    return None
