"""Removes a worktree. It errs on the side of keeping."""

import contextlib
import os

from sup.protocol.errors import SupError
from sup.supervisor.worktrees.git import (
    branch_tip,
    common_directory,
    git_directory,
    is_within,
    list_worktrees,
    repository_lock,
    run_git,
)
from sup.supervisor.worktrees.hiding import unhide
from sup.supervisor.worktrees.marker import Marker, is_ours, markers_of, read_marker
from sup.supervisor.worktrees.places import make_deletable, remove_empty_parents
from sup.supervisor.worktrees.safety import Discard, ignored_files, reason_to_keep, user_of

__all__ = ["Discard", "ignored_files", "is_ours", "reason_to_stay", "remove_if_spare"]


def remove_if_spare(path: str, discard: Discard = None) -> str | None:
    """Removes the worktree, or returns why it is kept. One that is gone already counts as removed."""
    try:
        with repository_lock(path):
            return _remove(path, discard)
    except (SupError, OSError) as error:
        return str(error) if os.path.lexists(path) else None


def reason_to_stay(path: str, discard: Discard = None) -> str | None:
    """Says why `remove_if_spare` would keep the worktree, and changes nothing."""
    try:
        if (marker := read_marker(path)) is None:
            return "sup did not make it"
        # Its users are looked for first: one that has ended by then can write nothing after the search for work.
        return _claim_on(path, list_worktrees(path)) or user_of(path) or reason_to_keep(path, marker, discard)
    except (SupError, OSError) as error:
        return str(error)


def _remove(path: str, discard: Discard) -> str | None:
    if reason := reason_to_stay(path, discard):
        return reason
    marker = read_marker(path)
    assert marker
    main, common = list_worktrees(path)[0]["worktree"], common_directory(path)
    # Unless it is forced, git looks for edits once more, but it also refuses any submodule.
    is_forced = discard == "all" or os.path.isdir(os.path.join(git_directory(path), "modules"))
    make_deletable(path)
    run_git(main, "worktree", "remove", *(["--force"] if is_forced else []), path)
    unhide(path)
    remove_empty_parents(path, marker.branch)
    if _is_branch_spare(main, common, marker):
        with contextlib.suppress(SupError):  # Git refuses if it is checked out elsewhere.
            run_git(main, "branch", "-D", marker.branch)
    return None


def _claim_on(path: str, worktrees: list[dict[str, str]]) -> str | None:
    """Looks for what not even `--discard` overrides."""
    for entry in worktrees:
        place = entry["worktree"]
        if place == path and "locked" in entry:
            return "it is locked; `git worktree unlock` lifts that"
        if place != path and is_within(place, path) and os.path.isdir(place):
            return f"the worktree {place} lies inside it"
    return None


def _is_branch_spare(main: str, common: str, marker: Marker) -> bool:
    if any(other.base_branch == marker.branch for other in (marker, *markers_of(common).values())):
        return False
    return marker.made_branch or (
        marker.merged is not None and marker.merged == branch_tip(main, marker.branch)
    )
