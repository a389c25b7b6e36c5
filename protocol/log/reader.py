"""Reads a task's log, forwards from a position or backwards from its end, while it is written.

Whatever was printed and cannot be read back is a `Gap`, be it at the start, in the middle or at the end.
"""

import errno
import io
import os
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.log.format import (
    COUNT,
    HEADER,
    OVERHEAD,
    SETTLED_FILE,
    TRAILER,
    Header,
    Stream,
    checksum_of,
    list_segments,
    open_without_waiting,
    raise_unless_lost,
    read_end,
    segment_path,
    segments_among,
)
from sup.protocol.screen import plain

_PRINTED = (Stream.STDOUT, Stream.STDERR)
_PAGE = 4096
_SMALL_FRAME, _FEW_FRAMES, _LONGEST_JOIN = 2048, 8, 64 * 1024
_NEWLINE = ord("\n")
_LONGEST_HELD = 32 * 1024
# This matches where a header may start: at a stream's number, with a position below 2**48.
_LIKELY_HEADER = re.compile(rb"[\x01-\x04](?=.{14}\0\0)", re.DOTALL)
# With these errors a file is not lost, and may be readable again later.
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE)
# The supervisor checks which task these files name. Release 0.1 left no token, but always a start mark.
_PROOFS = ("token.", "started.", "exit.")


class Segment:
    """Reads an open segment as long as it was when opened. `start` is its first position.

    The writer is known to have finished the segment up to the position `written`. So a frame before that which is
    cut short was truncated later, and is not one that is still being written, or whose writer died.
    """

    def __init__(self, file: BinaryIO, size: int, start: int, written: int) -> None:
        self._file = file
        self.start = start
        self._written = written
        self.size = size

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def frames(self) -> Iterator[tuple[int, Header]]:
        """Yields the offset and header of each frame, and passes over what is no frame."""
        offset = 0
        while found := self.frame_from(offset):
            yield found
            offset = found[0] + OVERHEAD + found[1].length

    def frame_from(self, offset: int) -> tuple[int, Header] | None:
        if offset >= self.size:
            return None
        if header := self._whole_frame_at(offset):
            return offset, header
        return self._search_from(offset) or self._truncated_frame_at(offset)

    def next_lines(self, offset: int, stream: int, position: int, end: int) -> tuple[bytes, int]:
        """Joins the small and sound frames that continue a stream at this offset, and gives the offset after them.

        It stops before the position `end`, and after a frame that leaves its line unfinished.
        """
        payloads, block, at = list[bytes](), b"", 0
        while offset + OVERHEAD < self.size:
            if len(block) - at < _SMALL_FRAME + OVERHEAD:
                # Streams may take turns with each frame, so the first read is a small one.
                size = _LONGEST_JOIN if len(payloads) > _FEW_FRAMES else _SMALL_FRAME + OVERHEAD
                block, at = self._read(offset, min(size, self.size - offset)), 0
                if len(block) <= OVERHEAD:
                    break
            its_stream, nanoseconds, its_position, _, its_checksum, length = HEADER.unpack_from(block, at)
            if its_stream != stream or its_position != position or not 0 < length <= _SMALL_FRAME:
                break
            last = at + HEADER.size + length
            payload = block[at + HEADER.size : last]
            if (
                position + length > end
                or not block.startswith(TRAILER.pack(offset), last)
                or its_checksum != checksum_of(stream, nanoseconds, position, payload)
            ):
                break
            payloads.append(payload)
            at, offset, position = last + TRAILER.size, offset + OVERHEAD + length, position + length
            if payload[-1] != _NEWLINE:
                break
        return b"".join(payloads), offset

    def frames_backwards(self) -> Iterator[tuple[int, Header]]:
        end = self.size
        while last := self.frame_before(end):
            yield last
            end = last[0]
        # What lies before a torn or damaged frame can only be found from the front.
        if end:
            yield from reversed([frame for frame in self.frames() if frame[0] < end])

    def frame_before(self, end: int) -> tuple[int, Header] | None:
        """Gives the whole frame that ends at this offset, if there is one."""
        if end <= OVERHEAD:
            return None
        offset = int.from_bytes(self._read(end - TRAILER.size, TRAILER.size), "little")
        header = self._whole_frame_at(offset)
        return (offset, header) if header and offset + OVERHEAD + header.length == end else None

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
        if header is None or header.stream not in _PRINTED:
            return None
        if header.end > self._written or not 0 < left < header.length + TRAILER.size:
            return None
        return offset, header.cut_to(min(left, header.length))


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
    held: bytes | None = field(
        default=None, repr=False
    )  # This is all of a `short_log`, and spares its files.
    # A shared disk may show parts of a log late and out of order, which would look like gaps.
    _settled: int | None = field(default=None, init=False)

    def written(self) -> int:
        """Gives a position before which all output has been either written or lost."""
        if self.held is not None:
            self._settled = None
            return self.reported_end
        self._settled = None if self.is_written_here else read_end(self.directory, SETTLED_FILE)
        if self._settled is not None:
            self._settled = max(self.reported_end, self._settled)
            return self._settled
        return max(self.reported_end, read_end(self.directory) or 0)

    def segments(self) -> list[int]:
        return list_segments(self.directory) if self.held is None else [0]

    def clipped(self, position: int) -> int:
        """Keeps a position within `until`, and within what had settled when `written` was last asked."""
        position = position if self._settled is None else min(position, self._settled)
        return position if self.until is None else min(position, self.until)


def short_log(log: StoredLog, attempt: int) -> bytes | None:
    """Reads at once a small log whose last attempt has ended, if one segment has it all up to the reported end.

    A reader of many such logs then opens one file for each, and lists no directory.
    """
    if not 0 < log.reported_end < _LONGEST_HELD:
        return None
    try:
        descriptor = open_without_waiting(segment_path(log.directory, 0), os.O_RDONLY)
        try:
            data = os.read(descriptor, _LONGEST_HELD)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    last = Segment(io.BytesIO(data), len(data), 0, 0).frame_before(len(data))
    is_whole = last is not None and last[1].end == log.reported_end and len(data) < _LONGEST_HELD
    # The exit record is one of the proofs that the files are this task's.
    return data if is_whole and os.access(f"{log.directory}/exit.{attempt}", os.F_OK) else None


class LogReader:
    """Reads a log forwards, and remembers its place between reads."""

    def __init__(self, log: StoredLog, place: LogPlace | None = None, end: int | None = None) -> None:
        self.end = end  # Reading stops at this position, or at the end of the frame in which that lies.
        self.log = log
        self.place = max(place or LogPlace(), LogPlace(log.first))

    def read(
        self, streams: Collection[int], limit: int | None = None, joins_lines: bool = False
    ) -> Iterator[Frame | Gap]:
        """Yields at most `limit` bytes of what has been written since `place`, and moves `place` along.

        A program that prints line by line leaves a frame for each. With `joins_lines`, many come as one, which has
        the time of the first.
        """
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
            position, more = header.position + skip + length, b""
            if joins_lines and is_whole and header.stream in _PRINTED and data[-1:] in (b"", b"\n"):
                room = min(limit, _LONGEST_JOIN) if is_wanted and limit is not None else _LONGEST_JOIN
                more, following = segment.next_lines(
                    following, header.stream, position, min(end, position + room)
                )
                if is_wanted and limit is not None:
                    limit -= len(more)
            self.place = LogPlace(position + len(more), segment.start, following)
            if is_wanted:
                time = header.nanoseconds / 1e9
                yield Frame(header.stream, time, header.position + skip, data[skip : skip + length] + more)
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
        starts = self.log.segments()
        last = starts[-1] if starts else 0
        index = max(bisect_right(starts, self.place.position) - 1, 0)
        while index < len(starts):
            start = starts[index]
            if (segment := _open(self.log, starts, index, written)) is None:
                # The writer may have deleted it, and others after it, to stay within the cap.
                starts = self.log.segments()
                index = bisect_right(starts, start)
                continue
            with segment:
                offset = 0
                while found := segment.frame_from(
                    max(offset, self.place.offset if start == self.place.segment else 0)
                ):
                    offset, header = found
                    yield segment, offset, header
                    offset += OVERHEAD + header.length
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
    starts = log.segments()
    for index in reversed(range(len(starts))):
        is_within = log.until is None or starts[index] < log.until
        if is_within and (segment := _open(log, starts, index, written)):
            with segment:
                yield segment


def _open(log: StoredLog, starts: list[int], index: int, written: int) -> Segment | None:
    """Opens a segment, or gives None for one that is gone or cannot be read."""
    end = starts[index + 1] if index + 1 < len(starts) else written
    if (held := log.held) is not None:
        return Segment(io.BytesIO(held), len(held), 0, end)
    path = segment_path(log.directory, starts[index])
    try:
        file = open(path, "rb", opener=open_without_waiting)  # noqa: SIM115
    except OSError as error:
        raise_unless_lost(error, path)
        return None
    return Segment(file, os.fstat(file.fileno()).st_size, starts[index], end)


def last_output(log: StoredLog, lines: int, size: int) -> str:
    """Gives the last lines of both streams, or says why they cannot be read."""
    streams = [Stream.STDOUT, Stream.STDERR]
    try:
        parts = list(tail_reader(log, streams, lines, size).read(streams))
    except (OSError, SupError) as error:
        return f"[the output cannot be read: {error}]"
    data = b"".join(
        part.data if isinstance(part, Frame) else b"\n[output is missing here]\n" for part in parts
    )
    return plain(data.decode(errors="replace"))


def obstacle_to_reading(directory: str) -> str | None:
    """Names the file, the cause and the remedy."""
    try:
        names = os.listdir(directory)
    except OSError as error:
        raise_unless_lost(error, directory)
        return _explain(error, "make it readable")
    starts = segments_among(names, directory)
    if starts and not any(name.startswith(_PROOFS) for name in names):
        return f"the log in {directory} has no token, and may be another task's; put its own files back"
    for start in starts:
        try:
            os.close(open_without_waiting(segment_path(directory, start), os.O_RDONLY))
        except OSError as error:
            if obstacle := _explain(error, "make it readable, or move it away to read the rest"):
                return obstacle
    return None


def _explain(error: OSError, remedy: str) -> str | None:
    return f"cannot read {error.filename}: {error.strerror}; {remedy}" if error.errno in _UNREADABLE else None
