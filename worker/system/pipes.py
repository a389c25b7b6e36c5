"""Reads and writes our ends of a child's pipes, without ever blocking the loop."""

import contextlib
import mmap
import os
from collections.abc import Callable

from sup.worker.system import linux
from sup.worker.system.loop import Loop

_DEFAULT_PIPE = 64 * 1024
_GROWN_PIPE = 1024 * 1024
# All readers share this buffer. The mapping is private, so that forked workers do not share it too.
_buffer = memoryview(mmap.mmap(-1, _GROWN_PIPE, flags=mmap.MAP_PRIVATE))


class Reader:
    """Hands what arrives to `sink`, in a view that is valid during that call only."""

    def __init__(self, loop: Loop, descriptor: int, sink: Callable[[memoryview], None]) -> None:
        self._loop = loop
        self._descriptor: int | None = descriptor
        self._sink = sink
        self._grown = False
        os.set_blocking(descriptor, False)
        loop.on_readable(descriptor, self._read)

    def drain(self) -> None:
        """Takes what is there now, but at most one full pipe, because a leftover process may write for ever."""
        taken = 0
        while taken < _GROWN_PIPE and (count := self._read()):
            taken += count

    def close(self) -> None:
        if self._descriptor is not None:
            self._loop.close(self._descriptor)
            self._descriptor = None

    def _read(self) -> int:
        if self._descriptor is None:
            return 0
        try:
            count = os.readv(self._descriptor, (_buffer,))
        except BlockingIOError:
            return 0
        except OSError:
            count = 0  # A terminal that was hung up gives an error in place of end-of-file.
        if not count:
            self.close()
            return 0
        if count >= _DEFAULT_PIPE // 2 and not self._grown:
            # Large pipes count against a per-user limit, so only a task that needs one gets it.
            self._grown = True
            linux.grow_pipe(self._descriptor, _GROWN_PIPE)
        self._sink(_buffer[:count])
        return count


class Writer:
    """Keeps what the other end is not ready for, and sends it as room appears."""

    def __init__(self, loop: Loop, descriptor: int) -> None:
        self._loop = loop
        self._descriptor: int | None = descriptor
        self._unsent = bytearray()
        self._closing = False
        os.set_blocking(descriptor, False)

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None and not self._closing

    def write(self, data: bytes) -> bool:
        """Sends or queues the data. Returns False if nobody can read it any more."""
        if not self.is_open:
            return False
        self._unsent += data
        self._flush()
        return self.is_open

    def close_when_sent(self) -> None:
        self._closing = True
        self._flush()

    def close(self) -> None:
        self._unsent.clear()
        if self._descriptor is not None:
            self._loop.close(self._descriptor)
            self._descriptor = None

    def _flush(self) -> None:
        if self._descriptor is None:
            return
        self._loop.forget(self._descriptor)
        try:
            del self._unsent[: os.write(self._descriptor, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.close()
            return
        if self._unsent:
            self._loop.on_writable(self._descriptor, self._flush)
        elif self._closing:
            self.close()


def open_pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    """Makes a pipe, each end of which is closed with its stack."""
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends
