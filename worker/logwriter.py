"""Appends frames to a task's log, within its cap, and never makes the task wait for room."""

import contextlib
import os
import time
from collections import deque
from dataclasses import dataclass

from sup.protocol.directory import Directory
from sup.protocol.log.format import (
    HEADER,
    OVERHEAD,
    TRAILER,
    Stream,
    list_segments,
    segment_name,
    segment_path,
)
from sup.protocol.log.reader import end_of
from sup.worker.system.loop import Callback

_LARGEST_SEGMENT = 8 * 1024 * 1024


@dataclass
class _Segment:
    start: int
    size: int = 0
    payload: int = 0  # This is the size without the frames' headers and trailers.


class LogWriter:
    """Goes on from where earlier attempts left the log. What it cannot keep is counted in `dropped`."""

    def __init__(self, directory: Directory, cap: int, dropped: int, on_change: Callback) -> None:
        self.directory = directory
        self._cap = cap
        self._segment_limit = min(cap // 8, _LARGEST_SEGMENT) if cap else _LARGEST_SEGMENT
        self._on_change = on_change
        self.dropped = dropped
        # The segments of earlier attempts count toward the cap.
        starts = list_segments(directory.path)
        self.written_to = end_of(directory.path).position if starts else 0
        self._segments: deque[_Segment] = deque()
        for start, end in zip(starts, [*starts[1:], self.written_to], strict=False):
            size = os.path.getsize(segment_path(directory.path, start))
            self._segments.append(_Segment(start, size, min(size, max(end - start, 0))))
        self._size = sum(segment.size for segment in self._segments)
        self._position = max([self.written_to, *starts])
        self._descriptor: int | None = None
        self._stream = 0
        self._run_start = 0

    def write(self, stream: Stream, data: bytes | memoryview) -> None:
        """Appends raw output, in as many frames as it takes to fit the segments."""
        step = self._segment_limit - OVERHEAD
        for start in range(0, len(data), step):
            self.write_whole(stream, data[start : start + step])

    def write_whole(self, stream: Stream, data: bytes | memoryview) -> None:
        """Appends the data as one frame, however large it is."""
        if stream != self._stream:
            self._stream, self._run_start = stream, self._position
        try:
            self._append(data)
            self.written_to = self._position + len(data)
        except OSError:
            self.dropped += len(data)
        self._position += len(data)
        self._on_change()

    def skip(self, size: int) -> None:
        """Counts output that is not worth its room in the log."""
        self.dropped += size
        self._on_change()

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _append(self, data: bytes | memoryview) -> None:
        size = OVERHEAD + len(data)
        if self._descriptor is None or self._is_too_full_for(size):
            self._open_segment()
        assert self._descriptor is not None
        while self._cap and self._size + size > self._cap and len(self._segments) > 2:
            self._delete_oldest_but_first()
        segment = self._segments[-1]
        header = HEADER.pack(self._stream, time.time_ns(), self._position, self._run_start, len(data))
        if os.writev(self._descriptor, (header, data, TRAILER.pack(segment.size))) < size:
            os.ftruncate(self._descriptor, segment.size)
            raise OSError("the frame did not fit on the disk")
        segment.size += size
        segment.payload += len(data)
        self._size += size

    def _is_too_full_for(self, size: int) -> bool:
        """Says whether the frame needs a new segment. An empty segment takes a frame of any size."""
        used = self._segments[-1].size
        return used > 0 and used + size > self._segment_limit

    def _open_segment(self) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC
        descriptor = self.directory.open_descriptor(segment_name(self._position), flags)
        self.close()
        self._descriptor = descriptor
        if self._segments and self._segments[-1].start == self._position:
            self._size -= self._segments.pop().size  # An earlier attempt left it without one whole frame.
        self._segments.append(_Segment(self._position))

    def _delete_oldest_but_first(self) -> None:
        segment = self._segments[1]
        del self._segments[1]
        self._size -= segment.size
        self.dropped += segment.payload
        with contextlib.suppress(FileNotFoundError):
            self.directory.delete(segment_name(segment.start))
