"""Puts in a sandbox what sup's own programs run for a sandboxed worktree: git, a check and a setup."""

import os
from collections.abc import Mapping, Sequence

from sup.protocol.git import WITHOUT_HOOKS
from sup.supervisor.sandbox.box import Sandbox
from sup.supervisor.sandbox.repository import PrivateRepository

# These run no program and read no file of the worktree, and a merge has hundreds of them. All others go inside.
_HARMLESS = {
    *(
        "config",
        "diff-tree",
        "for-each-ref",
        "log",
        "ls-tree",
        "merge-base",
        "remote",
        "rev-list",
        "rev-parse",
    ),
    *("ls-files", "show-ref", "var", "worktree"),
}
_HARMLESS_FORMS = (("branch", "--show-current"), ("symbolic-ref", "--quiet"))
_HARMLESS_WITHOUT_HOOKS = {"symbolic-ref", "update-ref"}


def before_git(
    worktree: str,
    directory: str,
    words: Sequence[str],
    arguments: Sequence[str],
    variables: Mapping[str, str],
) -> list[str]:
    """Takes the sandbox's new commits, and gives what must stand before git, which has these options and arguments.

    The directory lies in the worktree, or is the checkout into which its work is being merged.
    """
    sandbox = Sandbox(worktree)
    PrivateRepository(sandbox).take_news()
    is_harmless = (
        arguments[0] in _HARMLESS
        or tuple(arguments[:2]) in _HARMLESS_FORMS
        or (arguments[0] in _HARMLESS_WITHOUT_HOOKS and set(WITHOUT_HOOKS) <= set(words))
    )
    is_inside = sandbox.worktree in (place := sandbox.worktree / os.path.realpath(directory)).parents
    # A folder further down may be a repository whose settings the task has written.
    if is_harmless and not is_inside:
        return []
    index, objects = variables.get("GIT_INDEX_FILE"), variables.get("GIT_OBJECT_DIRECTORY")
    scratch = filter(None, (index and os.path.dirname(index), objects))
    return sandbox.for_git(scratch, None if is_inside or place == sandbox.worktree else directory)


def before_line(worktree: str, command: Sequence[str]) -> list[str]:
    """Brings the sandbox's repository up to date, and gives what must stand before a command."""
    PrivateRepository(sandbox := Sandbox(worktree)).exchange()
    return sandbox.for_task(command)


def take_news(worktree: str) -> None:
    PrivateRepository(Sandbox(worktree)).take_news()


def exchange_commits(worktree: str) -> None:
    PrivateRepository(Sandbox(worktree)).exchange()


def reflog_inside(worktree: str) -> list[tuple[str, str]]:
    return PrivateRepository(Sandbox(worktree)).reflog()


def kept_references(worktree: str) -> str:
    return PrivateRepository(Sandbox(worktree)).kept
