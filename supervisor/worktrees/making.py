"""Finds or makes the git worktree of a task."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.supervisor.worktrees.git import (
    git_directory,
    git_lines,
    list_worktrees,
    repository_lock,
    run_git,
)
from sup.supervisor.worktrees.marker import Marker, write_marker
from sup.supervisor.worktrees.settings import setup_line
from sup.supervisor.worktrees.setup import needs_setup, require_setup

_FOLDER = os.path.join(".sup", "worktrees")


class Worktree(NamedTuple):
    """Says where a task is to run in a worktree, and whether the worktree was made for it."""

    path: str
    cwd: str  # This matches the caller's place in the repository.
    is_new: bool
    setup: str | None  # This shell line has yet to succeed in the worktree.
    notices: list[str]  # These are sentences for the user.


@contextlib.contextmanager
def open_worktree(cwd: str, name: str, base: str | None = None) -> Iterator[Worktree]:
    """Finds or makes a worktree.

    The task must be started inside the block, because until it runs only the lock keeps a removal away.
    """
    with contextlib.ExitStack() as held:
        try:
            _check(cwd, name)
            held.enter_context(repository_lock(cwd))
            path, is_new = _find_or_add(cwd, name, base)
            setup = setup_line(cwd) if needs_setup(path) else None
            inside = os.path.join(path, run_git(cwd, "rev-parse", "--show-prefix"))
        except (SupError, OSError) as error:
            raise SupError(Code.WORKTREE, f"cannot use the worktree {name!r}: {error}") from error
        yield Worktree(path, os.path.realpath(inside) if os.path.isdir(inside) else path, is_new, setup, [])


def _check(cwd: str, name: str) -> None:
    try:
        run_git(cwd, "rev-parse", "--verify", "HEAD")
        if name.startswith("-") or name == "@" or run_git(cwd, "check-ref-format", "--branch", name) != name:
            raise SupError(Code.WORKTREE, "that is not a valid name for a branch")
    except SupError as error:
        remedy = "it needs a git repository with a commit, and a name that a branch can have"
        raise SupError(Code.WORKTREE, f"{remedy} ({error})") from error
    if "\n" in run_git(cwd, "rev-parse", "--path-format=absolute", "--git-common-dir"):
        raise SupError(Code.WORKTREE, "the repository's path has a line break; rename that directory")


def _main_checkout(cwd: str, listed: str) -> str:
    """Finds the main checkout. For a submodule or a separate git directory, git lists that directory instead."""
    for place in (listed, cwd):
        with contextlib.suppress(SupError):
            top = run_git(place, "rev-parse", "--show-toplevel")
            if listed in (top, git_directory(top)):
                return top
    return listed


def _find_or_add(cwd: str, name: str, start: str | None) -> tuple[str, bool]:
    main, *others = list_worktrees(cwd)
    folder, branch = os.path.join(_main_checkout(cwd, main["worktree"]), _FOLDER), f"refs/heads/{name}"
    path = os.path.realpath(os.path.join(folder, name))
    if main.get("branch") == branch:
        raise SupError(Code.WORKTREE, f"{main['worktree']} has that branch checked out; choose another name")
    for other in others:
        place, is_on_branch = other["worktree"], other.get("branch") == branch
        if not is_on_branch and place != path:
            continue
        if os.path.isdir(place):
            git_directory(place := os.path.realpath(place))
            return place, False
        # Git's record may be all that holds a detached commit, or belong to a worktree on an absent disk.
        if not is_on_branch or place != path:
            remedy = "bring it back, or have git forget it with `git worktree prune`"
            raise SupError(Code.WORKTREE, f"its directory {place} is missing; {remedy}")
        run_git(cwd, "worktree", "remove", place)
    base = run_git(cwd, "rev-parse", "--verify", "--end-of-options", f"{start or 'HEAD'}^{{commit}}")
    is_new_branch = branch not in git_lines(cwd, "for-each-ref", "--format=%(refname)", branch)
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileExistsError), open(os.path.join(folder, ".gitignore"), "x") as file:
        file.write("*\n")
    run_git(cwd, "worktree", "add", "--quiet", *(["-b", name, path, base] if is_new_branch else [path, name]))
    first_commit, base_branch = run_git(path, "rev-parse", "HEAD"), run_git(cwd, "branch", "--show-current")
    if start:
        full_name = run_git(cwd, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", start)
        base_branch = full_name.removeprefix("refs/heads/") if full_name.startswith("refs/heads/") else ""
    if setup_line(cwd):
        require_setup(path)
    write_marker(
        path,
        Marker(
            first_commit=first_commit, branch=name, made_branch=is_new_branch, base_branch=base_branch or None
        ),
    )
    return path, True
