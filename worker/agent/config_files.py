"""Recognises the files that configure an agent, by whichever name they are reached."""

import contextlib
import itertools
import os
import string
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

# So deep in a folder of settings is a link looked for, as at `.claude/hooks/start`.
_LINK_DEPTH = 2
_MOST_ENTRIES = 2000


def _folded(path: Path) -> tuple[str, ...]:
    """Gives a path's parts as a file system that ignores case would compare them."""
    return tuple(part.casefold() for part in path.parts)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_within(path: Path, folder: Path) -> bool:
    return _folded(path)[: len(folder.parts)] == _folded(folder)


class ConfigFiles:
    """Matches files against the `config_files` of the agents' definitions.

    A relative pattern holds at any depth. One that begins with `/`, `~` or a variable names one place.
    """

    def __init__(self, patterns: Iterable[str], environment: Mapping[str, str], cwd: Path) -> None:
        self._cwd = cwd
        self._home = Path(environment.get("HOME") or os.path.expanduser("~"))
        self._patterns: list[Path] = []
        self._places: list[Path] = []
        variables = {name: value for name, value in environment.items() if value}
        for pattern in patterns:
            if not pattern.startswith(("/", "~", "$")):
                self._patterns.append(Path(pattern))
                continue
            with contextlib.suppress(KeyError):  # A variable that is not set names no place.
                place = string.Template(pattern).substitute(variables) if pattern[0] == "$" else pattern
                self._places.append(self.locate(place))

    def locate(self, path: str) -> Path:
        return self._home / path[2:] if path == "~" or path.startswith("~/") else self._cwd / path

    @property
    def first_names(self) -> set[str]:
        """Gives the names with which the relative patterns begin."""
        return {name for pattern in self._patterns for name in pattern.parts[:1]}

    def include_any(self, paths: list[Path], root: Path, links: list[Path]) -> bool:
        """Says whether writing these changes an agent's settings.

        `root` is the task's own folder, resolved. `links` lie anywhere in it, at or below one of the first names.
        """
        files = [_real(path) for path in paths]
        spellings = [
            *files,
            *(_real(path.parent) / path.name for path in paths),
            *map(self._as_written, paths),
        ]
        if any(self._is_named(spelling, root) for spelling in set(spellings)):
            return True
        if len(links) > _MOST_ENTRIES:
            return True
        linked = self._settings_at(links, root)
        known = self._existing_around(files, linked) if files else []
        places = {_real(place) for place in [*self._places, *linked, *filter(os.path.islink, known)]}
        if any(
            _is_within(file, place) and not _only_hosts(place, root, file)
            for file in files
            for place in places
        ):
            return True
        hard_linked = {_identity(file) for file in files if file.is_file() and file.stat().st_nlink > 1}
        return bool(hard_linked) and not hard_linked.isdisjoint(map(_identity, filter(os.path.exists, known)))

    def _settings_at(self, links: list[Path], root: Path) -> list[Path]:
        """Gives the links that are settings, and the settings behind the others, as behind a linked `.config`."""
        rests = {pattern.parts[at:] for pattern in self._patterns for at in range(len(pattern.parts))}
        found = []
        for link in links:
            behind = (link.joinpath(*rest[1:]) for rest in rests if fnmatchcase(link.name, rest[0]))
            found += [each for each in {link, *behind} if self._is_named(each, root)]
        return found

    def _existing_around(self, files: list[Path], linked: list[Path]) -> list[Path]:
        """Lists the settings that an agent would find from where these files are, since any may be a link to one."""
        cwd = _real(self._cwd)
        folders = {self._home, cwd, *cwd.parents, *(folder for file in files for folder in file.parents)}
        entries = [*self._places, *(folder / pattern for folder in folders for pattern in self._patterns)]
        entries += {_real(each) for each in linked}
        return [
            each
            for entry in filter(os.path.lexists, entries)
            for each in (entry, *_below(entry, _LINK_DEPTH))
        ]

    def lie_below(self, path: Path, root: Path) -> bool:
        """Says whether a folder that is moved or deleted may take settings along, or become their parent."""
        name = path.name.casefold()
        if any(name in _folded(pattern)[:-1] for pattern in self._patterns):
            return True
        inside = list(_below(_real(path), _MOST_ENTRIES))
        return len(inside) >= _MOST_ENTRIES or any(self._is_named(entry, root) for entry in inside)

    def _as_written(self, path: Path) -> Path:
        """Keeps the links that lie below the task's directory, since their names count too."""
        path = Path(os.path.normpath(path))
        return _real(self._cwd) / path.relative_to(self._cwd) if path.is_relative_to(self._cwd) else path

    def _is_named(self, file: Path, root: Path) -> bool:
        parts = _folded(file)
        # A folder of settings far above the task's own only hosts it, as `.claude/worktrees` does.
        first_end = len(root.parts) if file.is_relative_to(root) else 1
        return any(
            all(map(fnmatchcase, parts[end - len(pattern) : end], pattern))
            for pattern in map(_folded, self._patterns)
            for end in range(max(first_end, len(pattern)), len(parts) + 1)
        )


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino


def _only_hosts(place: Path, root: Path, file: Path) -> bool:
    return place in root.parents and file.is_relative_to(root)


def _below(folder: Path, depth: int) -> Iterator[Path]:
    """Yields a bounded number of the entries in a folder, the upper ones first."""

    def all_entries() -> Iterator[Path]:
        folders = [(folder, depth)]
        for current, left in folders:
            with contextlib.suppress(OSError), os.scandir(current) as entries:
                for entry in entries:
                    yield Path(entry.path)
                    if left > 1 and entry.is_dir():
                        folders.append((Path(entry.path), left - 1))

    return itertools.islice(all_entries(), _MOST_ENTRIES)
