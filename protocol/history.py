"""Knows where each attempt of a task begins in its log, also once the attempt's own files have been pruned."""

import contextlib
import os
import re
import struct

from sup.protocol.errors import SupError
from sup.protocol.files import Directory

INDEXED_ATTEMPTS = 10_000
_ATTEMPTS_WITH_FILES = 3
_FILE_OF_ATTEMPT = re.compile(r"(started|exit)\.([0-9]+)(?:\.room)?")
# The index is a ring of entries, each with an attempt and the position at which its output starts.
_INDEX = "attempts"
_ENTRY = struct.Struct("<qq")
# This stands in for the position of an attempt that ended before it could print.
NEVER_RAN = -1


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
        # Most readers need only the first attempt, and this is slow to import.
        from sup.protocol.taskfiles import TaskFiles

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
