"""Reads a task's log, forwards from a position or backwards from its end, while it is written.

Whatever was printed and cannot be read back is a `Gap`, be it at the start, in the middle or at the end.
"""

import contextlib
from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sup.protocol.log.format import (
    COUNT,
    OVERHEAD,
    SETTLED_FILE,
    Header,
    Stream,
    list_segments,
    open_without_waiting,
    raise_unless_lost,
    read_end,
    segment_path,
)
from sup.protocol.log.segment import Segment


class Frame(NamedTuple):
    """Holds a piece of one stream's output."""

    stream: int
    time: float
    position: int
    data: bytes


class Gap(NamedTuple):
    """Stands for output that the task produced and the log does not hold."""

    size: int


class LogPlace(NamedTuple):
    """Holds a position, with the segment and offset of its frame, so that a reader need not search."""

    position: int = 0
    segment: int = 0
    offset: int = 0


@dataclass
class StoredLog:
    """Names a log, or the part of it between the positions `first` and `until`."""

    directory: str
    reported_end: int = 0  # The output is known to reach this position, whatever the files say.
    first: int = 0
    until: int | None = None
    is_written_here: bool = False  # Its writer sees all of a log, however little of it has settled elsewhere.
    # A shared disk may show parts of a log late and out of order, which would look like gaps.
    _settled: int | None = field(default=None, init=False)

    def written(self) -> int:
        """Gives a position before which all output has been either written or lost."""
        self._settled = None if self.is_written_here else read_end(self.directory, SETTLED_FILE)
        if self._settled is not None:
            self._settled = max(self.reported_end, self._settled)
            return self._settled
        return max(self.reported_end, read_end(self.directory) or 0)

    def clipped(self, position: int) -> int:
        """Keeps a position within `until`, and within what had settled when `written` was last asked."""
        position = position if self._settled is None else min(position, self._settled)
        return position if self.until is None else min(position, self.until)


class LogReader:
    """Reads a log forwards, and remembers its place between reads."""

    def __init__(self, log: StoredLog, place: LogPlace | None = None, end: int | None = None) -> None:
        self.end = end  # Reading stops at this position, or at the end of the frame in which that lies.
        self.log = log
        self.place = max(place or LogPlace(), LogPlace(log.first))

    def read(self, streams: Collection[int], limit: int | None = None) -> Iterator[Frame | Gap]:
        """Yields at most `limit` bytes of what has been written since `place`, and moves `place` along."""
        # This is read before the frames, so that no frame before it can still be on its way.
        written = self.log.written()
        end = self.log.clipped(1 << 64 if self.end is None else self.end)
        for segment, offset, header in self._frames(written):
            if self.place.position >= end:
                return
            if header.end <= self.place.position:
                continue
            is_wanted = header.stream in streams
            is_count = header.stream == Stream.SKIPPED and Stream.STDERR in streams
            data: bytes | None = b""
            # Only a sound frame is believed about a jump. A damaged one becomes part of the next gap.
            if is_wanted or is_count or header.position > self.place.position:
                data = segment.payload(offset, header)
            if data is None:
                continue
            yield from self._jump(LogPlace(min(header.position, end), segment.start, offset))
            if self.place.position >= end:
                return
            skip = self.place.position - header.position
            length = header.length - skip
            if is_wanted and limit is not None:
                if limit <= 0:
                    return
                length = min(length, limit)
                limit -= length
            is_whole = skip + length == header.length
            following = offset + OVERHEAD + header.length if is_whole else offset
            self.place = LogPlace(header.position + skip + length, segment.start, following)
            if is_wanted:
                time = header.nanoseconds / 1e9
                yield Frame(header.stream, time, header.position + skip, data[skip : skip + length])
            elif is_count and len(data) == COUNT.size:
                yield Gap(*COUNT.unpack(data))
            if not is_whole:
                return
        yield from self._jump(self.place._replace(position=min(written, end)))

    def _jump(self, place: LogPlace) -> Iterator[Gap]:
        if (size := place.position - self.place.position) > 0:
            self.place = place
            yield Gap(size)

    def _frames(self, written: int) -> Iterator[tuple[Segment, int, Header]]:
        # The segments are listed before they are read, because one with a successor is then known to be
        # complete. Stopping at the last one listed keeps a slow reader from chasing a flood for ever.
        starts = list_segments(self.log.directory)
        last = starts[-1] if starts else 0
        index = max(bisect_right(starts, self.place.position) - 1, 0)
        while index < len(starts):
            start = starts[index]
            with _opened(self.log, starts, index, written) as segment:
                if segment is None:
                    # The writer may have deleted it, and others after it, to stay within the cap.
                    starts = list_segments(self.log.directory)
                    index = bisect_right(starts, start)
                    continue
                for offset, header in segment.frames(self.place.offset if start == self.place.segment else 0):
                    yield segment, offset, header
            if start >= last:
                return
            index += 1


def end_of(log: StoredLog) -> LogPlace:
    """Gives the place that follows all output so far, kept or not."""
    written = log.written()
    kept = end_of_kept(log)
    return kept._replace(position=max(log.clipped(max(kept.position, written)), log.first))


def end_of_kept(log: StoredLog) -> LogPlace:
    """Gives the place that follows the last frame that can be read."""
    for segment in _segments_backwards(log):
        for offset, header in segment.frames_backwards():
            if log.clipped(header.end) > header.position and segment.payload(offset, header):
                return LogPlace(header.end, segment.start, offset + OVERHEAD + header.length)
    return LogPlace()


def least_end(log: StoredLog) -> int:
    """Says how far the output must have reached, for a log that is no longer written and whose end was not noted."""
    kept = end_of_kept(log)
    for segment in _segments_backwards(log):
        unread = segment.size - (kept.offset if segment.start == kept.segment else 0)
        return max(kept.position, segment.start) + (max(unread - OVERHEAD, 1) if unread > 0 else 0)
    return 0


def frames_backwards(log: StoredLog, streams: Collection[int]) -> Iterator[tuple[LogPlace, Frame]]:
    """Yields each frame of the streams with the place where it begins, the newest first."""
    return ((place, item) for place, _, item in _backwards(log, streams) if isinstance(item, Frame))


def tail_reader(
    log: StoredLog, streams: Collection[int], lines: int | None, size: int | None = None
) -> LogReader:
    """Makes a reader of the last `lines` lines as of now, or the last `size` bytes if those are fewer."""
    place = end_of(log)
    if lines == 0 or size == 0:
        return LogReader(log, place, place.position)
    end, is_newest = None, True
    for place, item_end, item in _backwards(log, streams):
        end = end or item_end
        if isinstance(item, Gap):
            continue
        data = item.data.removesuffix(b"\n") if is_newest else item.data
        is_newest = False
        cuts = []
        if lines is not None:
            if (found := data.count(b"\n")) >= lines:
                cuts.append(len(data.rsplit(b"\n", lines)[0]) + 1)
            lines -= found
        if size is not None and (size := size - len(item.data)) <= 0:
            cuts.append(-size)
        if cuts:
            return LogReader(log, place._replace(position=place.position + max(cuts)), end)
    return LogReader(log, place, end)


def _backwards(log: StoredLog, streams: Collection[int]) -> Iterator[tuple[LogPlace, int, Frame | Gap]]:
    """Yields the frames of the streams and the gaps that may have held some, each with its place and its end."""
    # Everything from this position on has been yielded, or is known to be of other streams.
    done = log.clipped(log.written())
    is_first = True
    for segment in _segments_backwards(log):
        if segment.start >= done and not is_first:
            continue
        for offset, header in segment.frames_backwards():
            if log.clipped(header.end) <= header.position or (header.position >= done and not is_first):
                continue
            if header.end <= log.first:
                break
            is_wanted = header.stream in streams
            is_count = header.stream == Stream.SKIPPED and Stream.STDERR in streams
            if (data := segment.payload(offset, header)) is None:
                continue
            is_first = False
            if header.end < done:
                after = LogPlace(header.end, segment.start, offset + OVERHEAD + header.length)
                yield after, done, Gap(done - header.end)
            place = LogPlace(header.position, segment.start, offset)
            done = header.position if is_wanted or is_count else min(header.run_start, header.position)
            if is_wanted:
                yield place, header.end, Frame(header.stream, header.nanoseconds / 1e9, header.position, data)
            elif is_count and len(data) == COUNT.size:
                yield place, header.end, Gap(*COUNT.unpack(data))
            if done <= segment.start:
                break
        if segment.start <= log.first:
            break
    if done > log.first:
        yield LogPlace(log.first), done, Gap(done - log.first)


def _segments_backwards(log: StoredLog) -> Iterator[Segment]:
    written = log.written()
    starts = list_segments(log.directory)
    for index in reversed(range(len(starts))):
        if log.until is None or starts[index] < log.until:
            with _opened(log, starts, index, written) as segment:
                if segment:
                    yield segment


@contextlib.contextmanager
def _opened(log: StoredLog, starts: list[int], index: int, written: int) -> Iterator[Segment | None]:
    """Opens a segment, or gives None for one that is gone or cannot be read."""
    path = segment_path(log.directory, starts[index])
    end = starts[index + 1] if index + 1 < len(starts) else written
    with contextlib.ExitStack() as files:
        try:
            file = files.enter_context(open(path, "rb", opener=open_without_waiting))
        except OSError as error:
            raise_unless_lost(error, path)
            file = None
        yield Segment(file, starts[index], end) if file else None
