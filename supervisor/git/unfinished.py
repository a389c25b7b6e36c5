"""Notes that a worktree is being made, so that half of one can be taken back, even after a crash.

The repository's lock allows one making at a time, so one note is enough. All callers hold that lock.
"""

import contextlib
import json
import os
from dataclasses import dataclass

from sup.protocol import codec
from sup.protocol.errors import SupError
from sup.protocol.files import replace_file
from sup.supervisor.git.git import Git
from sup.supervisor.git.hiding import unhide
from sup.supervisor.git.marker import Marker, is_ours, record_directories
from sup.supervisor.git.safety import Discard, reason_to_keep, user_of
from sup.supervisor.git.trash import delete_tree, remove_empty_parents

_NAME = "sup-making"


@dataclass(frozen=True)
class Making:
    """Describes the worktree that is being made."""

    path: str
    marker: Marker
    is_new_branch: bool


def note_begun(common: str, making: Making) -> None:
    replace_file(os.path.join(common, _NAME), codec.encode(making).encode())


def note_over(common: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(common, _NAME))


def cut_short(common: str) -> Making | None:
    """Gives the making that a killed command left behind."""
    try:
        with open(os.path.join(common, _NAME), "rb") as file:
            return codec.decode(Making, json.load(file))
    except (FileNotFoundError, ValueError):  # Git is not started before the note is whole.
        return None


def has_been_used(common: str, making: Making) -> bool:
    """Says whether somebody may have taken what was left for a whole worktree, and worked in it."""
    record = _record_of(common, making.path)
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


def take_back(common: str, making: Making) -> None:
    """Deletes the worktree in whatever state it is, and its branch if that is new and has not moved."""
    path, branch = making.path, making.marker.branch
    if record := _record_of(common, path):
        if os.path.isdir(path) and not _is_a_strangers(common, path):
            delete_tree(path)
        delete_tree(record)
    with contextlib.suppress(OSError):
        os.rmdir(path)
    unhide(path)
    remove_empty_parents(path, branch)
    if making.is_new_branch and Git(common).tip(branch) == making.marker.first_commit:
        # Git refuses if it is checked out elsewhere by now.
        Git(common, ("--git-dir=.",)).without_hooks().attempt("branch", "-D", branch)
    note_over(common)


def _record_of(common: str, path: str) -> str | None:
    return record_directories(common).get(path)


def _is_a_strangers(common: str, path: str) -> bool:
    """Says whether the place has since been taken by something that is not this repository's."""
    try:
        return not os.path.isfile(os.path.join(path, ".git")) or Git(path).common_directory() != common
    except SupError:
        return False
