"""Keeps what sup knows of a worktree that it made."""

import contextlib
import json
import os
from dataclasses import dataclass
from typing import Annotated

from sup.protocol import codec
from sup.protocol.codec import Key
from sup.protocol.files import replace_file
from sup.supervisor.git.git import Git

# The marker lies in git's own directory for the worktree, so that it lasts exactly as long as the worktree does.
_NAME = "sup-made"


@dataclass(frozen=True, kw_only=True)
class Marker:
    """Records that sup made a worktree. Release 0.1 wrote the first three fields, so the others need defaults."""

    first_commit: Annotated[str, Key("base")]
    branch: str
    made_branch: bool
    base_branch: str | None = None
    # The work begins after this commit. That is the first one, unless the branch had work when sup took it up.
    foundation: str | None = None
    is_from_remote: bool = False
    # This is the repository's default branch, if it lacked commits of the base then.
    trunk: str | None = None
    merged: str | None = None  # Release 0.2 noted its last merge here.

    @property
    def is_own_branch(self) -> bool:
        """Says whether the branch exists only for the worktree's sake."""
        return self.made_branch and not self.is_from_remote


def read_marker(path: str) -> Marker | None:
    return _marker_in(Git(path).own_directory())


def _marker_in(directory: str) -> Marker | None:
    try:
        with open(os.path.join(directory, _NAME), "rb") as file:
            return codec.decode(Marker, json.load(file))
    except (OSError, ValueError):
        return None


def record_directories(common: str) -> dict[str, str]:
    """Gives git's own directory for each linked worktree, also for one that is deleted or half made."""
    records = {}
    folder = os.path.join(common, "worktrees")
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        record = os.path.join(folder, name)
        with contextlib.suppress(OSError), open(os.path.join(record, "gitdir"), "rb") as file:
            link = os.path.join(record, os.fsdecode(file.read().removesuffix(b"\n")))
            records[os.path.dirname(os.path.normpath(link))] = record
    return records


def markers_of(common: str) -> dict[str, Marker]:
    """Gives the marker of each worktree that sup made in a repository, by the worktree's path."""
    markers = {path: _marker_in(record) for path, record in record_directories(common).items()}
    return {path: marker for path, marker in markers.items() if marker}


def is_ours(path: str) -> bool:
    """Says whether sup made the worktree. It raises if git cannot tell."""
    return os.path.isdir(path) and read_marker(path) is not None


def write_marker(path: str, marker: Marker) -> None:
    replace_file(os.path.join(Git(path).own_directory(), _NAME), codec.encode(marker).encode())


def pending_setup(path: str) -> str:
    """Names the file that lies beside the marker until the setup has succeeded. It is also the setup's lock."""
    return os.path.join(Git(path).own_directory(), "sup-setup-pending")
