"""Finds or makes the git worktree of a task."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.supervisor.git import unfinished
from sup.supervisor.git.copies import checkouts_around, copy_included
from sup.supervisor.git.git import Git, folder_lock, refusal
from sup.supervisor.git.hiding import hide
from sup.supervisor.git.marker import pending_setup, read_marker, write_marker
from sup.supervisor.git.planning import (
    BranchStart,
    NewWorktree,
    Planner,
    resolve_start,
    submodule_notices,
    submodules_among,
)
from sup.supervisor.git.settings import setup_line
from sup.supervisor.git.trash import folder_of


class Worktree(NamedTuple):
    """Says where a task is to run in a worktree, and whether the worktree was made for it."""

    path: str
    cwd: str  # This matches the caller's place in the repository.
    is_new: bool
    setup: str | None  # This shell line has yet to succeed in the worktree.
    notices: list[str]  # These are sentences for the user.


@contextlib.contextmanager
def open_worktree(
    cwd: str, name: str, base: str | BranchStart | None = None, foreseen: str | None = None
) -> Iterator[Worktree]:
    """Finds or makes a worktree. A new branch starts at `base`, or else at the HEAD of `cwd`.

    A batch has settled the start already, and has `foreseen` the worktree's path.
    A task must be started inside the block, because until it runs only the lock keeps a removal away.
    """
    git = Git(cwd)
    with contextlib.ExitStack() as held:
        try:
            start = base if isinstance(base, BranchStart) else resolve_start(git, base)
            held.enter_context(folder_lock(common := git.common_directory()))
            notices = _mend(git, common)
            planner = Planner(git, start, is_batch=foreseen is not None)
            plan = planner.plan(name, foreseen and folder_of(foreseen, name))
            path = plan if isinstance(plan, str) else plan.paths[0]
            if foreseen not in (None, path):
                raise refusal(f"it was to be {foreseen}, and its place is now {path}")
            if isinstance(plan, str):
                notices += _reuse(planner, name, path)
            else:
                if plan.stale:
                    git.run("worktree", "remove", plan.stale)
                path = planner.folders.claim(name, plan.paths)
                notices += plan.notices + _add(git, common, plan, path)
            setup = planner.setup if os.path.exists(pending_setup(path)) else None
        except (SupError, OSError) as error:
            raise refusal(f"cannot use the worktree {name!r}: {error}") from error
        yield Worktree(path, planner.cwd_in(path), not isinstance(plan, str), setup, notices)


def _reuse(planner: Planner, name: str, path: str) -> list[str]:
    marker, start = read_marker(path), planner.start
    if Git(path).common_directory() != planner.common:
        raise refusal(f"{path} now belongs to another repository; choose another name, or move that away")
    notices = hide(path) if marker else []
    is_same_start = marker and (
        marker.base_branch == start.base_branch
        if start.is_given_a_branch
        else marker.first_commit == start.commit
    )
    if start.given and not is_same_start:
        notices.append(f"the worktree {name} exists, so --base {start.given} is ignored")
    return notices


def _add(git: Git, common: str, plan: NewWorktree, path: str) -> list[str]:
    making, name = unfinished.Making(path, plan.marker, plan.is_new_branch), plan.marker.branch
    if plan.upstream:
        arguments = ["--track", "-b", name, path, plan.upstream]
    else:
        arguments = ["-b", name, path, plan.commit] if plan.is_new_branch else [path, name]
    try:
        unfinished.note_begun(common, making)
        # This comes first, so that not even a crash leaves the worktree in sight.
        notices = hide(path)
        try:
            git.run("worktree", "add", "--quiet", *arguments, dies_with_caller=True)
        except SupError as error:
            raise refusal(
                f"git, or a hook or filter that it ran, failed, so nothing was made: {error}"
            ) from error
        return notices + _finish(git, common, making)
    except BaseException:
        # If this fails, the note is still there, so the next use tries again.
        with contextlib.suppress(SupError, OSError):
            unfinished.take_back(common, making)
        raise


def _finish(git: Git, common: str, making: unfinished.Making) -> list[str]:
    """Does all that follows git's checkout."""
    path = making.path
    if setup := setup_line(git.directory):
        open(pending_setup(path), "w").close()
    write_marker(path, making.marker)
    notices = copy_included(checkouts_around(git), path)
    folders = {
        name: os.path.join(path, name) for name in submodules_among(Git(path).names("ls-files", "--stage"))
    }
    empty = [name for name, folder in folders.items() if os.path.isdir(folder) and not os.listdir(folder)]
    unfinished.note_over(common)
    return notices + submodule_notices(empty, setup, "the worktree")


def _mend(git: Git, common: str) -> list[str]:
    """Deals with the worktree that a killed command was making, whatever its name."""
    if (making := unfinished.cut_short(common)) is None:
        return []
    if not unfinished.has_been_used(common, making):
        unfinished.take_back(common, making)
        return []
    notices = [f"the making of {making.path} was cut short, and is now being finished"]
    try:
        # This changes no file, but runs the post-checkout hook again.
        Git(making.path).run("checkout", "--quiet", dies_with_caller=True)
    except SupError as error:
        notices.append(f"its post-checkout hook has not run to its end: {error}")
    try:
        return notices + _finish(git, common, making)
    except (SupError, OSError) as error:  # That one worktree must not bar all the others.
        unfinished.note_over(common)
        return [*notices, f"it could not be finished: {error}"]
