"""Reads a task's log, forwards from a position or backwards from its end, while it is written."""

import os
from bisect import bisect_right
from collections.abc import Collection, Iterator
from typing import BinaryIO, NamedTuple

from sup.protocol.log.format import HEADER, OVERHEAD, TRAILER, Header, list_segments, segment_path


class Frame(NamedTuple):
    """Holds a piece of one stream's output."""

    stream: int
    time: float
    position: int
    data: bytes


class Gap(NamedTuple):
    """Stands for output that the task produced and the log does not hold."""

    size: int


class Place(NamedTuple):
    """Holds a position, with the segment and offset of its frame, so that a reader need not search."""

    position: int = 0
    segment: int = 0
    offset: int = 0


class LogReader:
    """Reads a log forwards, and remembers its place between reads."""

    def __init__(self, directory: str, place: Place | None = None, end: int | None = None) -> None:
        self.end = end  # Reading stops at this position, which lies between two frames.
        self.directory = directory
        self.place = place or Place()

    def read(self, streams: Collection[int], limit: int | None = None) -> Iterator[Frame | Gap]:
        """Yields at most `limit` bytes of what has been written since `place`, and moves `place` along."""
        for segment, file in self._segments():
            offset = self.place.offset if segment == self.place.segment else 0
            for start, header in _headers(file, offset):
                if self.end is not None and self.place.position >= self.end:
                    return
                skip = self.place.position - header.position
                if skip < 0:
                    self.place = Place(header.position, segment, start)
                    yield Gap(-skip)
                    skip = 0
                    if self.end is not None and header.position >= self.end:
                        return
                if skip >= header.length:
                    continue
                wanted = header.stream in streams
                length = header.length - skip
                if wanted and limit is not None:
                    if limit <= 0:
                        return
                    length = min(length, limit)
                    limit -= length
                whole = skip + length == header.length
                following = start + OVERHEAD + header.length if whole else start
                self.place = Place(header.position + skip + length, segment, following)
                if wanted:
                    file.seek(start + HEADER.size + skip)
                    yield Frame(
                        header.stream, header.nanoseconds / 1e9, header.position + skip, file.read(length)
                    )
                if not whole:
                    return

    def _segments(self) -> Iterator[tuple[int, BinaryIO]]:
        # The segments are listed before they are read, because one with a successor is then known to be
        # complete. Stopping at the last one listed keeps a slow reader from chasing a flood for ever.
        segments = list_segments(self.directory)
        last = segments[-1] if segments else 0
        index = max(bisect_right(segments, self.place.position) - 1, 0)
        while index < len(segments):
            segment = segments[index]
            try:
                with open(segment_path(self.directory, segment), "rb") as file:
                    yield segment, file
            except FileNotFoundError:
                segments = list_segments(self.directory)
                index = bisect_right(segments, segment)
                continue
            if segment >= last:
                return
            index += 1


def end_of(directory: str) -> Place:
    """Gives the place that follows the last whole frame."""
    last = next(_backwards(directory, None), None)
    if last is None:
        return Place()
    segment, offset, header, _ = last
    return Place(header.position + header.length, segment, offset + OVERHEAD + header.length)


def frames_backwards(directory: str, streams: Collection[int]) -> Iterator[tuple[Place, Frame]]:
    """Yields each frame of the streams with the place where it begins, the newest first."""
    for segment, offset, header, file in _backwards(directory, streams):
        file.seek(offset + HEADER.size)
        frame = Frame(header.stream, header.nanoseconds / 1e9, header.position, file.read(header.length))
        yield Place(header.position, segment, offset), frame


def tail_reader(
    directory: str, streams: Collection[int], lines: int | None, size: int | None = None
) -> LogReader:
    """Makes a reader of the last `lines` lines as of now, or the last `size` bytes if those are fewer."""
    place = end_of(directory)
    if lines == 0 or size == 0:
        return LogReader(directory, place, place.position)
    end = None
    for place, frame in frames_backwards(directory, streams):
        data = frame.data.removesuffix(b"\n") if end is None else frame.data
        end = end or frame.position + len(frame.data)
        cuts = []
        if lines is not None:
            if (found := data.count(b"\n")) >= lines:
                cuts.append(len(data.rsplit(b"\n", lines)[0]) + 1)
            lines -= found
        if size is not None and (size := size - len(frame.data)) <= 0:
            cuts.append(-size)
        if cuts:
            return LogReader(directory, place._replace(position=place.position + max(cuts)), end)
    return LogReader(directory, place, end)


def _headers(file: BinaryIO, offset: int) -> Iterator[tuple[int, Header]]:
    """Yields the offset and header of each whole frame from `offset` on. A torn one ends the segment."""
    size = os.fstat(file.fileno()).st_size
    while header := _header_at(file, offset, size):
        yield offset, header
        offset += OVERHEAD + header.length


def _header_at(file: BinaryIO, offset: int, size: int) -> Header | None:
    file.seek(offset)
    data = file.read(HEADER.size)
    if len(data) < HEADER.size:
        return None
    header = Header(*HEADER.unpack(data))
    if not header.length or offset + OVERHEAD + header.length > size:
        return None
    file.seek(offset + HEADER.size + header.length)
    return header if file.read(TRAILER.size) == TRAILER.pack(offset) else None


def _frame_before(file: BinaryIO, end: int) -> tuple[int, Header] | None:
    if end <= OVERHEAD:
        return None
    file.seek(end - TRAILER.size)
    offset = int.from_bytes(file.read(TRAILER.size), "little")
    header = _header_at(file, offset, end)
    if header and offset + OVERHEAD + header.length == end:
        return offset, header
    # The last frame is torn or still being written: find the one before it from the front.
    return max((frame for frame in _headers(file, 0) if frame[0] < end), default=None)


def _backwards(
    directory: str, streams: Collection[int] | None
) -> Iterator[tuple[int, int, Header, BinaryIO]]:
    wanted_before = float("inf")
    for segment in reversed(list_segments(directory)):
        if segment >= wanted_before:
            continue
        try:
            with open(segment_path(directory, segment), "rb") as file:
                end = os.fstat(file.fileno()).st_size
                while segment < wanted_before and (frame := _frame_before(file, end)):
                    end, header = frame
                    if streams is None or header.stream in streams:
                        yield segment, end, header, file
                    else:
                        wanted_before = header.run_start
        except FileNotFoundError:
            continue  # The writer has just deleted this segment, to stay within the cap.
