"""Runs, to no effect, steps that every worker takes.

The first runs of anything write to caches in Python and libc. Done before the fork, those writes
are shared, where otherwise each worker would copy the pages for itself. A spare worker runs the steps
once more, so that the pages which it must copy anyway are copied before a task is waiting.
"""

import contextlib
import os
import signal

from sup.protocol import wire
from sup.protocol.spec import Spec
from sup.protocol.task import timestamp
from sup.protocol.taskfiles import TaskFiles
from sup.worker import linux
from sup.worker.fastspawn import spawn_in_session
from sup.worker.identity import Identity
from sup.worker.limits import Limits
from sup.worker.logwriter import LogWriter
from sup.worker.loop import Loop
from sup.worker.shell import ShellChannel
from sup.worker.tree import Tree

_ROUNDS = 12  # Python 3.11 rewrites a function's bytecode at its eighth call
_SPEC = Spec(
    command=[],
    cwd="/",
    umask=0,
    limits={},
    stdin=False,
    pty=None,
    stop_signal=signal.SIGTERM,
    time_limit=None,
    grace=0.0,
    max_output=0,
    memory=None,
)


def rehearse(no_log: str, rounds: int = _ROUNDS) -> None:
    """`no_log` is a directory without a log, and is only listed. The process must have no loop yet."""
    for _ in range(rounds):
        loop = Loop()
        spec = wire.decode(wire.encode({"spec": _SPEC, "at": timestamp()}))["spec"]
        tree = Tree("", "", Identity.of(os.getpid()))
        TaskFiles(no_log, 1)
        Limits(loop, spec, tree, lambda outcome, grace: None).start()
        channel = ShellChannel(loop, LogWriter(no_log, 0, 0, lambda: None), spec)
        stdio = channel.open()
        if linux.ENABLED:
            with contextlib.suppress(OSError):
                spawn_in_session("", [""], {"A": ""}, stdio)  # no program has the empty name
        for descriptor in stdio:
            os.close(descriptor)
        channel.close()
        loop.discard()
