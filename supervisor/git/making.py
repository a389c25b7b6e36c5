"""Finds or makes the git worktree of a task, and leaves no half of one, even after a crash."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sup.protocol import codec
from sup.protocol.errors import SupError
from sup.protocol.files import replace_file
from sup.protocol.sandbox import (
    SANDBOXED_BRANCHES,
    mark_sandboxed,
    note_sandboxed_branch,
    sandboxed_branch_mark,
    sandboxed_worktree,
)
from sup.supervisor.git.check_line import keep_default_check
from sup.supervisor.git.copies import checkouts_around, copy_included
from sup.supervisor.git.folders import delete_tree, folder_of, hide, remove_empty_parents, unhide
from sup.supervisor.git.generated import Record, Source, Untracked
from sup.supervisor.git.git import Git, folder_lock, refusal
from sup.supervisor.git.marker import (
    Marker,
    is_ours,
    pending_setup,
    read_marker,
    record_directories,
    write_marker,
)
from sup.supervisor.git.planning import (
    BranchStart,
    NewWorktree,
    Planner,
    resolve_start,
    setup_line,
    submodule_notices,
    submodules_among,
)
from sup.supervisor.git.removal import Discard, reason_to_keep, user_of

# This file in the repository describes the making that is under way. The lock allows one at a time.
_NOTE = "sup-making"


class Worktree(NamedTuple):
    """Says where a task is to run in a worktree, and whether the worktree was made for it."""

    path: str
    cwd: str  # This matches the caller's place in the repository.
    is_new: bool
    setup: str | None  # This shell line has yet to succeed in the worktree.
    notices: list[str]  # These are sentences for the user.


@dataclass(frozen=True)
class _Making:
    """Describes the worktree that is being made."""

    path: str
    marker: Marker
    is_new_branch: bool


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
            planner = Planner(git, start, is_batch=False, is_foreseen=foreseen is not None)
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
                notices += plan.notices + _add(git, common, plan, path, planner.setup)
            keep_default_check(path)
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


def _add(git: Git, common: str, plan: NewWorktree, path: str, setup: str | None) -> list[str]:
    making, name = _Making(path, plan.marker, plan.is_new_branch), plan.marker.branch
    if plan.upstream:
        arguments = ["--track", "-b", name, path, plan.upstream]
    else:
        arguments = ["-b", name, path, plan.commit] if plan.is_new_branch else [path, name]
    try:
        replace_file(os.path.join(common, _NOTE), codec.encode(making).encode())
        # This comes first, so that not even a crash leaves the worktree in sight.
        notices = hide(path)
        try:
            if _takes_from_sandbox(git, common, plan.commit):
                _add_sandboxed(common, path, arguments)
                note_sandboxed_branch(common, name)
                notices.append(f"{name} begins with a sandboxed worktree's work, so it is sandboxed too")
            else:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(sandboxed_branch_mark(common, name))
                git.run("worktree", "add", "--quiet", *arguments, dies_with_caller=True)
        except SupError as error:
            raise refusal(
                f"git, or a hook or filter that it ran, failed, so nothing was made: {error}"
            ) from error
        # Whatever is there besides the tracked files, a hook has made, as a setup would.
        Record(Git(path), Source.SETUP).add(
            dict.fromkeys(Untracked(Git(path), with_ignored=True).names, True)
        )
        return notices + _finish(git, common, making, setup)
    except BaseException:
        # If this fails, the note is still there, so the next use tries again.
        with contextlib.suppress(SupError, OSError):
            _take_back(common, making)
        raise


def _takes_from_sandbox(git: Git, common: str, commit: str) -> bool:
    """Says whether the new worktree would get commits or ignored files that only sandboxed worktrees have."""
    if not os.path.isdir(os.path.join(common, SANDBOXED_BRANCHES)):
        return False
    listing = ("for-each-ref", f"--contains={commit}", "--format=%(refname)", "refs/heads", "refs/remotes")
    branches = [re.sub(r"^refs/(heads|remotes/[^/]+)/", "", name) for name in git.lines(*listing)]
    marks = [sandboxed_branch_mark(common, branch) for branch in branches]
    return bool(sandboxed_worktree(git.directory) or (marks and all(map(os.path.exists, marks))))


def _add_sandboxed(common: str, path: str, arguments: list[str]) -> None:
    """Writes no file before the worktree is sandboxed, since a checkout runs filters and a hook."""
    repository = Git(common, ("--git-dir=.",)).without_hooks()
    repository.run("worktree", "add", "--quiet", "--no-checkout", *arguments, dies_with_caller=True)
    mark_sandboxed(path)
    Git(path).run("checkout", "--quiet", "--force", dies_with_caller=True)


def _finish(git: Git, common: str, making: _Making, setup: str | None) -> list[str]:
    """Does all that follows git's checkout."""
    path = making.path
    if setup:
        open(pending_setup(path), "w").close()
    write_marker(path, making.marker)
    notices = copy_included(checkouts_around(git), path)
    submodules = submodules_among(Git(path).names("ls-files", "--stage"))
    folders = {name: os.path.join(path, name) for name in submodules}
    empty = [name for name, folder in folders.items() if os.path.isdir(folder) and not os.listdir(folder)]
    _note_over(common)
    return notices + submodule_notices(empty, setup, "the worktree")


# After a failure or a kill


def _mend(git: Git, common: str) -> list[str]:
    """Deals with the worktree that a killed command was making, whatever its name."""
    if (making := _cut_short(common)) is None:
        return []
    if not _has_been_used(common, making):
        _take_back(common, making)
        return []
    notices = [f"the making of {making.path} was cut short, and is now being finished"]
    try:
        # This changes no file, but runs the post-checkout hook again.
        Git(making.path).run("checkout", "--quiet", dies_with_caller=True)
    except SupError as error:
        notices.append(f"its post-checkout hook has not run to its end: {error}")
    try:
        return notices + _finish(git, common, making, setup_line(git))
    except (SupError, OSError) as error:  # That one worktree must not bar all the others.
        _note_over(common)
        return [*notices, f"it could not be finished: {error}"]


def _note_over(common: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(common, _NOTE))


def _cut_short(common: str) -> _Making | None:
    """Gives the making that a killed command left behind."""
    try:
        with open(os.path.join(common, _NOTE), "rb") as file:
            return codec.decode(_Making, json.load(file))
    except (FileNotFoundError, ValueError):  # Git is not started before the note is whole.
        return None


def _has_been_used(common: str, making: _Making) -> bool:
    """Says whether somebody may have taken what was left for a whole worktree, and worked in it."""
    record = record_directories(common).get(making.path)
    # Git writes the index when it has checked out the last file.
    if record is None or not os.path.isdir(making.path) or not os.path.exists(os.path.join(record, "index")):
        return False
    if _is_a_strangers(common, making.path):
        return False
    try:
        # The marker is written before any ignored file is copied, and a copy may have been cut short.
        discard: Discard = "ignored" if is_ours(making.path) else None
        return bool(user_of(making.path) or reason_to_keep(making.path, making.marker, discard))
    except SupError:
        return True


def _take_back(common: str, making: _Making) -> None:
    """Deletes the worktree in whatever state it is, and its branch if that is new and has not moved."""
    path, branch = making.path, making.marker.branch
    if record := record_directories(common).get(path):
        if os.path.isdir(path) and not _is_a_strangers(common, path):
            delete_tree(path)
        delete_tree(record)
    with contextlib.suppress(OSError):
        os.rmdir(path)
    unhide(path)
    remove_empty_parents(path, branch)
    repository = Git(common, ("--git-dir=.",)).without_hooks()
    if making.is_new_branch and repository.tip(branch) == making.marker.first_commit:
        # Git refuses if it is checked out elsewhere by now.
        repository.attempt("branch", "-D", branch)
    _note_over(common)


def _is_a_strangers(common: str, path: str) -> bool:
    """Says whether the place has since been taken by something that is not this repository's."""
    try:
        return not os.path.isfile(os.path.join(path, ".git")) or Git(path).common_directory() != common
    except SupError:
        return False
