"""Finds the branch that a worktree is merged into, and changes it when a branch below has been merged or given up."""

import os
from collections.abc import Iterable
from dataclasses import replace

from sup.protocol.errors import SupError
from sup.supervisor.git.changes import uncommitted_work
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.history import Base, History, Landing, NothingInCommon, note_landing, shared_with
from sup.supervisor.git.marker import Marker, markers_of, read_marker, write_marker
from sup.supervisor.git.notes import Note

_MOST_REMEMBERED = 1000


def base_of(path: str, caller_directory: str) -> Base:
    """Gives the recorded base, or else the branch that is checked out where the caller is."""
    if base := recorded_base(path):
        return base
    repository = Git(path).common_directory()
    try:
        is_same = os.path.samefile(Git(caller_directory).common_directory(), repository)
        branch = Git(caller_directory).branch_name() if is_same else ""
    except SupError:
        branch = ""
    if not branch or branch == Git(path).branch_name():
        cause = f"no base is recorded for {path}, or that branch is gone"
        raise refusal(f"{cause}; run this in a checkout of the branch that is to be its base")
    return Base(branch, is_recorded=False)


def recorded_base(path: str, above: tuple[str, ...] = ()) -> Base | None:
    """Gives the marker's base if that exists or, if it is a worktree's branch and has been merged, the base of that."""
    if not ((marker := read_marker(path)) and (name := marker.base_branch)):
        return None
    if (lower := Git(path).about_branch(name, "%(worktreepath)")) is None:
        return None
    if lower not in (path, *above) and os.path.isfile(os.path.join(lower or "/", ".git")):
        its = read_marker(lower) if Git(lower).top() == lower else None
        further = recorded_base(lower, (path, *above)) if its and its.branch == name else None
        if (
            further
            and further.branch != marker.branch
            and _has_been_merged(History(Git(lower), further), Git(lower))
        ):
            return further._replace(passed=(name, *further.passed))
    return Base(name)


def _has_been_merged(history: History, git: Git) -> bool:
    # A branch that has had no work yet is in its base too.
    return history.has_had_work and history.is_in_base and not uncommitted_work(git)


def history_of(git: Git) -> History | None:
    """Gives None where the base is not known, is gone, or has nothing in common with the worktree."""
    try:
        return History(git, base) if (base := recorded_base(git.directory)) else None
    except NothingInCommon:
        return None


def pass_over(git: Git, lower: Iterable[str], base: str, is_merged: bool = True) -> None:
    """Gives a stacked worktree this base for good. Commits of lower branches that are not merged become foreign."""
    if not ((marker := read_marker(git.directory)) and (tip := git.tip(base))):
        return
    for shared in (commit for name in lower for commit in shared_with(git, f"refs/heads/{name}")):
        if is_merged:
            note_landing(git, Landing(shared, tip, shared))
        else:
            marker = replace(marker, foundation=shared)
    write_marker(git.directory, replace(marker, base_branch=base))


def stacked_on(path: str) -> dict[str, Marker]:
    """Gives the worktrees whose recorded base is this one's branch."""
    marker, markers = read_marker(path), markers_of(Git(path).common_directory())
    return {place: its for place, its in markers.items() if marker and its.base_branch == marker.branch}


def hand_down(git: Git, marker: Marker, tip: str | None) -> bool:
    """Gives a worktree's base to those that are stacked on it, as it goes. Says whether none needs its branch now."""
    stacked = stacked_on(git.directory)
    if not stacked and tip == marker.first_commit:
        _note_merged(git, marker.branch, None)
        return True
    history = history_of(git)
    if not (history and history.head == tip):
        return not stacked
    is_merged = history.has_had_work and history.is_in_base
    _note_merged(git, marker.branch, history.base.branch if is_merged else None)
    # A branch that has a life outside its worktree, such as a release's, stays a base.
    is_movable = all(
        os.path.isdir(place) and its.branch != history.base.branch for place, its in stacked.items()
    )
    if not (is_movable and (is_merged or marker.is_own_branch)):
        return not stacked
    for place in stacked:
        pass_over(Git(place), [marker.branch], history.base.branch, history.is_in_base)
    return True


# A task that is to start from another's branch may still be queued when that is merged and deleted.


def _merged_branches(git: Git) -> Note[dict[str, str]]:
    return Note(git.common_directory(), "sup-merged", dict[str, str])


def _note_merged(git: Git, branch: str, base: str | None) -> None:
    known = _merged_branches(git).read() or {}
    if known.pop(branch, None) or base:
        latest = [*known.items(), *([(branch, base)] if base else [])][-_MOST_REMEMBERED:]
        _merged_branches(git).write(dict(latest))


def branch_with_work_of(git: Git, branch: str) -> str | None:
    """Gives the branch itself or, if sup has deleted that as merged, the one that it was merged into."""
    known, name = _merged_branches(git).read() or {}, branch
    while git.tip(name) is None:
        if name not in known:
            return None
        name = known.pop(name)
    return name
