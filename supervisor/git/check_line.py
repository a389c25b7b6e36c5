"""Keeps the check of a worktree, which guards every merge of it."""

import os
from typing import NamedTuple

from sup.supervisor.git.git import Git
from sup.supervisor.git.notes import Note


class Check(NamedTuple):
    line: str  # An empty one stands for none, whatever the default is.
    directory: str = os.curdir  # This is relative to the top of the worktree.


def note_of_check(path: str) -> Note[Check]:
    # It lies apart from the marker, since a worktree that the user made has a check too.
    return Note(Git(path).own_directory(), "sup-check", Check)


def check_of(path: str, given: str | None = None) -> str | None:
    """Gives the worktree's check. `given` is a task's `--check`, which release 0.2 did not store in the worktree."""
    if own := note_of_check(path).read():
        return own.line or None
    return given or _default_of(path).read() or default_check(path)


def default_check(path: str) -> str | None:
    return Git(path).setting("sup.check")


def _default_of(path: str) -> Note[str]:
    return Note(Git(path).own_directory(), "sup-default-check", str)


def keep_default_check(path: str) -> None:
    """Is called before a task works in the worktree, since its `git config` can change the default."""
    if _default_of(path).read() is None and (line := default_check(path)):
        _default_of(path).write(line)


def has_former_default(path: str) -> bool:
    """Says whether the worktree's check is a default that git's config no longer has."""
    kept = _default_of(path).read()
    return kept is not None and note_of_check(path).read() is None and kept != default_check(path)


def set_check(path: str, line: str, cwd: str | None = None) -> None:
    """Without `cwd`, the check runs where the last one did, if that directory is still there."""
    note = note_of_check(path)
    if cwd is None:
        cwd = os.path.join(path, before.directory) if (before := note.read()) else path
    note.write(Check(line, os.path.relpath(cwd, path) if os.path.isdir(cwd) else os.curdir))
