"""Defines the layout of a task's log, which is a series of segment files that hold frames.

A position counts every payload byte that the task produced, kept or not, so a jump in
positions is a gap of exactly that size. A segment is named after its first position.
"""

import errno
import os
import re
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from sup.protocol.errors import Code, SupError


class Stream(IntEnum):
    STDOUT = 1
    STDERR = 2
    AGENT = 3  # Each frame of this stream is one JSON object.
    SKIPPED = 4  # Each frame of this stream counts bytes of an agent's stray output that were not logged.


HEADER = struct.Struct("<BQQIII")
# A frame ends with its own offset in its segment, so that the log can be read backwards.
TRAILER = struct.Struct("<I")
OVERHEAD = HEADER.size + TRAILER.size
COUNT = struct.Struct("<Q")
# This file holds the position that follows all output so far, without which a lost end would leave no trace.
END_FILE = "written"
# While another host writes the log, this file holds the position up to which this host is sure to see all of it.
SETTLED_FILE = "settled"

_END = struct.Struct("<Qq")
_CHECKED_FIELDS = struct.Struct("<BQQ")
_HAS_CHECKSUM = 1 << 31
_LONGEST_RUN = (1 << 32) - 1
# Summing all of a flood would slow its capture by a quarter. A sample still has two bytes of each disk sector.
_LONGEST_SUMMED_WHOLE = 32 * 1024
_SAMPLE_STEP = 251
_PREFIX = "log1."
_SEGMENT = re.compile(r"log1\.[0-9a-f]{16}")
_NEWER_SEGMENT = re.compile(r"log(?!1\.)[1-9][0-9]*\.[0-9a-f]+")


class Header(NamedTuple):
    """Comes before each frame's payload.

    Release 0.1 has no checksum, and takes `run` and `checksum` for the two halves of `run_start`. With the top
    bit set, that lies past every position, so its readers merely skip nothing.
    """

    stream: int
    nanoseconds: int
    position: int
    run: int
    checksum: int
    length: int

    @property
    def end(self) -> int:
        return self.position + self.length

    @property
    def run_start(self) -> int:
        """Gives a position since which this stream has had every frame, so that a tail of another can skip to it."""
        return self.position - self.run if self.checksum & _HAS_CHECKSUM else self.checksum << 32 | self.run

    def matches(self, payload: bytes) -> bool:
        """Says whether the frame is as it was written, as far as can be told."""
        if not self.checksum & _HAS_CHECKSUM:
            return True
        return self.checksum == checksum_of(self.stream, self.nanoseconds, self.position, payload)

    def cut_to(self, length: int) -> "Header":
        """Describes the first bytes of the frame, which its checksum cannot vouch for."""
        high, low = divmod(max(self.run_start, 0), 1 << 32)
        return self._replace(run=low, checksum=high, length=length)


def pack_header(
    stream: int, nanoseconds: int, position: int, run_start: int, payload: bytes | memoryview
) -> bytes:
    run, checksum = (
        min(position - run_start, _LONGEST_RUN),
        checksum_of(stream, nanoseconds, position, payload),
    )
    return HEADER.pack(stream, nanoseconds, position, run, checksum, len(payload))


def checksum_of(stream: int, nanoseconds: int, position: int, payload: bytes | memoryview) -> int:
    summed = payload if len(payload) <= _LONGEST_SUMMED_WHOLE else bytes(payload[::_SAMPLE_STEP])
    return zlib.crc32(summed, zlib.crc32(_CHECKED_FIELDS.pack(stream, nanoseconds, position))) | _HAS_CHECKSUM


def pack_end(position: int) -> bytes:
    """Gives the contents of the end file. The complement exposes a file that is damaged or half written."""
    return _END.pack(position, ~position)


def read_end(directory: str, name: str = END_FILE) -> int | None:
    """Gives the position in the end file or the settled file, or None if there is no sound one."""
    try:
        with open(os.path.join(directory, name), "rb", opener=open_without_waiting) as file:
            position, complement = _END.unpack(file.read(_END.size) or b"")
    except (OSError, struct.error):
        return None
    return position if position == ~complement else None


def open_without_waiting(path: str, flags: int) -> int:
    """Opens a file at once, even if a named pipe has taken its place."""
    return os.open(path, flags | os.O_NONBLOCK)


def segment_name(start: int) -> str:
    return f"{_PREFIX}{start:016x}"


def is_segment_name(name: str) -> bool:
    return _SEGMENT.fullmatch(name) is not None


def segment_path(directory: str, start: int) -> str:
    return f"{directory}/{segment_name(start)}"


def list_segments(directory: str) -> list[int]:
    """Gives the first position of each segment, in order. A directory that is lost has none."""
    try:
        names = os.listdir(directory)
    except OSError as error:
        raise_unless_lost(error, directory)
        return []
    return segments_among(names, directory)


def segments_among(names: list[str], directory: str) -> list[int]:
    names = [name for name in names if name.startswith("log")]
    if any(map(_NEWER_SEGMENT.fullmatch, names)):
        raise SupError(Code.VERSION, f"the log in {directory} has a newer format; upgrade sup")
    return sorted(int(name.removeprefix(_PREFIX), 16) for name in names if _SEGMENT.fullmatch(name))


def raise_unless_lost(error: OSError, path: str) -> None:
    """Raises if a file could not be opened for this process's own lack of room, which says nothing of the file."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise SupError(Code.LIMIT, f"cannot open {path}: {error.strerror}; try again") from error
