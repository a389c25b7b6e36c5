"""Reads and writes a task's lock, start mark and exit record, which say what became of a worker."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from typing import Any

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory, take_lock
from sup.protocol.messages.reports import Mark, Report

TASK_FORMAT = 1
_BLANK_RECORD = b" " * 8192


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
