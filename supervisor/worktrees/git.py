"""Runs git, for the client and for the front ends."""

import contextlib
import fcntl
import os
import subprocess
from collections.abc import Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.git import git_environment


def run_git(directory: str, *arguments: str) -> str:
    """Runs git in the directory, and returns its output or raises its complaint."""
    try:
        done = subprocess.run(
            ["git", "-C", directory, *arguments],
            env=git_environment(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except (OSError, ValueError) as error:
        raise SupError(Code.WORKTREE, f"cannot run git: {error}") from error
    if done.returncode:
        raise SupError(Code.WORKTREE, f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_lines(directory: str, *arguments: str) -> list[str]:
    # `splitlines` would also split at characters that a name may have.
    return [line for line in run_git(directory, *arguments).split("\n") if line]


def list_worktrees(directory: str) -> list[dict[str, str]]:
    """Lists the repository's worktrees, the main one first."""
    entries = run_git(directory, "worktree", "list", "--porcelain").split("\n\n")
    return [dict(line.partition(" ")[::2] for line in entry.split("\n")) for entry in entries if entry]


def git_directory(path: str) -> str:
    """Finds git's own directory for a worktree.

    It raises where the worktree's `.git` is gone, since git would then answer for the repository around it.
    """
    if run_git(path, "rev-parse", "--show-toplevel") != path:
        raise SupError(Code.WORKTREE, "git no longer knows it as a worktree")
    return run_git(path, "rev-parse", "--absolute-git-dir")


def status_lines(path: str, *options: str) -> list[str]:
    arguments = ["--porcelain", "--untracked-files=normal", "--ignore-submodules=none", *options]
    return git_lines(path, "--no-optional-locks", "status", *arguments)


@contextlib.contextmanager
def repository_lock(directory: str) -> Iterator[None]:
    """Locks the repository, because git fails, rather than waits, when two worktrees are added at once."""
    descriptor = os.open(
        os.path.join(directory, run_git(directory, "rev-parse", "--git-common-dir")), os.O_RDONLY
    )
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
