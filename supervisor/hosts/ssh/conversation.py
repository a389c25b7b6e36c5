"""Talks to a program on a host through one `ssh`, within bounds of time and of size."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import time
from types import TracebackType
from typing import IO, Self, cast

from sup.supervisor.hosts.ssh.command import STDERR_KEPT, Failure, cannot_run_ssh, explain_exit

_MOST_OUTPUT = 1024 * 1024
_PIECE = 65536
_EXIT_PATIENCE = 2.0


class Ended(Exception):
    """Says that ssh ended before the answer came."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Conversation:
    """Sends bytes, and reads answers. An answer is a line of JSON after the marker, and the rest is ignored."""

    def __init__(self, argv: list[str], marker: str) -> None:
        pipe = subprocess.PIPE
        try:
            self._ssh = subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise cannot_run_ssh(error) from error
        self._stdin, self._stdout, self._stderr = (
            cast(IO[bytes], file) for file in (self._ssh.stdin, self._ssh.stdout, self._ssh.stderr)
        )
        os.set_blocking(self._stdin.fileno(), False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._stdout, selectors.EVENT_READ)
        self._selector.register(self._stderr, selectors.EVENT_READ)
        self._marker = marker.encode()
        self._output = b""
        self._complaints = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._ssh.returncode is None:
            # The group has the ssh for a jump host too. Its id is ours for as long as its leader is not reaped.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._ssh.pid, signal.SIGKILL)
        self._selector.close()
        self._ssh.__exit__(None, None, None)

    def ask(self, data: bytes, patience: float) -> object:
        """Sends the data, and gives the next answer.

        Raises TimeoutError once the host has neither taken data nor answered for `patience` seconds, ValueError if
        it sends nonsense, and Ended if ssh does.
        """
        unsent = memoryview(data)
        if unsent:
            self._selector.register(self._stdin, selectors.EVENT_WRITE)
        deadline = time.monotonic() + patience
        while (answer := self._take_answer()) is None:
            if self._stdout.closed:
                raise Ended(self._explain_end())
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            for key, _ in self._selector.select(left):
                if key.fileobj is self._stdin:
                    unsent = self._send(unsent)
                    deadline = time.monotonic() + patience
                else:
                    self._receive(cast(IO[bytes], key.fileobj))
        if unsent:
            self._selector.unregister(self._stdin)
        try:
            return json.loads(answer)
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error

    def _take_answer(self) -> bytes | None:
        answer, newline, rest = self._output.partition(self._marker)[2].partition(b"\n")
        if not newline:
            return None
        self._output = rest
        return answer

    def _send(self, unsent: memoryview) -> memoryview:
        try:
            unsent = unsent[self._stdin.write(unsent[:_PIECE]) or 0 :]
        except BrokenPipeError:
            unsent = unsent[:0]  # The host may have said why before it stopped reading.
        if not unsent:
            self._selector.unregister(self._stdin)
        return unsent

    def _receive(self, pipe: IO[bytes]) -> None:
        if not (data := pipe.read(_PIECE)):
            self._selector.unregister(pipe)
            pipe.close()
        elif pipe is self._stderr:
            self._complaints = (self._complaints + data)[-STDERR_KEPT:]
        elif len(self._output) > _MOST_OUTPUT:
            raise ValueError("it is over a megabyte long")
        else:
            self._output += data

    def _explain_end(self) -> Failure:
        deadline = time.monotonic() + _EXIT_PATIENCE
        while not self._stderr.closed and (left := deadline - time.monotonic()) > 0:
            for key, _ in self._selector.select(left):
                if key.fileobj is self._stderr:
                    self._receive(self._stderr)
                else:
                    self._selector.unregister(key.fileobj)
        try:
            return explain_exit(self._ssh.wait(_EXIT_PATIENCE), self._complaints)
        except subprocess.TimeoutExpired:
            return Failure("the program on the host closed its output")
