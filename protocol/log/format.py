"""Defines the layout of a task's log, which is a series of segment files that hold frames.

A position counts every payload byte that the task produced, kept or not, so a jump in
positions is a gap of exactly that size. A segment is named after its first position.
"""

import os
import struct
from enum import IntEnum
from typing import NamedTuple

from sup.protocol.errors import Code, SupError


class Stream(IntEnum):
    STDOUT = 1
    STDERR = 2
    AGENT = 3  # Each frame of this stream is one JSON object.


class Header(NamedTuple):
    """Comes before each frame's payload."""

    stream: int
    nanoseconds: int
    position: int
    # This stream has had every frame since this position, so a tail of another stream can skip back to it.
    run_start: int
    length: int


HEADER = struct.Struct("<BQQQI")
# A frame ends with its own offset in its segment, so that the log can be read backwards.
TRAILER = struct.Struct("<I")
OVERHEAD = HEADER.size + TRAILER.size
_PREFIX = "log1."


def segment_name(start: int) -> str:
    return f"{_PREFIX}{start:016x}"


def segment_path(directory: str, start: int) -> str:
    return os.path.join(directory, segment_name(start))


def list_segments(directory: str) -> list[int]:
    """Gives the first position of each segment, in order."""
    try:
        names = [name for name in os.listdir(directory) if name.startswith("log") and name[3:4].isdigit()]
    except FileNotFoundError:
        return []
    if not all(name.startswith(_PREFIX) for name in names):
        raise SupError(Code.VERSION, f"the log in {directory} has a newer format; upgrade sup")
    return sorted(int(name.removeprefix(_PREFIX), 16) for name in names)
