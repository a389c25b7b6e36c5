"""Runs, to no effect, steps that every worker takes.

The first runs of anything write to caches in Python and libc. Done before the fork, those writes
are shared, where otherwise each worker would copy the pages for itself. A spare worker runs some steps
once more, so that the pages which it must copy anyway are copied before a task is waiting.
"""

import contextlib
import os
import signal

from sup.protocol import wire
from sup.protocol.home import Home
from sup.protocol.spec import Spec
from sup.protocol.task import timestamp
from sup.worker.attempt import Attempt
from sup.worker.fastspawn import spawn_in_session
from sup.worker.limits import Limits, first_for_oom_killer
from sup.worker.link import Link
from sup.worker.logwriter import LogWriter
from sup.worker.shell import ShellChannel
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop
from sup.worker.system.tree import Tree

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
_ORDER = {"spec": _SPEC, "token": "", "attempt": 1, "dropped_bytes": 0}


def rehearse(home: Home) -> None:
    """The process must have no loop yet, and nobody may be listening at the home's socket."""
    for _ in range(_ROUNDS):
        loop = Loop()
        link = Link(loop, home.socket, lambda message: None)
        link.send("")
        Attempt(loop, link, "", Identity.of(os.getpid()), _ORDER)
        link.close()
        warm_up(loop, home)
        loop.discard()


def warm_up(loop: Loop, home: Home) -> None:
    no_log = home.task_directory(0)  # no task has this number, and it is only listed
    spec = wire.decode(wire.encode(_ORDER | {"at": timestamp()}))["spec"]
    tree = Tree("", "", Identity.of(os.getpid()))
    Limits(loop, spec, tree, lambda outcome, grace: None).start()
    channel = ShellChannel(loop, LogWriter(no_log, 0, 0, lambda: None), spec)
    stdio = channel.open()
    if linux.ENABLED:
        with contextlib.suppress(OSError), first_for_oom_killer():
            spawn_in_session("", [""], {"A": ""}, stdio)  # no program has the empty name
    for descriptor in stdio:
        os.close(descriptor)
    channel.close()
