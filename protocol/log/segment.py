"""Finds the frames in one segment of a log, which may be damaged anywhere, or still being written."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from sup.protocol.log.format import HEADER, OVERHEAD, TRAILER, Header, Stream

_PAGE = 4096
# This matches where a header may start: at a stream's number, with a position below 2**48.
_LIKELY_HEADER = re.compile(rb"[\x01-\x04](?=.{14}\0\0)", re.DOTALL)


class Segment:
    """Reads an open segment as long as it was when opened. `start` is its first position.

    The writer is known to have finished the segment up to the position `written`. So a frame before that which is
    cut short was truncated later, and is not one that is still being written, or whose writer died.
    """

    def __init__(self, file: BinaryIO, start: int, written: int) -> None:
        self._file = file
        self.start = start
        self._written = written
        self.size = os.fstat(file.fileno()).st_size

    def frames(self, offset: int = 0) -> Iterator[tuple[int, Header]]:
        """Yields the offset and header of each frame from `offset` on, and passes over what is no frame."""
        while offset < self.size:
            header = self._whole_frame_at(offset)
            if header is None:
                found = self._search_from(offset) or self._truncated_frame_at(offset)
                if found is None:
                    return
                offset, header = found
            yield offset, header
            offset += OVERHEAD + header.length

    def frames_backwards(self) -> Iterator[tuple[int, Header]]:
        end = self.size
        while end > OVERHEAD:
            offset = int.from_bytes(self._read(end - TRAILER.size, TRAILER.size), "little")
            header = self._whole_frame_at(offset)
            if header is None or offset + OVERHEAD + header.length != end:
                break
            yield offset, header
            end = offset
        # What lies before a torn or damaged frame can only be found from the front.
        if end:
            yield from reversed([frame for frame in self.frames() if frame[0] < end])

    def payload(self, offset: int, header: Header) -> bytes | None:
        """Reads a frame's payload, or gives None if that is damaged."""
        data = self._read(offset + HEADER.size, header.length)
        return data if len(data) == header.length and header.matches(data) else None

    def _read(self, offset: int, size: int) -> bytes:
        try:
            self._file.seek(offset)
            return self._file.read(size) or b""
        except OSError:
            return b""  # A bad sector costs only the frames that it holds.

    def _header_at(self, offset: int) -> Header | None:
        data = self._read(offset, HEADER.size)
        if len(data) < HEADER.size:
            return None
        header = Header(*HEADER.unpack(data))
        return header if header.stream and header.length and self.start <= header.position < 1 << 48 else None

    def _whole_frame_at(self, offset: int) -> Header | None:
        header = self._header_at(offset)
        if header is None or offset + OVERHEAD + header.length > self.size:
            return None
        trailer = self._read(offset + HEADER.size + header.length, TRAILER.size)
        return header if trailer == TRAILER.pack(offset) else None

    def _search_from(self, offset: int) -> tuple[int, Header] | None:
        """Finds the next whole frame. Its trailer names its own offset, which output hardly does by chance."""
        for page in range(offset, self.size, _PAGE):
            for match in _LIKELY_HEADER.finditer(self._read(page, _PAGE + HEADER.size)):
                if header := self._whole_frame_at(page + match.start()):
                    return page + match.start(), header
        return None

    def _truncated_frame_at(self, offset: int) -> tuple[int, Header] | None:
        """Gives what is left of a frame in whose middle the file was cut. Part of an event is of no use."""
        header = self._header_at(offset)
        left = self.size - offset - HEADER.size
        if header is None or header.stream not in (Stream.STDOUT, Stream.STDERR):
            return None
        if header.end > self._written or not 0 < left < header.length + TRAILER.size:
            return None
        return offset, header.cut_to(min(left, header.length))
