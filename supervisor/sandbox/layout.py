"""Turns rules about paths into bubblewrap's mounts. Of two rules, that for the longer path wins."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple


class Access(Enum):
    """Says what the sandbox has at a path."""

    READ = auto()
    WRITE = auto()
    HIDDEN = auto()  # It has nothing.
    SCRATCH = auto()  # It has an empty folder in memory.
    PRIVATE = auto()  # It has its own, which is kept for the next time.
    # It has its own folder, with the real one's entries to read. Unlike those of a folder that is mounted whole,
    # they stay as they are when somebody outside adds an entry or replaces one.
    FILLED = auto()


_COVERING = (Access.HIDDEN, Access.SCRATCH, Access.PRIVATE)
_STORED = (Access.PRIVATE, Access.FILLED)


class _Rule(NamedTuple):
    access: Access
    source: Path | None = None  # This is mounted in place of what is at the path.


class Layout:
    """Collects the rules for one sandbox, in which all else can be read. Paths must have no links in them."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._rules = {Path("/"): _Rule(Access.READ)}

    def set(self, path: Path, access: Access, source: Path | None = None) -> None:
        self._rules[path] = _Rule(access, source)

    def drop(self, path: Path) -> None:
        del self._rules[path]

    def is_stored(self, path: Path) -> bool:
        return self._access(path) in _STORED

    def _ruling(self, path: Path) -> Path:
        return next(each for each in (path, *path.parents) if each in self._rules)

    def _access(self, path: Path) -> Access:
        return self._rules[self._ruling(path)].access

    def reveal(self, path: Path, *, even_hidden: bool = False) -> bool:
        """Lets the sandbox read a path within a folder that it does not see, and says whether it sees the path."""
        if (access := self._access(path)) not in _COVERING:
            return True
        if path in self._rules or (access is Access.HIDDEN and not even_hidden):
            return False
        self.set(path, Access.READ)
        return True

    def stored(self, path: Path) -> Path:
        """Gives the place outside of a private path, and makes the folders that lead there."""
        place = self._store
        for part in path.parts[1:]:
            _make_folder(place)
            place /= part
        _make_folder(place.parent)
        return place

    def link(self, path: Path, target: Path) -> None:
        """Makes a link in a private folder. Bubblewrap's own way fails once the link is there."""
        place = self.stored(path)
        if not (place.is_symlink() and place.readlink() == target):
            _clear(place)
            with contextlib.suppress(FileExistsError):
                place.symlink_to(target)

    def arguments(self) -> list[str]:
        self._fill_ways_to_private()
        for folder in [path for path, rule in self._rules.items() if rule.access is Access.FILLED]:
            self._fill(folder)
        paths = sorted(self._rules, key=lambda path: path.parts)[1:]
        return [str(word) for path in paths for word in self._mount(path)]

    def _fill_ways_to_private(self) -> None:
        """Lets a program make its private folder, as `~/.config/x`, where the user has none."""
        for path in [path for path, rule in self._rules.items() if rule.access is Access.PRIVATE]:
            top = self._ruling(path.parent)
            if self._rules[top].access is Access.FILLED:
                for folder in path.parents[: len(path.parts) - len(top.parts) - 1]:
                    self.set(folder, Access.FILLED)

    def _fill(self, folder: Path) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    self.link(Path(entry), Path(entry).readlink())
                elif entry.is_dir() or entry.is_file():
                    self._rules.setdefault(Path(entry), _Rule(Access.READ))

    def _mount(self, path: Path) -> Iterator[str | Path]:
        (access, source), around = self._rules[path], self._access(path.parent)
        match access:
            case Access.READ | Access.WRITE:
                if around in _STORED and os.path.exists(source or path):
                    self._make_room(path, os.path.isdir(source or path))
                yield from ("--ro-bind-try" if access is Access.READ else "--bind-try", source or path, path)
            case Access.SCRATCH:
                yield from ("--tmpfs", path)
            case Access.HIDDEN if around in (*_COVERING, Access.FILLED):
                pass
            case Access.PRIVATE | Access.FILLED if around in _STORED:
                if os.path.isdir(path):
                    _make_folder(self.stored(path))
            case Access.PRIVATE | Access.FILLED if os.path.isdir(path):
                _make_folder(place := self.stored(path))
                yield from ("--bind", place, path)
            case _ if os.path.isdir(path):
                yield from ("--tmpfs", path)
            case _ if os.path.exists(path):
                yield from ("--ro-bind", os.devnull, path)

    def _make_room(self, path: Path, is_folder: bool) -> None:
        """Clears away what an earlier sandbox has left where a mount is to go, if that is of another kind."""
        place = self.stored(path)
        if place.is_symlink() or (os.path.exists(place) and place.is_dir() != is_folder):
            _clear(place)


def _make_folder(place: Path) -> None:
    """Follows no link, since one that was made inside could lead anywhere."""
    if place.is_symlink() or not place.is_dir():
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            place.unlink()
        place.mkdir(0o700, exist_ok=True)


def _clear(place: Path) -> None:
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    else:
        place.unlink(missing_ok=True)
