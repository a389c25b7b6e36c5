"""Runs a helper program of the supervisor, such as `ssh`, with pipes that the loop serves."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable

from sup.worker.system.loop import Loop, Timer
from sup.worker.system.pipes import Reader, Writer

_KEPT_STDERR = 8192


class Process:
    """Owns the program's process group, and keeps the end of its stderr. Its owner reads `output`."""

    def __init__(self, loop: Loop, argv: list[str], environment: dict[str, str], cwd: str = "/") -> None:
        self._loop = loop
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            argv, env=environment, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        descriptors = []
        for file in (self._child.stdin, self._child.stdout, self._child.stderr):
            assert file
            with file:
                descriptors.append(os.dup(file.fileno()))
        self.input, self.output = Writer(loop, descriptors[0]), descriptors[1]
        os.set_blocking(self.output, False)
        self._stderr = b""
        self._errors = Reader(loop, descriptors[2], self._keep)
        self._poll = Timer(loop, lambda: None)
        self._is_closed = False

    def _keep(self, data: memoryview) -> None:
        self._stderr = (self._stderr + bytes(data[-_KEPT_STDERR:]))[-_KEPT_STDERR:]

    def when_ended(self, callback: Callable[[int, bytes], None], pause: float = 0.001) -> None:
        """Gives the exit code and stderr of a program that has closed its output, and so is about to exit."""
        self._poll.cancel()
        if (returncode := self._child.poll()) is None:
            self._poll = self._loop.later(pause, lambda: self.when_ended(callback, min(2 * pause, 1.0)))
        else:
            self._errors.drain()
            callback(returncode, self._stderr)

    def close(self, with_signal: int = signal.SIGKILL) -> None:
        """Ends the program with what it has started, such as a proxy command."""
        if self._is_closed:
            return
        self._is_closed = True
        # The group's id is safe from reuse only while its leader is not reaped.
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, with_signal)
        self.input.close()
        self._errors.close()
        self._loop.close(self.output)
        self.when_ended(lambda *_: None)
