"""Runs a helper program of the supervisor, such as `ssh`, with pipes that the loop serves."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.jobspec import JobSpec
from sup.worker.system.allowance import Allowance
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.pipes import Reader, Writer, open_pipe

_KEPT_STDERR = 8192


class Invocation(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    stdin: bytes = b""
    directory: str = "/"
    limits_of: JobSpec | None = None  # The program gets the resource limits of this job's caller.


class Finished(NamedTuple):
    """Holds how a program's run went. The exit code is None if the run was cut short, and negative after a signal."""

    exit_code: int | None
    output: bytes
    errors: bytes


class Program:
    """Owns the program's process group, and keeps the end of its stderr. Its owner reads `output`.

    A program that `is_logged` writes to supervisor.log instead, where what it leaves running can go on writing.
    """

    def __init__(self, loop: Loop, invocation: Invocation, is_logged: bool = False) -> None:
        self._loop = loop
        allowance = invocation.limits_of and Allowance.of(invocation.limits_of)
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            stdin, stdout, stderr = open_pipe(theirs, ours), open_pipe(ours, theirs), open_pipe(ours, theirs)
            self._child = subprocess.Popen(
                invocation.argv,
                env=invocation.environment,
                cwd=invocation.directory,
                stdin=stdin[0],
                stdout=None if is_logged else stdout[1],
                stderr=None if is_logged else stderr[1],
                start_new_session=True,
                preexec_fn=allowance.apply if allowance and not allowance.is_in_effect else None,
            )
            ours.pop_all()
        self.input, self.output = Writer(loop, stdin[1]), stdout[0]
        os.set_blocking(self.output, False)
        self._stderr = b""
        self._errors = Reader(loop, stderr[0], self._keep)
        self._poll = Timer(loop)
        self._is_closed = False

    def _keep(self, data: memoryview) -> None:
        self._stderr = (self._stderr + bytes(data[-_KEPT_STDERR:]))[-_KEPT_STDERR:]

    def when_ended(self, callback: Callable[[int, bytes], None], pause: float = 0.001) -> None:
        """Gives the exit code and stderr of a program once it has exited, which is near if it has closed its output."""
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


class Run:
    """Runs a program to its end, or for so many seconds, and calls `done` once unless it is cancelled.

    A program that cannot be started raises OSError.
    """

    def __init__(
        self,
        loop: Loop,
        invocation: Invocation,
        patience: float | None,
        done: Callable[[Finished], None],
        is_logged: bool = False,
    ) -> None:
        self._loop = loop
        self._done = done
        self._output = bytearray()
        self._program = program = Program(loop, invocation, is_logged)
        self._timeout = Timer(loop, lambda: self._end(None, b""))
        if patience is not None:
            self._timeout.set(patience)
        program.input.write(invocation.stdin)
        program.input.close_when_sent()
        loop.on_readable(program.output, self._read)

    def cancel(self, with_signal: int = signal.SIGKILL) -> None:
        self._timeout.cancel()
        self._program.close(with_signal)

    def _read(self) -> None:
        if data := os.read(self._program.output, 65536):
            self._output += data
        else:
            self._loop.forget(self._program.output)
            self._program.when_ended(self._end)

    def _end(self, exit_code: int | None, errors: bytes) -> None:
        self.cancel()
        self._done(Finished(exit_code, bytes(self._output), errors))
