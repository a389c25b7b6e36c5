"""Finds what keeps a log from being shown, though its files are there. A reader takes it for a gap, or misses it."""

import errno
import os

from sup.protocol.log.format import list_segments, open_without_waiting, segment_path

# With these errors a file is not lost, and may be readable again later.
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE)
# The supervisor checks which task these files name. Release 0.1 left no token, but always a start mark.
_PROOFS = ("token.", "started.", "exit.")


def obstacle_to_reading(directory: str) -> str | None:
    """Names the file, the cause and the remedy."""
    starts = list_segments(directory)
    try:
        if not any(name.startswith(_PROOFS) for name in os.listdir(directory)) and starts:
            return f"the log in {directory} has no token, and may be another task's; put its own files back"
    except OSError as error:
        return _explain(error, "make it readable")
    for start in starts:
        try:
            os.close(open_without_waiting(segment_path(directory, start), os.O_RDONLY))
        except OSError as error:
            if obstacle := _explain(error, "make it readable, or move it away to read the rest"):
                return obstacle
    return None


def _explain(error: OSError, remedy: str) -> str | None:
    return f"cannot read {error.filename}: {error.strerror}; {remedy}" if error.errno in _UNREADABLE else None
