"""Holds what a worker needs when things go wrong: words for the cause, and a way to end a tree without the loop."""

import contextlib
import errno
import os
import signal
import time
import traceback
from collections.abc import Iterator

from sup.protocol.errors import SupError
from sup.worker.system.loop import explain_fault, explain_shortage, warn
from sup.worker.system.processes import Process
from sup.worker.system.stopper import KILL_PATIENCE
from sup.worker.system.tree import Tree, identity_of

_KILL_INTERVAL = 0.01


def explain_start_failure(error: Exception, directory: str) -> str:
    """Words what was raised while an attempt with this directory was being started."""
    if isinstance(error, SupError):
        return error.message
    if not isinstance(error, OSError):
        warn("".join(traceback.format_exception(error)))
        return explain_fault(error)
    if error.errno in (errno.EAGAIN, errno.EMFILE) or not error.filename:
        return explain_shortage(error, "cannot prepare the task")
    return f"cannot prepare the task: {explain_unusable(error, directory)}"


def explain_unusable(error: OSError, directory: str) -> str:
    """Names the file of a task's directory that could not be used, the cause, and the remedy."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.strerror}; free some space"
    if error.errno == errno.ENOENT:
        return f"{directory} has been deleted; start the task anew"
    return f"{os.path.join(directory, error.filename or '')}: {error.strerror}; repair or remove it"


@contextlib.contextmanager
def despite_faults() -> Iterator[None]:
    """Goes on after the block whatever it raises, with a warning."""
    try:
        yield
    except Exception:
        warn(traceback.format_exc())


def kill_now(tree: Tree) -> list[Process]:
    """Kills the whole tree before it returns, and gives the processes that would not go."""
    deadline = time.monotonic() + KILL_PATIENCE
    while True:
        tree.freeze()
        members = tree.members()
        if not members or time.monotonic() > deadline:
            return members
        for process in members:
            identity_of(process).send(signal.SIGKILL)
        time.sleep(_KILL_INTERVAL)
