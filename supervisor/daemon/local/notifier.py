"""Runs the user's `notify` command for each notification. Nothing waits for it."""

import contextlib
import json
import os
import signal
from collections import deque

from sup.protocol.errors import SupError
from sup.protocol.replies import Event
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.settings import load_settings
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.diagnostics import warn
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.pipes import Writer

_MOST_AT_ONCE = 32
_MOST_WAITING = 10_000
_TIME_LIMIT = 30.0
# The shell finds the command on the task's PATH, and enters its directory if that is still there.
_LAUNCHER = ["/bin/sh", "-c", 'cd "$0" 2>/dev/null; exec "$@"']


class Notifier:
    """Runs a bounded number of commands at once, and kills one that takes too long."""

    def __init__(self, loop: Loop, table: Table) -> None:
        self._loop = loop
        self._table = table
        self._due: deque[tuple[list[str], dict[str, str], Event]] = deque(maxlen=_MOST_WAITING)
        self._running: dict[int, Timer] = {}
        loop.on_signal(signal.SIGCHLD, self._reap)

    def hear(self, row: Row, event: Event) -> None:
        if "notification" in event:
            # `sup tasks` reports faulty settings.
            with contextlib.suppress(SupError):
                if command := load_settings(row.origin.config).notify:
                    self._due.append(
                        ([*_LAUNCHER, row.spec.cwd, *command], self._table.environment_of(row), event)
                    )

    def run_due(self) -> None:
        while self._due and len(self._running) < _MOST_AT_ONCE:
            try:
                self._run(*self._due.popleft())
            except (OSError, ValueError) as error:
                warn(f"cannot run the notify command: {error}")

    def _reap(self) -> None:
        """Collects every child of the supervisor, which includes a fork server that has died."""
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                if timer := self._running.pop(pid, None):
                    timer.cancel()

    def _run(self, command: list[str], environment: dict[str, str], event: Event) -> None:
        theirs, ours = os.pipe()
        stdin = Writer(self._loop, ours)
        try:
            pid = os.posix_spawn(
                command[0],
                command,
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 0)],
                setsid=True,
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
            )
            stdin.write(json.dumps(event).encode() + b"\n")
        finally:
            os.close(theirs)
            stdin.close_when_sent()
        # The pid cannot have been reused, because reaping cancels the timer.
        self._running[pid] = self._loop.later(_TIME_LIMIT, lambda: os.killpg(pid, signal.SIGKILL))
