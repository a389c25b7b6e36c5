"""A worker's life: forked and connected ahead of need, then given one task."""

import os
import signal

from sup.protocol.home import Home
from sup.protocol.jsonvalues import Json
from sup.worker.attempt import Attempt
from sup.worker.link import Link
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop


def serve(home: Home, lifeline: int) -> None:
    """`lifeline` reaches end-of-file when the supervisor that would give us a task is gone."""
    os.setsid()
    linux.name_process("sup-worker")
    loop = Loop()
    # Handlers, not SIG_IGN, which the task would inherit.
    for stray in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
        loop.on_signal(stray, lambda: None)
    identity = Identity.of(os.getpid())

    def receive(message: Json) -> None:
        if message["op"] == "start":
            loop.close(lifeline)
            Attempt(loop, link, home.path, identity, message).start()

    # ZeroMQ aborts if it cannot start its threads. Connecting first means that this costs no running task.
    link = Link(loop, home.socket, receive)
    link.send("worker.spare", worker=identity)
    loop.on_readable(lifeline, lambda: os._exit(0))
    loop.run()
