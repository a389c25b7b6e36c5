"""Makes and removes the git worktrees of tasks. Removal errs on the side of keeping."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.supervisor.client.git import git_directory, git_lines, list_worktrees, run_git, status_lines
from sup.supervisor.client.worktree_safety import reason_to_keep

# The marker lies in git's own directory for the worktree, so that it lasts exactly as long as the worktree does.
_MARKER = "sup-made"
_FOLDER = os.path.join(".sup", "worktrees")


class Worktree(NamedTuple):
    """Says where a task is to run in a worktree, and whether the worktree was made for it."""

    path: str
    cwd: str  # This matches the caller's place in the repository.
    is_new: bool


class _Marker(NamedTuple):
    """Records that sup made a worktree, and from which commit."""

    base: str
    branch: str
    made_branch: bool


@contextlib.contextmanager
def _repository_lock(directory: str) -> Iterator[None]:
    """Locks the repository, because git fails, rather than waits, when two worktrees are added at once."""
    descriptor = os.open(
        os.path.join(directory, run_git(directory, "rev-parse", "--git-common-dir")), os.O_RDONLY
    )
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _read_marker(path: str) -> _Marker | None:
    try:
        with open(os.path.join(git_directory(path), _MARKER)) as file:
            return _Marker(**json.load(file))
    except (OSError, ValueError, TypeError):
        return None


@contextlib.contextmanager
def open_worktree(cwd: str, name: str) -> Iterator[Worktree]:
    """Finds or makes a worktree.

    The task must be started inside the block, because until it runs only the lock keeps a removal away.
    """
    with contextlib.ExitStack() as held:
        try:
            _check(cwd, name)
            held.enter_context(_repository_lock(cwd))
            path, is_new = _find_or_add(cwd, name)
            inside = os.path.join(path, run_git(cwd, "rev-parse", "--show-prefix"))
        except (SupError, OSError) as error:
            raise SupError(Code.WORKTREE, f"cannot use the worktree {name!r}: {error}") from error
        yield Worktree(path, os.path.realpath(inside) if os.path.isdir(inside) else path, is_new)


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


def _find_or_add(cwd: str, name: str) -> tuple[str, bool]:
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
    base = run_git(cwd, "rev-parse", "HEAD")
    is_new_branch = branch not in git_lines(cwd, "for-each-ref", "--format=%(refname)", branch)
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileExistsError), open(os.path.join(folder, ".gitignore"), "x") as file:
        file.write("*\n")
    run_git(cwd, "worktree", "add", "--quiet", *(["-b", name, path, base] if is_new_branch else [path, name]))
    with open(os.path.join(git_directory(path), _MARKER), "w") as file:
        json.dump(_Marker(run_git(path, "rev-parse", "HEAD"), name, is_new_branch)._asdict(), file)
    return path, True


def describe_changes(path: str) -> list[str]:
    """Lists the commits since the worktree was made, and then what is not committed."""
    try:
        marker = _read_marker(path)
        commits = (
            git_lines(path, "log", "--format=commit %h %s", f"{marker.base}..HEAD", "--") if marker else []
        )
        return commits + status_lines(path)
    except SupError as error:
        return [error.message]


def remove_if_spare(path: str) -> str | None:
    """Removes the worktree, or returns why it is kept."""
    try:
        with _repository_lock(path):
            if (marker := _read_marker(path)) is None:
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
