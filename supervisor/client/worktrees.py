"""Git worktrees for tasks. Removal errs on the side of keeping."""

import contextlib
import fcntl
import glob
import json
import os
import re
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.units import counted

# In git's own directory for the worktree, so that it lasts exactly as long as the worktree does.
_MARKER = "sup-made"
_FOLDER = os.path.join(".sup", "worktrees")
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# What git keeps beside the marker during an operation. It may be the only way back to stashed edits.
_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}
_SUBMODULE_MODE = "160000"


class Worktree(NamedTuple):
    path: str
    cwd: str  # the place in it that matches the caller's in the repository
    is_new: bool


class _Marker(NamedTuple):
    base: str
    branch: str
    made_branch: bool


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


def _lines(directory: str, *arguments: str) -> list[str]:
    # Not `splitlines`, which also splits at characters that a name may have.
    return [line for line in _git(directory, *arguments).split("\n") if line]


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


def _git_directory(path: str) -> str:
    """Raises where the worktree's `.git` is gone, since git would answer for the repository around it."""
    if _git(path, "rev-parse", "--show-toplevel") != path:
        raise SupError(Code.WORKTREE, "git no longer knows it as a worktree")
    return _git(path, "rev-parse", "--absolute-git-dir")


def _read_marker(path: str) -> _Marker | None:
    try:
        with open(os.path.join(_git_directory(path), _MARKER)) as file:
            return _Marker(**json.load(file))
    except (OSError, ValueError, TypeError):
        return None


@contextlib.contextmanager
def open_worktree(cwd: str, name: str) -> Iterator[Worktree]:
    """Start the task inside the block: until it runs, only the lock keeps a removal away."""
    with contextlib.ExitStack() as held:
        try:
            _check(cwd, name)
            held.enter_context(_repository_lock(cwd))
            path, is_new = _find_or_add(cwd, name)
            inside = os.path.join(path, _git(cwd, "rev-parse", "--show-prefix"))
        except (SupError, OSError) as error:
            raise SupError(Code.WORKTREE, f"cannot use the worktree {name!r}: {error}") from error
        yield Worktree(path, os.path.realpath(inside) if os.path.isdir(inside) else path, is_new)


def _check(cwd: str, name: str) -> None:
    try:
        _git(cwd, "rev-parse", "--verify", "HEAD")
        if name.startswith("-") or name == "@" or _git(cwd, "check-ref-format", "--branch", name) != name:
            raise SupError(Code.WORKTREE, "that is not a valid name for a branch")
    except SupError as error:
        remedy = "it needs a git repository with a commit, and a name that a branch can have"
        raise SupError(Code.WORKTREE, f"{remedy} ({error})") from error
    if "\n" in _git(cwd, "rev-parse", "--path-format=absolute", "--git-common-dir"):
        raise SupError(Code.WORKTREE, "the repository's path has a line break; rename that directory")


def _find_or_add(cwd: str, name: str) -> tuple[str, bool]:
    main, *others = _worktrees(cwd)
    folder, branch = os.path.join(main["worktree"], _FOLDER), f"refs/heads/{name}"
    path = os.path.realpath(os.path.join(folder, name))
    if main.get("branch") == branch:
        raise SupError(Code.WORKTREE, f"{main['worktree']} has that branch checked out; choose another name")
    for other in others:
        place, is_on_branch = other["worktree"], other.get("branch") == branch
        if not is_on_branch and place != path:
            continue
        if os.path.isdir(place):
            _git_directory(place := os.path.realpath(place))
            return place, False
        # Git's record may be all that holds a detached commit, or belong to a worktree on an absent disk.
        if not is_on_branch or place != path:
            remedy = "bring it back, or have git forget it with `git worktree prune`"
            raise SupError(Code.WORKTREE, f"its directory {place} is missing; {remedy}")
        _git(cwd, "worktree", "remove", place)
    base = _git(cwd, "rev-parse", "HEAD")
    is_new_branch = branch not in _lines(cwd, "for-each-ref", "--format=%(refname)", branch)
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileExistsError), open(os.path.join(folder, ".gitignore"), "x") as file:
        file.write("*\n")
    _git(cwd, "worktree", "add", "--quiet", *(["-b", name, path, base] if is_new_branch else [path, name]))
    with open(os.path.join(_git_directory(path), _MARKER), "w") as file:
        json.dump(_Marker(_git(path, "rev-parse", "HEAD"), name, is_new_branch)._asdict(), file)
    return path, True


def _status(path: str, *options: str) -> list[str]:
    arguments = ["--porcelain", "--untracked-files=normal", "--ignore-submodules=none", *options]
    return _lines(path, "--no-optional-locks", "status", *arguments)


def describe_changes(path: str) -> list[str]:
    """The commits since the worktree was made, then what is not committed."""
    try:
        marker = _read_marker(path)
        commits = _lines(path, "log", "--format=commit %h %s", f"{marker.base}..HEAD", "--") if marker else []
        return commits + _status(path)
    except SupError as error:
        return [error.message]


def remove_if_spare(path: str) -> str | None:
    """Removes the worktree, or returns why it is kept."""
    try:
        with _repository_lock(path):
            if (marker := _read_marker(path)) is None:
                return "sup did not make it"
            # The use first: what has ended by then can write nothing after the search for work.
            if reason := _use_of(path) or _work_in(path, marker.branch):
                return reason
            main = _worktrees(path)[0]["worktree"]
            _git(main, "worktree", "remove", path)
            if marker.made_branch:
                with contextlib.suppress(SupError):  # checked out elsewhere by now
                    _git(main, "branch", "-D", marker.branch)
    except (SupError, OSError) as error:
        return str(error)
    return None


def _use_of(path: str) -> str | None:
    """The supervisor knows only where its own tasks began, and nothing of a shell or another home's task."""
    for link in glob.iglob("/proc/[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if (os.readlink(link) + "/").startswith(path + "/"):
                return f"process {link.split('/')[2]} works in it"
    directory = _git_directory(path)
    for name, operation in _UNFINISHED.items():
        if os.path.exists(os.path.join(directory, name)):
            return f"{operation} is under way in it"
    return None


def _work_in(path: str, branch: str) -> str | None:
    # Ignored files count: git would delete a .env without a word.
    files = [line[3:] for line in _status(path, "--ignored")] + sorted(_unwatched_files(path))
    losses = [
        f"{counted(len(found), noun)} ({', '.join(found[:3])}{', …' * (len(found) > 3)})"
        for noun, found in (("edited or untracked file", files), ("unmerged commit", _unmerged(path, branch)))
        if found
    ]
    return f"it has {' and '.join(losses)}" if losses else None


def _unwatched_files(path: str) -> set[str]:
    """What `git status` never mentions, and `git worktree remove` would delete all the same."""
    found, folders = set(), set()
    for entry in filter(None, _git(path, "ls-files", "-z", "-v", "--stage").split("\0")):
        facts, _, name = entry.partition("\t")
        tag, mode, *_ = facts.split()
        if (tag.islower() or tag == "S") and os.path.lexists(os.path.join(path, name)):
            found.add(name)  # git was told to assume it unchanged
        if mode == _SUBMODULE_MODE and glob.glob("*", root_dir=os.path.join(path, name), include_hidden=True):
            found.add(name + "/")
        while (name := os.path.dirname(name)) and name not in folders:
            folders.add(name)
    repositories = (os.path.join(folder, ".git") for folder in folders)
    return found | {name for name in repositories if os.path.lexists(os.path.join(path, name))}


def _unmerged(path: str, branch: str) -> list[str]:
    """The commits that no other branch has. The worktree's own refs and reflog go when it does."""
    moves = _git(path, "log", "--walk-reflogs", "--format=%gs", "HEAD", "--")
    left_detached = set(re.findall(r"^checkout: moving from ([0-9a-f]{40,}) to ", moves, re.MULTILINE))
    tips = ["HEAD", f"refs/heads/{branch}", "--glob=refs/worktree", *left_detached]
    # A branch that is another name for this one holds nothing.
    references = _lines(path, "for-each-ref", "--format=%(symref) %(refname:lstrip=2)", "refs/heads")
    aliases = [name for target, _, name in (line.partition(" ") for line in references) if target]
    others = [*(f"--exclude={name}" for name in (branch, *aliases)), "--branches"]
    return _lines(path, "log", "--format=%h %s", *tips, "--not", *others, "--")
