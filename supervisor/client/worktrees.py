"""Git worktrees for tasks. Removal errs on the side of keeping."""

import contextlib
import fcntl
import json
import os
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.shapes import Json
from sup.protocol.units import counted

# In git's own directory for the worktree, so that it lasts exactly as long as the worktree does.
_MARKER = "sup-made"
_FOLDER = os.path.join(".sup", "worktrees")
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class Worktree(NamedTuple):
    path: str
    cwd: str  # the place in it that matches the caller's in the repository
    is_new: bool


def _git(directory: str, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _LOCAL_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", directory, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except (OSError, ValueError) as error:
        raise SupError(Code.WORKTREE, f"cannot run git: {error}") from error
    if done.returncode:
        raise SupError(Code.WORKTREE, f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@contextlib.contextmanager
def _repository_lock(directory: str) -> Iterator[None]:
    """Git fails, rather than waits, when two worktrees are added at once."""
    descriptor = os.open(
        os.path.join(directory, _git(directory, "rev-parse", "--git-common-dir")), os.O_RDONLY
    )
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _worktrees(directory: str) -> list[dict[str, str]]:
    """The main one first."""
    entries = _git(directory, "worktree", "list", "--porcelain").split("\n\n")
    return [dict(line.partition(" ")[::2] for line in entry.split("\n")) for entry in entries if entry]


def _marker_path(path: str) -> str:
    return os.path.join(_git(path, "rev-parse", "--absolute-git-dir"), _MARKER)


def _read_marker(path: str) -> Json | None:
    try:
        with open(_marker_path(path)) as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return None


def open_worktree(cwd: str, name: str) -> Worktree:
    try:
        if name.startswith("-") or _git(cwd, "check-ref-format", "--branch", name) != name:
            raise SupError(Code.WORKTREE, "that is not a valid name for a branch")
        with _repository_lock(cwd):
            path, is_new = _find_or_add(cwd, name)
        inside = os.path.join(path, _git(cwd, "rev-parse", "--show-prefix"))
    except (SupError, OSError) as error:
        remedy = "it needs a git repository with a commit, and a name that a branch can have"
        raise SupError(Code.WORKTREE, f"cannot use the worktree {name!r} ({remedy}): {error}") from error
    return Worktree(path, os.path.realpath(inside) if os.path.isdir(inside) else path, is_new)


def _find_or_add(cwd: str, name: str) -> tuple[str, bool]:
    main, *others = _worktrees(cwd)
    path = os.path.realpath(os.path.join(main["worktree"], _FOLDER, name))
    for other in others:
        if other.get("branch") == f"refs/heads/{name}" or other["worktree"] == path:
            if os.path.isdir(other["worktree"]):
                return os.path.realpath(other["worktree"]), False
            _git(cwd, "worktree", "remove", other["worktree"])  # only git's record of it is left
    base = _git(cwd, "rev-parse", "--verify", "HEAD")
    is_new_branch = (
        f"refs/heads/{name}" not in _git(cwd, "for-each-ref", "--format=%(refname)", "refs/heads").split()
    )
    folder = os.path.join(main["worktree"], _FOLDER)
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, ".gitignore"), "w") as file:
        file.write("*\n")
    _git(cwd, "worktree", "add", "--quiet", *(["-b", name, path, base] if is_new_branch else [path, name]))
    with open(_marker_path(path), "w") as file:
        json.dump(
            {"base": _git(path, "rev-parse", "HEAD"), "branch": name, "made_branch": is_new_branch}, file
        )
    return path, True


def _status(path: str, *options: str) -> list[str]:
    arguments = ["--porcelain", "--untracked-files=normal", "--ignore-submodules=none", *options]
    return _git(path, "--no-optional-locks", "status", *arguments).splitlines()


def describe_changes(path: str) -> list[str]:
    """The commits since the worktree was made, then what is not committed."""
    try:
        marker = _read_marker(path)
        commits = _git(path, "log", "--format=commit %h %s", f"{marker['base']}..HEAD") if marker else ""
        return commits.splitlines() + _status(path)
    except SupError as error:
        return [error.message]


def remove_if_spare(path: str) -> str | None:
    """Removes the worktree, or returns why it is kept."""
    try:
        marker = _read_marker(path)
        if marker is None or _git(path, "rev-parse", "--show-toplevel") != path:
            return "sup did not make it"
        with _repository_lock(path):
            if reason := _work_in(path, marker["branch"]):
                return reason
            main = _worktrees(path)[0]["worktree"]
            _git(main, "worktree", "remove", path)
            if marker["made_branch"]:
                with contextlib.suppress(SupError):  # checked out elsewhere by now
                    _git(main, "branch", "-D", marker["branch"])
    except (SupError, OSError) as error:
        return str(error)
    return None


def _work_in(path: str, branch: str) -> str | None:
    # Ignored files count: git would delete a .env without a word. So do files that it was told not to watch.
    files = [line[3:] for line in _status(path, "--ignored")]
    files += [
        line[2:] for line in _git(path, "ls-files", "-v").splitlines() if line[0].islower() or line[0] == "S"
    ]
    tips = ["HEAD", f"refs/heads/{branch}"]
    commits = _git(
        path, "log", "--format=%h %s", *tips, "--not", f"--exclude={branch}", "--branches", "--"
    ).splitlines()
    losses = [
        f"{counted(len(found), noun)} ({', '.join(found[:3])}{', …' * (len(found) > 3)})"
        for noun, found in (("edited or untracked file", files), ("unmerged commit", commits))
        if found
    ]
    return f"it has {' and '.join(losses)}" if losses else None
