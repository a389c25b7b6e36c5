"""Removes a worktree. It errs on the side of keeping."""

import os

from sup.protocol.errors import SupError
from sup.protocol.messages.removal import Kept
from sup.protocol.notices import tell_user
from sup.supervisor.git.git import Git, folder_lock, is_within
from sup.supervisor.git.hiding import unhide
from sup.supervisor.git.marker import Marker, markers_of, read_marker
from sup.supervisor.git.safety import Discard, reason_to_keep, user_of
from sup.supervisor.git.trash import Trash, remove_empty_parents


def remove_if_spare(path: str, discard: Discard = None) -> Kept | None:
    """Removes the worktree, or returns why it is kept. One that is gone already counts as removed."""
    try:
        with folder_lock(Git(path).common_directory()):
            if reason := reason_to_stay(path, discard):
                return reason
            trash = _remove(path)
    except (SupError, OSError) as error:
        return Kept(str(error)) if os.path.lexists(path) else None
    if failure := trash.empty():
        tell_user(failure)
    return None


def reason_to_stay(path: str, discard: Discard = None) -> Kept | None:
    """Says why `remove_if_spare` would keep the worktree, and changes nothing."""
    try:
        if (marker := read_marker(path)) is None:
            return Kept("sup did not make it")
        # Its users are looked for first: one that has ended by then can write nothing after the search for work.
        if claim := _claim_on(path, Git(path).worktrees()) or user_of(path):
            return Kept(claim)
        work = reason_to_keep(path, marker, discard)
        return Kept(work, holds_work=True) if work else None
    except (SupError, OSError) as error:
        return Kept(str(error))


def _remove(path: str) -> Trash:
    marker = read_marker(path)
    assert marker
    main, common = Git(path).worktrees()[0]["worktree"], Git(path).common_directory()
    is_branch_spare = _is_branch_spare(path, common, marker)
    trash = Trash(common, path, marker.branch)
    trash.move_in()
    try:
        Git(main).run("worktree", "remove", path)
    except SupError:
        trash.move_back()
        raise
    unhide(path)
    remove_empty_parents(path, marker.branch)
    if is_branch_spare:
        Git(main).attempt("branch", "-D", marker.branch)  # Git refuses if it is checked out elsewhere.
    return trash


def _claim_on(path: str, worktrees: list[dict[str, str]]) -> str | None:
    """Looks for what not even `--discard` overrides."""
    for entry in worktrees:
        place = entry["worktree"]
        if place == path and "locked" in entry:
            return "it is locked; `git worktree unlock` lifts that"
        if place != path and is_within(place, path) and os.path.isdir(place):
            return f"the worktree {place} lies inside it"
    return None


def _is_branch_spare(path: str, common: str, marker: Marker) -> bool:
    if any(other.base_branch == marker.branch for other in markers_of(common).values()):
        return False
    return marker.made_branch or (marker.merged is not None and marker.merged == Git(path).tip(marker.branch))
