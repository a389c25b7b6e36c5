"""Removes a worktree that has been merged."""

import os
from pathlib import Path

from sup.supervisor.git.git import Git
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.merge_git import MergeGit, shielded
from sup.supervisor.git.removal import remove_if_spare
from sup.supervisor.git.safety import ignored_files, reason_to_keep, user_of

_REMOVING = "sup-removing"


def remove_merged(path: str, discard: bool) -> str | None:
    """Removes the worktree, with its ignored files if `discard`, or returns why it is kept."""
    note = Path(Git(path).own_directory(), _REMOVING)
    with shielded():
        note.touch()
        kept = remove_if_spare(path, "ignored" if discard else None)
        reason = kept.reason if kept else None
        note.unlink(missing_ok=True)
    return reason


def undo_removal(git: MergeGit) -> None:
    """Brings back what a removal that was killed has deleted, or a merge would take that for the agent's work."""
    note = Path(git.own_directory(), _REMOVING)
    if note.exists():
        git.run("checkout-index", "-z", "--stdin", input=git.run("ls-files", "-z", "--deleted"))
        note.unlink()


def files_that_keep(path: str) -> list[str]:
    """Lists the worktree's ignored files, if nothing else keeps it from being removed."""
    marker = read_marker(path) if os.path.isdir(path) else None
    if marker is None or user_of(path) or reason_to_keep(path, marker, "ignored"):
        return []
    return ignored_files(path)
