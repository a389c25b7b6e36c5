"""Reads and writes the files of a task's attempts: the lock, the start marks, the exit records and the mailbox."""

import contextlib
import fcntl
import json
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory, take_lock
from sup.protocol.messages.orders import Start
from sup.protocol.messages.reports import Mark, Report

TASK_FORMAT = 1
_BLANK_RECORD = b" " * 8192
INDEXED_ATTEMPTS = 10_000
_ATTEMPTS_WITH_FILES = 3
_FILE_OF_ATTEMPT = re.compile(r"(started|exit)\.([0-9]+)(?:\.room)?")
# The index is a ring of entries, each with an attempt and the position at which its output starts.
_INDEX = "attempts"
_ENTRY = struct.Struct("<qq")
# This stands in for the position of an attempt that ended before it could print.
NEVER_RAN = -1
_Contents = TypeVar("_Contents")


class TaskFiles:
    """Gives access to the files of one attempt, in the directory with a path or in one that is held."""

    def __init__(self, directory: str | Directory, attempt: int) -> None:
        self._directory = Directory(directory) if isinstance(directory, str) else directory
        self.directory = self._directory.path
        self._mark = f"started.{attempt}"
        self._record = f"exit.{attempt}"
        self._room = f"exit.{attempt}.room"

    def lock(self) -> int | None:
        """Takes the task's lock, and returns the descriptor that holds it, or None if another process has it."""
        descriptor = self._directory.open_descriptor("lock", os.O_RDWR | os.O_CREAT)
        if take_lock(descriptor):
            return descriptor
        os.close(descriptor)
        return None

    @contextlib.contextmanager
    def inspection(self) -> Iterator[bool]:
        """Yields whether a worker holds the lock. If none does, none can start before the block ends."""
        # A shared lock needs no permission to write, which the file may have lost.
        descriptor = self._directory.open_descriptor("lock", os.O_RDONLY | os.O_CREAT)
        try:
            yield not take_lock(descriptor, kind=fcntl.LOCK_SH)
        finally:
            os.close(descriptor)

    def directory_id(self) -> str:
        """Names the directory itself, wherever it is moved. A copy of it has another name."""
        return file_id(self._directory.stat())

    def claim(self) -> bool:
        """Creates the start mark. Of all who try, one succeeds, and only it may run the command."""
        try:
            os.close(self._directory.open_descriptor(self._mark, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return False
        return True

    def give_up_claim(self) -> None:
        self._directory.delete(self._mark)

    def is_mark_empty(self) -> bool:
        with self._directory.open(self._mark, "rb") as file:
            return not file.read(1)

    def add_to_mark(self, mark: Mark) -> None:
        """Appends the fields that are set."""
        self._write(self._mark, os.O_CREAT | os.O_APPEND, _versioned(mark) + b"\n")

    def read_mark(self) -> Mark | None:
        """Reads the facts that are marked so far, or gives None if nobody has claimed this attempt."""
        try:
            with self._directory.open(self._mark, "rb") as file:
                lines = file.readlines()
        except FileNotFoundError:
            return None
        facts = (self._parse(line, Mark) for line in lines)
        return codec.decode(Mark, {key: value for each in facts for key, value in each.items()})

    def reserve_record(self) -> None:
        """Takes the exit record's blocks now, so that a disk which fills later cannot lose the outcome."""
        self._write(self._room, os.O_CREAT | os.O_TRUNC, _BLANK_RECORD)

    def write_record(self, report: Report) -> None:
        """Writes the exit record over the reserved blocks, and only then gives the file its name."""
        self._write(self._room, 0, _versioned(report), is_whole_file=True)
        self._directory.rename(self._room, self._record)

    def _write(self, name: str, flags: int, data: bytes, is_whole_file: bool = False) -> None:
        descriptor = self._directory.open_descriptor(name, os.O_WRONLY | flags)
        try:
            written = 0
            while written < len(data):
                written += os.write(descriptor, data[written:])
            if is_whole_file:
                os.ftruncate(descriptor, written)
        finally:
            os.close(descriptor)

    def read_record(self) -> Report | None:
        with contextlib.suppress(FileNotFoundError), self._directory.open(self._record, "rb") as file:
            if facts := self._parse(file.read(), Report):
                return codec.decode(Report, facts)
        return None

    def has_record(self) -> bool:
        """Says whether the exit record's file is there, which it also is when it cannot be understood."""
        return os.path.exists(os.path.join(self.directory, self._record))

    def _parse(self, data: bytes, kind: type[Mark | Report]) -> dict[str, Any]:
        """Gives the fields, or none if they were cut short by a crash or are otherwise damaged."""
        try:
            facts = json.loads(data)
        except (ValueError, RecursionError):
            return {}
        if not (isinstance(facts, dict) and isinstance(facts.get("format"), int)):
            return {}
        if facts["format"] > TASK_FORMAT:
            raise SupError(
                Code.VERSION,
                f"{self.directory} has format {facts['format']}, and this sup reads {TASK_FORMAT}; upgrade sup",
            )
        return facts if codec.conforms(facts, kind) else {}


def file_id(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def _versioned(facts: Mark | Report) -> bytes:
    return codec.encode({"format": TASK_FORMAT} | codec.as_dict(facts)).encode("ascii")


class History:
    """Gives access to the start marks and exit records of all attempts of a task."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory

    def has_attempt_after(self, attempt: int) -> bool:
        """Says whether a later attempt has been claimed, in which case a missing start mark may have been pruned."""
        return any(kind == "started" and number > attempt for _, kind, number in self._files())

    def prune(self) -> None:
        """Deletes the files of all but the latest attempts. If that fails, the next attempt tries again."""
        with contextlib.suppress(OSError):
            files = self._files()
            latest = sorted(number for _, kind, number in files if kind == "started")[-_ATTEMPTS_WITH_FILES:]
            for name, kind, number in sorted(files, key=lambda file: file[2]):
                if latest and number < latest[0]:
                    if kind == "started":
                        self._add_to_index(number)
                    self._directory.delete(name)

    def log_start(self, attempt: int) -> int | None:
        """Gives the position at which an attempt's output starts, `NEVER_RAN`, or None if that is not known."""
        if attempt == 1:
            return 0
        # The mark is read first, because it is deleted only once the index has its entry.
        marked = self._marked_start(attempt)
        indexed = self._indexed_start(attempt) if marked in (None, NEVER_RAN) else None
        return marked if indexed is None else indexed

    def _files(self) -> list[tuple[str, str, int]]:
        matches = map(_FILE_OF_ATTEMPT.fullmatch, self._directory.names())
        return [(match[0], match[1], int(match[2])) for match in matches if match]

    def _marked_start(self, attempt: int) -> int | None:
        try:
            mark = TaskFiles(self._directory, attempt).read_mark()
        except (OSError, SupError):
            return None
        if mark is None:
            return None
        if mark.log_start is not None:
            return mark.log_start
        # A worker of 0.1 leaves out a position of 0.
        return 0 if mark.main else NEVER_RAN

    def _indexed_start(self, attempt: int) -> int | None:
        with contextlib.suppress(OSError, struct.error), self._directory.open(_INDEX, "rb") as file:
            file.seek(_offset_of(attempt))
            number, start = _ENTRY.unpack(file.read(_ENTRY.size))
            if number == attempt:
                return int(start)
        return None

    def _add_to_index(self, attempt: int) -> None:
        if (start := self.log_start(attempt)) is not None:
            self.note_start(attempt, start)

    def note_start(self, attempt: int, start: int) -> None:
        with contextlib.suppress(OSError):
            descriptor = self._directory.open_descriptor(_INDEX, os.O_WRONLY | os.O_CREAT)
            try:
                os.pwrite(descriptor, _ENTRY.pack(attempt, start), _offset_of(attempt))
            finally:
                os.close(descriptor)


def _offset_of(attempt: int) -> int:
    return attempt % INDEXED_ATTEMPTS * _ENTRY.size


@dataclass
class Inbox:
    """Holds the orders that are not answered yet. Each is read by itself, since a worker may not know them all."""

    orders: list[Any] = field(default_factory=list)
    acknowledged: int = 0


class Mailbox:
    """Gives access to the files through which the supervisor and a worker in a Slurm job talk.

    They may lie on NFS. So each file has one writer, holds that side's whole state, and is replaced in one step. A
    reader that gets an old version, or none, only learns the news later.
    """

    def __init__(self, directory: Directory, attempt: int) -> None:
        self._directory = directory
        self.start = f"job.{attempt}"
        self.inbox = f"orders.{attempt}"
        self.report = f"report.{attempt}"

    def names(self) -> list[str]:
        """Lists the directory. Opening it also makes NFS drop what it remembers of the names in it."""
        return self._directory.names()

    def read_start(self) -> Start | None:
        return self._read(self.start, Start)

    def read_inbox(self) -> Inbox | None:
        return self._read(self.inbox, Inbox)

    def read_report(self) -> Report | None:
        return self._read(self.report, Report)

    def write(self, name: str, contents: Start | Inbox | Report) -> None:
        self._directory.replace(name, codec.encode(contents).encode("ascii"), is_synced=True)

    def delete(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                self._directory.delete(name)

    def _read(self, name: str, kind: type[_Contents]) -> _Contents | None:
        """Gives None for a file that is missing, or of which only a part can be seen so far."""
        try:
            with self._directory.open(name, "rb") as file:
                return codec.decode(kind, json.load(file))
        except (FileNotFoundError, ValueError, RecursionError):
            return None
