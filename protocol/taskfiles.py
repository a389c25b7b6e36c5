"""Reads and writes the files of a task's attempts: the lock, the start marks, the exit records and the mailbox."""

import contextlib
import fcntl
import json
import os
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
