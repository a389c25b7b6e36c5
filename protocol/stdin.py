"""Holds what `sup run -f` and a worker both know about the caller's stdin. Nothing here takes any of the input."""

import fcntl
import os
import select
import stat
import struct
import termios

# A caller that copies its input sends a piece, if only an empty one, at least this often.
HEARTBEAT = 4.0
# A caller that has handed a pipe over sends this if the pipe's writer was interrupted along with it.
CUT_OFF = b"!"


def is_stream(descriptor: int) -> bool:
    return stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)


def unread_bytes(stream: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(stream, termios.FIONREAD, bytes(4)))[0])


def has_input(descriptor: int) -> bool:
    try:
        if is_stream(descriptor):
            return unread_bytes(descriptor) > 0
        return bool(os.pread(descriptor, 1, os.lseek(descriptor, 0, os.SEEK_CUR)))
    except OSError:
        return False  # It is not open for reading.


def has_hung_up(stream: int, timeout: float | None = 0) -> bool:
    """Says whether the last writer has gone, or goes within the timeout."""
    poll = select.poll()
    poll.register(stream, getattr(select, "POLLRDHUP", select.POLLHUP))  # A socket may be closed one way.
    return bool(poll.poll(timeout and 1000 * timeout))
