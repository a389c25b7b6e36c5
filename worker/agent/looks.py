"""Runs the program that looks at an agent's files, without waiting for it."""

import contextlib
import json
import os
import signal
from collections.abc import Callable
from dataclasses import replace

from sup.protocol import codec
from sup.protocol.checks import Look, git_program
from sup.protocol.errors import SupError
from sup.protocol.messages.orders import Start
from sup.worker.child import Child
from sup.worker.spawn import Stdio, spawn
from sup.worker.system.loop import Countdown, Loop, Timer
from sup.worker.system.pipes import Reader

_PATIENCE = 120.0


class Looks:
    """Takes one look at a time. A look that fails in any way gives a `Look` that knows nothing."""

    child: Child  # This is the task's main process, through which all the worker's children are reaped.

    def __init__(self, loop: Loop, order: Start) -> None:
        self._loop = loop
        self._order = order
        self._then: Callable[[Look], None] | None = None
        self._is_aside = False
        self._reader: Reader | None = None
        self._output = bytearray()
        self._deadline = Countdown(loop, self._finish)
        self._end = Timer(loop, self._finish)
        self.pid: int | None = None  # The program leads a Unix session, and has not been reaped.

    @property
    def is_under_way(self) -> bool:
        """Says whether a look is under way that the agent must wait for."""
        return self._then is not None and not self._is_aside

    def take(
        self,
        given: str | None,
        then: Callable[[Look], None],
        *,
        brings_check: bool = False,
        counts: bool = True,
        is_aside: bool = False,
    ) -> None:
        """Calls `then` in a later turn of the loop. With `brings_check`, the worktree first takes the given check.

        Nothing waits for a look that `is_aside`, and the next look takes its place.
        """
        self.cancel()
        self._then, self._is_aside, self._output = then, is_aside, bytearray()
        spec = self._order.spec
        command = [
            *git_program("look"),
            spec.worktree_path or "",
            given or "",
            spec.cwd if brings_check else "",
            "count" if counts else "",
        ]
        try:
            ours, theirs = os.pipe()
            self._reader = Reader(self._loop, ours, lambda data: self._output.extend(data))
            with open(theirs, "wb") as output, open(os.devnull, "r+b", buffering=0) as null:
                stdio = Stdio(null.fileno(), output.fileno(), null.fileno())
                job = replace(spec, command=command, cwd=spec.worktree_path or spec.cwd)
                self.pid = spawn(job, self._order.environment, stdio)
        except (OSError, SupError):
            self._end.set(0)
            return
        self.child.helpers[self.pid] = self._note_exit
        self._deadline.start(_PATIENCE)

    def set_paused(self, paused: bool) -> None:
        self._deadline.set_paused(paused)

    def cancel(self) -> None:
        self._deadline.cancel()
        self._end.cancel()
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        if self._reader:
            self._reader.close()
        self._then = self._reader = self.pid = None

    def _note_exit(self, pid: int, status: int, held_at: float) -> None:
        if pid == self.pid:
            self.pid = None
            self._end.set(0)

    def _finish(self) -> None:
        if self._reader:
            self._reader.drain()
        then = self._then
        self.cancel()
        try:
            look = codec.decode(Look, json.loads(self._output))
        except ValueError:
            look = Look()
        if then:
            then(look)
