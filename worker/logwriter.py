"""Appends frames to a task's log, within its cap, and never makes the task wait for room."""

import contextlib
import os
import time
from collections import deque
from dataclasses import dataclass

from sup.protocol.files import Directory
from sup.protocol.log.format import (
    COUNT,
    END_FILE,
    OVERHEAD,
    TRAILER,
    Stream,
    list_segments,
    pack_end,
    pack_header,
    segment_name,
    segment_path,
)
from sup.protocol.log.reader import LogPlace, StoredLog, end_of_kept
from sup.worker.system.loop import Callback

_LARGEST_SEGMENT = 8 * 1024 * 1024
# Damage costs whole frames, so a frame is only a small part of the log so far, unless it is small anyway.
_SMALL_FRAME = 2048
_FRAMES_PER_LOG = 64


@dataclass
class _Segment:
    start: int
    size: int = 0
    payload: int = 0  # This is the size without the frames' headers and trailers.


class LogWriter:
    """Goes on from where earlier attempts left the log. What it cannot keep is counted in `dropped`.

    `position` follows all output so far, and `written_to` follows the latest that was kept.
    """

    def __init__(
        self, directory: Directory, cap: int, dropped: int, on_change: Callback, reported_end: int = 0
    ) -> None:
        self.directory = directory
        self._cap = cap
        self._segment_limit = min(cap // 8, _LARGEST_SEGMENT) if cap else _LARGEST_SEGMENT
        self._on_change = on_change
        self.dropped = dropped
        self.stored = StoredLog(directory.path, reported_end, is_written_here=True)
        # The segments of earlier attempts count toward the cap.
        starts = list_segments(directory.path)
        kept = end_of_kept(self.stored) if starts else LogPlace()
        self._segments: deque[_Segment] = deque()
        for start, end in zip(starts, [*starts[1:], kept.position], strict=False):
            with contextlib.suppress(OSError):
                size = os.path.getsize(segment_path(directory.path, start))
                self._segments.append(_Segment(start, size, min(size, max(end - start, 0))))
        self._size = sum(segment.size for segment in self._segments)
        self.position = self.written_to = max([kept.position, self.stored.written(), *starts])
        self._descriptor: int | None = None
        self._end_descriptor: int | None = None
        self._stream = 0
        self._run_start = 0
        # A segment for each attempt would cost a crash loop a block of the disk for every few bytes.
        if self._segments and (self._segments[-1].start, self._segments[-1].size) == kept[1:]:
            with contextlib.suppress(OSError):
                flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
                self._descriptor = directory.open_descriptor(segment_name(kept.segment), flags)

    def write(self, stream: Stream, data: bytes | memoryview) -> None:
        """Appends raw output in frames of a fitting size, which end with a line where they can."""
        start = 0
        while start < len(data):
            room = min(max(self.position // _FRAMES_PER_LOG, _SMALL_FRAME), self._segment_limit - OVERHEAD)
            piece = data[start : start + room]
            if start + room < len(data):
                last = bytes(piece[-min(room, _SMALL_FRAME) // 2 :])
                if (newline := last.rfind(b"\n")) >= 0:
                    piece = piece[: room - len(last) + newline + 1]
            self._write_frame(stream, piece)
            start += len(piece)
        self._note_end()

    def write_whole(self, stream: Stream, data: bytes | memoryview) -> None:
        """Appends the data as one frame, however large it is."""
        self._write_frame(stream, data)
        self._note_end()

    def skip(self, size: int) -> None:
        """Counts output that is not worth its room in the log."""
        self.dropped += size
        self._on_change()

    def mark_skipped(self, size: int) -> None:
        """Tells the readers of stderr that so many of the skipped bytes are missing at this point."""
        self.write_whole(Stream.SKIPPED, COUNT.pack(size))

    def close(self) -> None:
        self._close_segment()
        if self._end_descriptor is not None:
            os.close(self._end_descriptor)
            self._end_descriptor = None

    def _write_frame(self, stream: Stream, data: bytes | memoryview) -> None:
        if stream != self._stream:
            self._stream, self._run_start = stream, self.position
        try:
            self._append(data)
            self.written_to = self.position + len(data)
        except OSError:
            self.dropped += len(data)
        self.position += len(data)

    def _note_end(self) -> None:
        """Overwrites the end file, which takes no new room. If even that fails, a report has the same fact."""
        with contextlib.suppress(OSError):
            if self._end_descriptor is None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK
                self._end_descriptor = self.directory.open_descriptor(END_FILE, flags)
            os.pwrite(self._end_descriptor, pack_end(self.position), 0)
        self._on_change()

    def _append(self, data: bytes | memoryview) -> None:
        size = OVERHEAD + len(data)
        self._leave_segment_if_changed()
        if self._descriptor is None or self._is_too_full_for(size):
            self._open_segment()
        assert self._descriptor is not None
        while self._cap and self._size + size > self._cap and len(self._segments) > 2:
            self._delete_oldest_but_first()
        segment = self._segments[-1]
        header = pack_header(self._stream, time.time_ns(), self.position, self._run_start, data)
        if os.writev(self._descriptor, (header, data, TRAILER.pack(segment.size))) < size:
            os.ftruncate(self._descriptor, segment.size)
            raise OSError("the frame did not fit on the disk")
        segment.size += size
        segment.payload += len(data)
        self._size += size

    def _leave_segment_if_changed(self) -> None:
        """Gives up a segment that somebody has deleted or truncated, since no reader would find more in it."""
        if self._descriptor is None:
            return
        segment, status = self._segments[-1], os.fstat(self._descriptor)
        size = status.st_size if status.st_nlink else 0
        if size != segment.size or not status.st_nlink:
            self.close()  # The end file may have gone with it.
            self._size += size - segment.size
            segment.size = size

    def _is_too_full_for(self, size: int) -> bool:
        """Says whether the frame needs a new segment. An empty segment takes a frame of any size."""
        used = self._segments[-1].size
        return used > 0 and used + size > self._segment_limit

    def _open_segment(self) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC
        descriptor = self.directory.open_descriptor(segment_name(self.position), flags)
        self._close_segment()
        self._descriptor = descriptor
        # A full disk leaves a segment empty, and would otherwise leave one for each attempt.
        if self._segments and (self._segments[-1].start == self.position or not self._segments[-1].size):
            unused = self._segments.pop()
            self._size -= unused.size
            if unused.start != self.position:
                self._delete(unused)
        self._segments.append(_Segment(self.position))

    def _close_segment(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _delete_oldest_but_first(self) -> None:
        segment = self._segments[1]
        del self._segments[1]
        self._size -= segment.size
        self.dropped += segment.payload
        self._delete(segment)

    def _delete(self, segment: _Segment) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.directory.delete(segment_name(segment.start))
