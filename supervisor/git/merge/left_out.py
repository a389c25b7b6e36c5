"""Keeps the files that a merge leaves out away from its check, which must not pass thanks to them."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sup.supervisor.git.changes import new_files
from sup.supervisor.git.folders import delete_tree
from sup.supervisor.git.generated import Record, Source
from sup.supervisor.git.git import Git, shielded

# Such a folder lies in the worktree, so that a move is one rename, and what a kill leaves there keeps the worktree.
_PREFIX = ".sup-left-out-"
_FILES = "files"


@contextlib.contextmanager
def set_aside(git: Git) -> Iterator[set[str]]:
    """Gives the names of the files, which are away until the block ends."""
    try:
        if names := new_files(git).left_out:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=git.directory))
            (folder / ".gitignore").write_text("*\n")
            for name in names:
                (place := folder / _FILES / name).parent.mkdir(parents=True, exist_ok=True)
                Path(git.directory, name).rename(place)
        yield names
    finally:
        with shielded():
            put_back(git)


def put_back(git: Git) -> None:
    """Also serves after a kill. What cannot go back stays in the folder, as ignored files."""
    top = Path(git.directory)
    for folder in top.glob(f"{_PREFIX}*"):
        if _is_folder(folder):
            # A check's file gives way to what the next check has written. The others may be the user's.
            precious = {top / name for name in Record(git, Source.MERGE).fingerprints}
            if not _is_folder(folder / _FILES) or _move_back(folder / _FILES, top, precious):
                delete_tree(str(folder))


def _move_back(aside: Path, home: Path, precious: set[Path]) -> bool:
    """Says whether all that is worth keeping is back."""
    is_whole = True
    for entry in list(aside.iterdir()):
        if not os.path.lexists(place := home / entry.name):
            entry.rename(place)
        elif _is_folder(entry) and not os.path.lexists(entry / ".git"):
            is_whole &= _is_folder(place) and _move_back(entry, place, precious)
        else:
            is_whole &= place not in precious
    return is_whole


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
