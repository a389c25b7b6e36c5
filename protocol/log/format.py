"""The layout of a task's log: segment files of frames.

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
    AGENT = 3  # one JSON object a frame


class Header(NamedTuple):
    stream: int
    nanoseconds: int
    position: int
    run_start: int  # where this stream last took over: lets a tail of one stream skip the others
    length: int


HEADER = struct.Struct("<BQQQI")
TRAILER = struct.Struct("<I")  # the frame's own offset in its segment, for reading backwards
OVERHEAD = HEADER.size + TRAILER.size
_PREFIX = "log1."


def segment_path(directory: str, start: int) -> str:
    return os.path.join(directory, f"{_PREFIX}{start:016x}")


def list_segments(directory: str) -> list[int]:
    try:
        names = [name for name in os.listdir(directory) if name.startswith("log") and name[3:4].isdigit()]
    except FileNotFoundError:
        return []
    if not all(name.startswith(_PREFIX) for name in names):
        raise SupError(Code.VERSION, f"the log in {directory} has a newer format; upgrade sup")
    return sorted(int(name.removeprefix(_PREFIX), 16) for name in names)
