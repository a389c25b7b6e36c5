"""Appends frames to a task's log, within its cap, and never makes the task wait for room."""

import contextlib
import os
import time
from collections import deque

from sup.protocol.log.format import HEADER, OVERHEAD, TRAILER, Stream, list_segments, segment_path
from sup.protocol.log.reader import end_of
from sup.worker.system.loop import Callback

_LARGEST_SEGMENT = 8 * 1024 * 1024


class LogWriter:
    def __init__(self, directory: str, cap: int, dropped: int, on_change: Callback) -> None:
        self._directory = directory
        self._cap = cap
        self._segment_limit = min(cap // 8, _LARGEST_SEGMENT) if cap else _LARGEST_SEGMENT
        self._on_change = on_change
        self.dropped = dropped
        # Each is [first position, size, payload bytes]. Earlier attempts' segments count toward the cap.
        starts = list_segments(directory)
        self.written_to = end_of(directory).position if starts else 0
        self._segments: deque[list[int]] = deque()
        for start, end in zip(starts, [*starts[1:], self.written_to], strict=False):
            size = os.path.getsize(segment_path(directory, start))
            self._segments.append([start, size, min(size, max(end - start, 0))])
        self._size = sum(size for _, size, _ in self._segments)
        self._position = max([self.written_to, *starts])
        self._descriptor: int | None = None
        self._stream = 0
        self._run_start = 0

    def write(self, stream: Stream, data: bytes | memoryview) -> None:
        """Raw output, which is split to fit the segments."""
        step = self._segment_limit - OVERHEAD
        for start in range(0, len(data), step):
            self.write_whole(stream, data[start : start + step])

    def write_whole(self, stream: Stream, data: bytes | memoryview) -> None:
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

    def _append(self, data: bytes | memoryview) -> None:
        size = OVERHEAD + len(data)
        if self._descriptor is None or self._segments[-1][1] and self._is_full(size):
            self._open_segment()
        assert self._descriptor is not None
        while self._cap and self._size + size > self._cap and len(self._segments) > 2:
            self._delete_oldest_but_first()
        segment = self._segments[-1]
        header = HEADER.pack(self._stream, time.time_ns(), self._position, self._run_start, len(data))
        if os.writev(self._descriptor, (header, data, TRAILER.pack(segment[1]))) < size:
            os.ftruncate(self._descriptor, segment[1])
            raise OSError("the frame did not fit on the disk")
        segment[1] += size
        segment[2] += len(data)
        self._size += size

    def _is_full(self, size: int) -> bool:
        return self._segments[-1][1] + size > self._segment_limit

    def _open_segment(self) -> None:
        path = segment_path(self._directory, self._position)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC, 0o600)
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = descriptor
        if self._segments and self._segments[-1][0] == self._position:
            self._size -= self._segments.pop()[1]  # an earlier attempt left it without one whole frame
        self._segments.append([self._position, 0, 0])

    def _delete_oldest_but_first(self) -> None:
        start, size, payload = self._segments[1]
        del self._segments[1]
        self._size -= size
        self.dropped += payload
        with contextlib.suppress(FileNotFoundError):
            os.unlink(segment_path(self._directory, start))
