"""Runs git, for the client and for the front ends."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence

from sup.protocol.errors import Code, SupError
from sup.protocol.git import git_environment
from sup.protocol.screen import plain
from sup.protocol.units import format_exact_duration
from sup.supervisor.git import running

LOCK_LIMIT = 600.0
# With these options git runs no hook, for a step that is sup's own business.
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
SUBMODULE_MODE = "160000"
_COMPLAINT_LINES = 20
_PROGRESS = r"Preparing worktree |HEAD is now at |Updating files: |Filtering content: "


def run_git(
    directory: str,
    *arguments: str,
    variables: Mapping[str, str] | None = None,
    dies_with_caller: bool = False,
) -> str:
    """Runs git in the directory, and returns its output or raises its complaint."""
    title = f"git {_subcommand(arguments)}"
    command, environment = ["git", "-C", directory, *arguments], git_environment(os.environ)
    try:
        done = running.run_watched(
            command, {**environment, **(variables or {})}, title, dies_with_caller=dies_with_caller
        )
    except (OSError, ValueError) as error:
        raise SupError(Code.WORKTREE, f"cannot run git: {error}") from error
    if done.code:
        raise SupError(Code.WORKTREE, f"{title}: {_complaint(done)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _subcommand(arguments: Sequence[str]) -> str:
    return next((word for word in arguments if not word.startswith("-") and "=" not in word), "")


def _complaint(done: running.Outcome) -> str:
    lines = plain(done.stderr.decode(errors="replace")).split("\n")
    said = [line for line in lines if line.strip() and not re.match(_PROGRESS, line)]
    return "\n".join(said[-_COMPLAINT_LINES:]) or f"it failed with code {done.code}, and said nothing"


def git_lines(directory: str, *arguments: str) -> list[str]:
    # `splitlines` would also split at characters that a name may have.
    return [line for line in run_git(directory, *arguments).split("\n") if line]


def git_entries(directory: str, *arguments: str) -> list[str]:
    """Splits the output of a command that was given `-z`."""
    return [entry for entry in run_git(directory, *arguments).split("\0") if entry]


def commit_of(directory: str, revision: str) -> str | None:
    """Gives the commit that a revision names, if it names one."""
    try:
        # A revision such as `:/text` would take the suffix for a part of itself.
        named = run_git(directory, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        commit = run_git(directory, "rev-parse", "--verify", "--quiet", f"{named}^{{commit}}")
    except SupError:
        return None
    return None if commit.startswith("^") else commit


def branch_tip(directory: str, branch: str) -> str | None:
    """Gives the commit of the local branch with exactly this name, if there is one."""
    reference = f"refs/heads/{branch}"
    lines = git_lines(directory, "for-each-ref", "--format=%(refname) %(objectname)", reference)
    return dict(line.split(" ") for line in lines).get(reference)


def list_worktrees(directory: str) -> list[dict[str, str]]:
    """Lists the repository's worktrees, the main one first."""
    entries = run_git(directory, "worktree", "list", "--porcelain").split("\n\n")
    return [dict(line.partition(" ")[::2] for line in entry.split("\n")) for entry in entries if entry]


def git_directory(path: str) -> str:
    """Finds git's own directory for a worktree.

    It raises where the worktree's `.git` is gone, since git would then answer for the repository around it.
    """
    both = run_git(path, "rev-parse", "--show-toplevel", "--absolute-git-dir")
    if not both.startswith(path + "\n"):
        raise SupError(Code.WORKTREE, "git no longer knows it as a worktree")
    return both.removeprefix(path + "\n")


def common_directory(directory: str) -> str:
    """Finds the git directory that all the worktrees of a repository share."""
    return os.path.realpath(run_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir"))


def folders_above(name: str) -> list[str]:
    """Lists the folders that lead to a file or a branch, the outermost first."""
    return [name[:index] for index, letter in enumerate(name) if letter == "/"]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


_STATUS = (
    "--no-optional-locks",
    "status",
    "--porcelain",
    "--untracked-files=normal",
    "--ignore-submodules=none",
)


def status_lines(path: str, *options: str) -> list[str]:
    return git_lines(path, *_STATUS, *options)


def status_entries(path: str, *options: str) -> list[tuple[str, str]]:
    """Gives the two letters of each file's status, and its name without quoting."""
    return [(entry[:2], entry[3:]) for entry in git_entries(path, *_STATUS, "-z", "--no-renames", *options)]


def submodules_of(path: str) -> list[str]:
    entries = git_entries(path, "ls-files", "-z", "--stage")
    return [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE_MODE)]


@contextlib.contextmanager
def repository_lock(directory: str) -> Iterator[None]:
    """Locks the repository, because git fails, rather than waits, when two worktrees are added at once."""
    common = common_directory(directory)
    descriptor = os.open(common, os.O_RDONLY)
    try:
        _take_lock(descriptor, f"another sup command is at work on the worktrees of {common}")
        yield
    finally:
        # Closing is not enough if another thread has forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _take_lock(descriptor: int, cause: str) -> None:
    began, has_told = time.monotonic(), False
    while True:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        waited = time.monotonic() - began
        if waited > running.TELL_AFTER and not has_told:
            has_told = True
            running.tell_of_wait(cause)
        if waited > LOCK_LIMIT:
            remedy = "let that end, or resume it if it was stopped, and try again"
            raise SupError(Code.WORKTREE, f"after {format_exact_duration(LOCK_LIMIT)}, {cause}; {remedy}")
        time.sleep(min(0.01 + waited / 20, 0.5))
