"""Brings the files that a task has made to this machine. Nothing that the host says of a name is trusted."""

import contextlib
import functools
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from sup.protocol.hosts import Progress
from sup.protocol.messages.worktrees import Fetched
from sup.supervisor.git.git import Git, folders_above, is_within, refusal
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.notes import Note
from sup.supervisor.git.results import (
    GONE,
    id_of,
    is_folder,
    note_taken,
    results_of,
    stamp_at,
    stamp_of,
    taken_of,
)
from sup.supervisor.sync.channel import Channel

# These parts of a name are no file's, or some file systems take them for `.git`.
_ODD_PART = re.compile(r"\.{0,2}|(\.git[. ]*|git~1)(:.*)?", re.IGNORECASE | re.DOTALL)
_UNSEEN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_HASHED_AT_ONCE = 200
# Each file waits for the disk, which can serve many in one go.
_SYNCED_AT_ONCE = 16
_CLAIMED = (
    "another task has made a file of that name too; fetch each task by its id, with a --to DIR of its own"
)
_CHANGED_HERE = "it differs here; --force overwrites it, and --to DIR puts it elsewhere"


@dataclass(frozen=True)
class Asked:
    worktree: str
    paths: list[str]  # These are relative to the top. An empty one stands for everything.


@dataclass(frozen=True)
class _Entry:
    name: str
    stamp: str
    size: int = 0
    mode: int = 0
    link: str | None = None
    modified: int = 0


@dataclass(frozen=True)
class _Brought:
    """Has a file's stamp on the host, and that of its copy here."""

    there: str
    here: str


class Fetch:
    """Runs one transfer. The folder `memory` says what earlier ones have brought."""

    def __init__(
        self,
        task: str,
        top: str,
        memory: str,
        versions: dict[str, str],
        force: bool,
        claimed: Container[str] = (),
    ) -> None:
        self._top, self._memory, self._versions, self._force = top, memory, versions, force
        self._below = os.path.join(top, "")
        self._claimed = claimed  # The same command has brought these paths from another directory.
        self._brought: dict[str, _Brought] = {}
        # A git directory need not be called `.git`.
        own = (
            Git(top).ask("rev-parse", "--path-format=absolute", "--git-common-dir")
            if os.path.isdir(top)
            else None
        )
        self._git_directory = own and os.path.realpath(own)
        self._taken: dict[str, str] = {}
        # The way to a folder is looked at once for a run of its files, since none of those can change that way.
        self._obstacle_on_way_to = functools.lru_cache(1)(self._look_at_way)
        self._make_folder = functools.lru_cache(1)(functools.partial(os.makedirs, exist_ok=True))
        self.outcome = Fetched(
            task=task, directory=top, files=[], bytes=0, unchanged=[], deleted=[], links=[], refused={}
        )

    def run(self, channel: Channel, host: str, asked: Asked, progress: Progress) -> set[str]:
        """Gives the paths under which the task has made nothing."""
        channel.send(asked)
        key = os.fsencode(f"{host}\0{asked.worktree}\0{channel.receive(str)}\0{self._top}")
        note = Note(self._memory, hashlib.sha256(key).hexdigest()[:32], dict[str, _Brought])
        earlier, paths = note.read() or {}, set(asked.paths)
        self._brought = dict(earlier)
        entries = [each for each in channel.receive(list[_Entry]) if _is_at(each.name, paths)]
        seen = {entry.name: here for entry in entries if (here := self._stamp_to_replace(entry))}
        coming = [entry for entry in entries if entry.name in seen]
        coming = self._without_conflicts(channel, coming, seen)
        channel.send([entry.name for entry in coming if entry.link is None])
        self._obstacle_on_way_to.cache_clear()
        try:
            with progress(sum(entry.size for entry in coming)) as advance:
                for entry in coming:
                    self._receive(channel, entry, seen[entry.name], advance)
        finally:
            if self._brought != earlier:
                note.write(self._brought)
        self._write_through()
        channel.send(self._taken)
        channel.receive(bool)
        return paths - _paths_to(each.name for each in entries)

    def _write_through(self) -> None:
        """The host may delete its own files as soon as it has been told."""
        from concurrent.futures import ThreadPoolExecutor  # It is slow to import, and the host needs none.

        paths = sorted(self._below + name for name in _paths_to(self.outcome["files"]))
        with ThreadPoolExecutor(_SYNCED_AT_ONCE) as pool:
            shares = (paths[first::_SYNCED_AT_ONCE] for first in range(min(len(paths), _SYNCED_AT_ONCE)))
            list(pool.map(_sync_all, shares))

    def _path(self, entry: _Entry) -> str:
        return self._below + entry.name

    def _stamp_to_replace(self, entry: _Entry) -> str | None:
        """Gives the stamp of what is here if the entry is to come, and otherwise notes why it is not."""
        refused, path = self.outcome["refused"], self._path(entry)
        if not _is_plain_name(entry.name) or (self._git_directory and is_within(path, self._git_directory)):
            refused[entry.name] = "a host may not write there"
        elif entry.stamp == GONE:
            self._taken[entry.name] = GONE
            self.outcome["deleted"] += [entry.name] * os.path.lexists(path)
        elif cause := self._obstacle(entry):
            refused[entry.name] = cause
        elif is_folder(here := stamp_at(path)):
            refused[entry.name] = "it is a folder here; move that, or use --to DIR"
        elif entry.link is not None and not _stays_inside(entry.name, entry.link):
            self._taken[entry.name] = entry.stamp
            self.outcome["links"].append(entry.name)
        elif self._brought.get(entry.name) == _Brought(entry.stamp, here):
            self._is_here(entry, entry.stamp, here, self.outcome["unchanged"])
        else:
            return here
        return None

    def _obstacle(self, entry: _Entry) -> str | None:
        return self._obstacle_on_way_to(entry.name.rpartition("/")[0])

    def _look_at_way(self, last: str) -> str | None:
        for folder in folders_above(f"{last}/") if last else ():
            if os.path.islink(path := os.path.join(self._top, folder)):
                return (
                    f"{folder} is a link here, which a host may not write through; --to DIR puts it elsewhere"
                )
            if os.path.lexists(path) and not os.path.isdir(path):
                return f"{folder} is a file here; move that, or use --to DIR"
        return None

    def _is_here(self, entry: _Entry, there: str, here: str, among: list[str]) -> None:
        self._brought[entry.name] = _Brought(there, here)
        self._taken[entry.name] = there
        among.append(entry.name)

    def _without_conflicts(
        self, channel: Channel, entries: list[_Entry], seen: dict[str, str]
    ) -> list[_Entry]:
        ours = {name for name, known in self._brought.items() if seen.get(name) == known.here}
        doubts = [each for each in entries if seen[each.name] != GONE and each.name not in ours]
        ours = {each.name for each in doubts} if self._force else self._as_in_snapshot(doubts)
        doubts = [each for each in doubts if each.name not in ours or self._path(each) in self._claimed]
        alike = [each.name for each in doubts if os.lstat(self._path(each)).st_size == each.size]
        channel.send(alike)
        digests = dict(zip(alike, channel.receive(list[str | None]), strict=True))
        for entry in doubts:
            if (digest := digests.get(entry.name)) and digest == _digest(self._path(entry)):
                self._is_here(entry, entry.stamp, seen[entry.name], self.outcome["unchanged"])
            else:
                self.outcome["refused"][entry.name] = (
                    _CLAIMED if self._path(entry) in self._claimed else _CHANGED_HERE
                )
        settled = {entry.name for entry in doubts}
        return [entry for entry in entries if entry.name not in settled]

    def _as_in_snapshot(self, entries: list[_Entry]) -> set[str]:
        git, found = Git(self._top), set[str]()
        entries = [entry for entry in entries if entry.name in self._versions]
        for link in (entry for entry in entries if os.path.islink(self._path(entry))):
            if (
                git.run("hash-object", "--stdin", input=os.readlink(self._path(link)))
                == self._versions[link.name]
            ):
                found.add(link.name)
        files = [entry for entry in entries if stat.S_ISREG(os.lstat(self._path(entry)).st_mode)]
        for start in range(0, len(files), _HASHED_AT_ONCE):
            part = files[start : start + _HASHED_AT_ONCE]
            ids = git.lines("hash-object", "--", *(entry.name for entry in part))
            found.update(
                entry.name for entry, id in zip(part, ids, strict=True) if id == self._versions[entry.name]
            )
        return found

    def _receive(self, channel: Channel, entry: _Entry, seen: str, advance: Callable[[int], object]) -> None:
        there = entry.stamp if entry.link is not None else channel.receive(str)
        # A link that has just come may be in the way.
        cause = "it is gone there, or cannot be read" if there == GONE else self._obstacle(entry)
        if cause:
            if entry.link is None and there != GONE:
                with open(os.devnull, "wb") as nowhere:
                    channel.receive_file(nowhere, advance)
            self.outcome["refused"][entry.name] = cause
            return
        self._make_folder(folder := os.path.dirname(path := self._path(entry)))
        draft, is_placed = f"{folder}/.sup-get-{os.getpid()}", False
        try:
            if entry.link is not None:
                os.symlink(entry.link, draft)
            else:
                mode = entry.mode & 0o777 | 0o600
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                    channel.receive_file(file, advance)
                # Results keep their order in time. A source file must be newer than what was built from it here.
                if entry.name not in self._versions:
                    os.utime(draft, ns=(now := time.time_ns(), min(max(entry.modified, 0), now)))
            # The user may have saved it meanwhile, or the file system may take two of the names for one.
            if stamp_at(path) != seen:
                self.outcome["refused"][entry.name] = _CHANGED_HERE
                return
            facts = os.lstat(draft)
            os.replace(draft, path)
            is_placed = True
        finally:
            if not is_placed:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
        self._is_here(entry, there, stamp_of(facts), self.outcome["files"])
        self.outcome["bytes"] += facts.st_size


def _sync_all(paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if not os.path.islink(path):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _paths_to(names: Iterable[str]) -> set[str]:
    """Gives the names with all the folders that lead to them. The top's name is empty."""
    found = set[str]()
    for name in names:
        while name not in found:
            found.add(name)
            name = name.rpartition("/")[0]
    return found


def _is_at(name: str, paths: set[str]) -> bool:
    return "" in paths or not paths.isdisjoint(_paths_to([name]))


def _is_plain_name(name: str) -> bool:
    parts = _UNSEEN.sub("", name).split("/")
    return not (any(map(_ODD_PART.fullmatch, parts)) or "\0" in name or parts[0].casefold() == ".sup")


def _stays_inside(name: str, link: str) -> bool:
    """Takes `..` only at the start, since after another link it might lead anywhere."""
    rest = re.sub(r"\A(\.\.?/)+", "", f"{link}/")
    target = os.path.normpath(os.path.join(os.path.dirname(name), link))
    return ".." not in rest.split("/") and _is_plain_name(target)


def _digest(path: str) -> str | None:
    with contextlib.suppress(OSError):
        if os.path.islink(path):
            return f"link to {os.readlink(path)}"
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


# On the host


def snapshot_in(worktree: str) -> str:
    if not os.path.isdir(worktree) or not (marker := read_marker(worktree)):
        raise refusal(
            f"the task's directory {worktree} is not on the host; it was removed, or is yet to be made"
        )
    return marker.first_commit


def serve_files(channel: Channel) -> None:
    asked = channel.receive(Asked)
    top, git = asked.worktree, Git(asked.worktree)
    snapshot = snapshot_in(top)
    results, paths = results_of(top, snapshot, filter(None, asked.paths)), set(asked.paths)
    # The task may have undone a change that has been fetched.
    names = sorted(results.keys() | taken_of(git).files)
    channel.send(id_of(git))
    channel.send([_entry(top, name) for name in names if _is_at(name, paths)])
    channel.send([_digest(os.path.join(top, name)) for name in channel.receive(list[str])])
    for name in channel.receive(list[str]):
        with contextlib.ExitStack() as held:
            try:
                file = held.enter_context(open(os.path.join(top, name), "rb", buffering=0))
            except OSError:
                channel.send(GONE)
                continue
            channel.send(stamp_of(os.fstat(file.fileno())))
            channel.send_file(file)
    note_taken(git, channel.receive(dict[str, str]))
    channel.send(True)


def _entry(top: str, name: str) -> _Entry:
    try:
        facts = os.lstat(path := os.path.join(top, name))
        link = os.readlink(path) if stat.S_ISLNK(facts.st_mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return _Entry(name, GONE)
    if stat.S_ISDIR(facts.st_mode):
        return _Entry(name, GONE)
    if link and is_within(link, top):
        link = os.path.relpath(link, os.path.dirname(path))
    return _Entry(name, stamp_of(facts), facts.st_size, facts.st_mode, link, facts.st_mtime_ns)
