"""Runs the user's `notify` command for each notification. Nothing waits for it."""

import contextlib
import json
import os
import signal
from collections import deque

from sup.protocol.errors import SupError
from sup.protocol.jsonvalues import Json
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
    def __init__(self, loop: Loop, table: Table) -> None:
        self._loop = loop
        self._table = table
        self._due: deque[tuple[list[str], dict[str, str], Json]] = deque(maxlen=_MOST_WAITING)
        self._running: dict[int, Timer] = {}

    def hear(self, row: Row, event: Json) -> None:
        if "notification" in event:
            with contextlib.suppress(SupError):  # `sup tasks` reports faulty settings
                if command := load_settings(row.config).notify:
                    self._due.append(
                        ([*_LAUNCHER, row.task.cwd, *command], self._table.environment_of(row), event)
                    )

    def run_due(self) -> None:
        while self._due and len(self._running) < _MOST_AT_ONCE:
            try:
                self._run(*self._due.popleft())
            except (OSError, ValueError) as error:
                warn(f"cannot run the notify command: {error}")

    def reaped(self, pid: int) -> None:
        if timer := self._running.pop(pid, None):
            timer.cancel()

    def _run(self, command: list[str], environment: dict[str, str], event: Json) -> None:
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
        # Safe from a recycled pid: reaping cancels the timer.
        self._running[pid] = self._loop.later(_TIME_LIMIT, lambda: os.killpg(pid, signal.SIGKILL))
