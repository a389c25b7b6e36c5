"""Knows the untracked files in a worktree that are not a task's work: caches, and what a setup or a check wrote."""

import contextlib
import functools
import json
import os
import re
import stat
from collections.abc import Iterable, Mapping
from enum import StrEnum

from sup.protocol.files import replace_file
from sup.supervisor.git.git import Git
from sup.supervisor.git.python_path.sitecustomize import CACHE_FOLDER

# A larger file is known by its size and time, since each diff would otherwise read it.
_LARGEST_READ = 1 << 20
_STAMP = "size and time "
_CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"


class Source(StrEnum):
    """Says where a file has come from. The value names the record, which lies beside the marker."""

    COPY = "sup-copies"
    SETUP = "sup-setup-files"
    CHECK = "sup-check-files"
    FAILED_CHECK = "sup-failed-check-files"  # These are the check's too. Only those that git sees are noted.
    # This is what a merge's hook wrote, and what was ignored until the base brought other rules. It may be the user's.
    MERGE = "sup-merge-files"


# A removal may delete the unchanged ignored files of these.
SPARE = (Source.COPY, Source.SETUP, Source.CHECK)


class Untracked:
    """Lists the untracked files of a checkout. The name of a repository among them ends with a slash."""

    def __init__(self, git: Git, *, with_ignored: bool = False) -> None:
        options = () if with_ignored else ("--exclude-standard",)
        done = git.with_variables(LC_ALL="C").checked("ls-files", "-z", "--others", *options)
        is_cache = Caches(git.directory).has
        self.names = {name for name in done.output.split("\0") if name and not is_cache(name)}
        # Git only warns of these.
        self.unreadable = re.findall(r"could not open directory '(.*)': ", done.complaint)


class Caches:
    """Recognises Python's caches, and the folders that a tool has tagged as https://bford.info/cachedir says."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._is_in_cache = functools.cache(self._look_up)

    def has(self, name: str) -> bool:
        return self._is_in_cache(name.rpartition("/")[0])

    def _look_up(self, folder: str) -> bool:
        return bool(folder) and (self.has(folder) or self._look_at(folder))

    def _look_at(self, folder: str) -> bool:
        tag = os.path.join(self._path, folder, "CACHEDIR.TAG")
        if os.path.isfile(tag):
            with contextlib.suppress(OSError), open(tag, "rb") as file:
                return file.read(len(_CACHE_SIGNATURE)) == _CACHE_SIGNATURE
        return os.path.basename(folder) in ("__pycache__", CACHE_FOLDER)


class Record:
    """Holds the fingerprints of the files that one source has put in a worktree."""

    def __init__(self, git: Git, source: Source) -> None:
        self._path = git.directory
        self._file = os.path.join(git.own_directory(), source)
        self.fingerprints: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError, ValueError), open(self._file, "rb") as file:
            self.fingerprints = dict(json.load(file))

    def unchanged(self, names: Iterable[str]) -> set[str]:
        """Picks the files that are as the source left them."""
        return {name for name in names if name in self.fingerprints and self._is_unchanged(name)}

    def _is_unchanged(self, name: str) -> bool:
        known = self.fingerprints[name]
        return known == _fingerprint(os.path.join(self._path, name), known.startswith(_STAMP))

    def add(self, names: Mapping[str, bool]) -> None:
        """Notes the files as they are now. Each says whether git ignores it: those may be too many to read."""
        for name, is_ignored in names.items():
            with contextlib.suppress(OSError):
                path = os.path.join(self._path, name)
                is_stamped = is_ignored or os.lstat(path).st_size > _LARGEST_READ
                if fingerprint := _fingerprint(path, is_stamped):
                    self.fingerprints[name] = fingerprint
        if names:
            replace_file(self._file, json.dumps(self.fingerprints).encode())


def _fingerprint(path: str, is_stamped: bool) -> str | None:
    import hashlib  # Few commands need it, and it is slow to import.

    with contextlib.suppress(OSError):
        facts = os.lstat(path)
        if stat.S_ISLNK(facts.st_mode):
            return f"link to {os.readlink(path)}"
        if stat.S_ISDIR(facts.st_mode):
            # This is a repository, of which only a clean one can be seen to be unchanged.
            is_clean = (
                Git(path)
                .without_hooks()
                .ask("--no-optional-locks", "status", "--porcelain", "-unormal", "--ignored")
                == ""
            )
            return Git(path).ask("rev-parse", "HEAD", "--all") if is_clean else None
        if stat.S_ISREG(facts.st_mode) and is_stamped:
            return f"{_STAMP}{facts.st_size} {facts.st_mtime_ns}"
        if stat.S_ISREG(facts.st_mode):
            # A merge goes by the access time to tell whether its check has read the file.
            unnoticed = getattr(os, "O_NOATIME", 0) if facts.st_uid == os.geteuid() else 0
            with open(os.open(path, os.O_RDONLY | unnoticed), "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def unchanged_among(git: Git, names: Iterable[str], *sources: Source) -> set[str]:
    """Picks the files that one of the sources has written, and nobody has changed since."""
    rest, found = set(names), set[str]()
    for source in sources:
        found |= Record(git, source).unchanged(rest - found) if rest - found else set()
    return found


class Watch:
    """Tells which new files a step has written, such as a setup or a check. It begins when it is made."""

    def __init__(self, git: Git, source: Source) -> None:
        self._git = git.without_hooks()
        self._source = source
        before = self._list()
        # The step may write again what it wrote before. What others have put there, the user may be editing.
        self._known = unchanged_among(self._git, before, source)
        if source is Source.CHECK:
            # A file that a setup wrote, and that git sees, would otherwise be merged as the task's.
            self._known |= unchanged_among(self._git, Untracked(self._git).names, Source.SETUP)
        self._others = before - self._known

    def _list(self) -> set[str]:
        return Untracked(self._git, with_ignored=self._source in SPARE).names

    def note_new_files(self, *, is_failed_check: bool = False) -> None:
        written = self._list() - self._others
        written -= unchanged_among(self._git, written & self._known, self._source, Source.SETUP)
        if written:
            seen = Untracked(self._git).names
            Record(self._git, self._source).add({name: name not in seen for name in written})
            if is_failed_check:
                Record(self._git, Source.FAILED_CHECK).add(dict.fromkeys(written & seen, False))
