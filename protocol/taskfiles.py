"""Reads and writes a task's lock, start mark and exit record, which say what became of a worker."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from typing import Any

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.reports import Mark, Report

TASK_FORMAT = 1
_BLANK_RECORD = b" " * 8192


class TaskFiles:
    """The files of one attempt."""

    def __init__(self, directory: str, attempt: int) -> None:
        self.directory = directory
        self._lock = f"{directory}/lock"
        self._mark = f"{directory}/started.{attempt}"
        self._record = f"{directory}/exit.{attempt}"
        self._room = self._record + ".room"

    def lock(self) -> int | None:
        """The descriptor that now holds the task's lock; None if another process has it."""
        descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    @contextlib.contextmanager
    def inspection(self) -> Iterator[bool]:
        """Yields whether a worker holds the lock. If none does, none can start before the block ends."""
        os.makedirs(self.directory, exist_ok=True)
        descriptor = self.lock()
        try:
            yield descriptor is None
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def claim(self) -> bool:
        """Creates the start mark. Of all who try, one succeeds, and only it may run the command."""
        try:
            os.close(os.open(self._mark, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return False
        return True

    def give_up_claim(self) -> None:
        os.unlink(self._mark)

    def add_to_mark(self, mark: Mark) -> None:
        """Appends the fields that are set."""
        _write(self._mark, os.O_CREAT | os.O_APPEND, _versioned(mark) + b"\n")

    def read_mark(self) -> Mark | None:
        """The facts marked so far; None if nobody has claimed this attempt."""
        try:
            with open(self._mark, "rb") as file:
                lines = file.readlines()
        except FileNotFoundError:
            return None
        return codec.decode(Mark, {key: value for line in lines for key, value in self._parse(line).items()})

    def reserve_record(self) -> None:
        """Takes the exit record's blocks now, so that a disk which fills later cannot lose the outcome."""
        _write(self._room, os.O_CREAT, _BLANK_RECORD)

    def write_record(self, report: Report) -> None:
        data = _versioned(report)
        _write(self._room, 0, data)
        os.truncate(self._room, len(data))
        os.rename(self._room, self._record)

    def read_record(self) -> Report | None:
        with contextlib.suppress(FileNotFoundError), open(self._record, "rb") as file:
            if facts := self._parse(file.read()):
                return codec.decode(Report, facts)
        return None

    def _parse(self, data: bytes) -> dict[str, Any]:
        try:
            facts: dict[str, Any] = json.loads(data)
        except ValueError:
            return {}  # cut short by a crash, which counts as not written
        if facts["format"] > TASK_FORMAT:
            raise SupError(
                Code.VERSION,
                f"{self.directory} has format {facts['format']}, and this sup reads {TASK_FORMAT}; upgrade sup",
            )
        return facts


def _write(path: str, flags: int, data: bytes) -> None:
    # Not `open`, whose layers cost each worker pages of its own.
    descriptor = os.open(path, os.O_WRONLY | flags, 0o600)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def _versioned(facts: Mark | Report) -> bytes:
    return codec.encode({"format": TASK_FORMAT} | codec.as_dict(facts)).encode("ascii")
