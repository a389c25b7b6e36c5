"""Words what goes wrong in sup's own processes. Their stderr is the home's supervisor.log."""

import contextlib
import errno
import os

from sup.protocol.task import timestamp

_MOST_WARNINGS = 1024 * 1024


def warn(message: str) -> None:
    # The disk may be full, and that must not stop the caller.
    with contextlib.suppress(OSError):
        os.write(2, f"{timestamp()} [{os.getpid()}] {message}\n".encode(errors="replace"))


def trim_warnings(path: str) -> None:
    """Cuts a file of warnings down to its end once it is large. It stays the same file, which others append to."""
    with contextlib.suppress(OSError):
        if os.path.getsize(path) > _MOST_WARNINGS:
            with open(path, "a+b") as file:
                file.seek(-_MOST_WARNINGS // 4, os.SEEK_END)
                kept = file.read().partition(b"\n")[2]
                file.truncate(0)
                file.write(kept)


def explain_shortage(error: OSError, action: str) -> str:
    """Words a failed action, with the remedy if it failed for lack of processes or descriptors."""
    hints = {
        errno.EAGAIN: "out of processes; end some, or raise `ulimit -u`",
        errno.EMFILE: "out of file descriptors; end some tasks, or raise `ulimit -Hn`",
    }
    return f"{action}: {hints.get(error.errno or 0, error.strerror)}"


def explain_fault(error: Exception) -> str:
    """Words an exception that a worker did not foresee."""
    return f"its worker failed: {error!r}"
