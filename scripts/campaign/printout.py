"""Sums up what a reader was given of a task's output, and whether its numbered lines are in order."""

import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from campaign.ledger import numbered_lines
from sup.supervisor import Chunk

_LINE = re.compile(rb"\S+ (\d{3}) (\d{11})\n")
_WIDTH = len(numbered_lines("", 0, 0, 1))


class Printout(NamedTuple):
    size: int
    gaps: int  # bytes that the reader was told it missed
    checksum: int
    disorder: str


def _disorder(key: str, stretches: list[bytes]) -> str:
    """Of one stream, with a gap between each stretch and the next. Only there may lines be cut or skipped."""
    last = (0, -1)
    for index, stretch in enumerate(stretches):
        may_skip = index > 0
        for place, line in enumerate(stretch.splitlines(keepends=True)):
            if len(line) < _WIDTH and (not line.endswith(b"\n") or (may_skip and place == 0)):
                continue
            match = _LINE.fullmatch(line)
            this = (int(match[1]), int(match[2])) if match else last
            if not match or line != numbered_lines(key, *this, 1):
                return f"it never printed {line[:80]!r}"
            is_next = this == (last[0], last[1] + 1) or (this[0] > last[0] and this[1] == 0)
            if not is_next and not (may_skip and this > last):
                return f"line {this[1]} of run {this[0]} follows line {last[1]} of run {last[0]}"
            last, may_skip = this, False
    return ""


def printout(key: str, chunks: Iterable[Chunk]) -> Printout:
    stretches = {"stdout": [bytearray()], "stderr": [bytearray()]}
    gaps = 0
    for chunk in chunks:
        if chunk.stream == "gap":
            gaps += chunk.dropped
            for stream in stretches.values():
                stream.append(bytearray())
        else:
            stretches[chunk.stream][-1] += chunk.data
    streams = [list(map(bytes, stream)) for stream in stretches.values()]
    whole = b"".join(b"".join(stream) for stream in streams)
    return Printout(len(whole), gaps, zlib.crc32(whole), max(_disorder(key, stream) for stream in streams))
