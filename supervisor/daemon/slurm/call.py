"""Runs one of Slurm's commands beside the loop."""

import os
from collections.abc import Callable
from typing import NamedTuple

from sup.supervisor.daemon.process import Process
from sup.supervisor.daemon.slurm.commands import Outcome
from sup.worker.system.loop import Loop

# Slurm's commands give up much sooner by themselves, except for `sbatch` while the queue is full.
_PATIENCE = 120.0


class Command(NamedTuple):
    argv: list[str]
    stdin: str = ""
    directory: str = "/"
    # A job inherits the variables of its `sbatch`, so that call must not have those of another task.
    environment: dict[str, str] | None = None


class Call:
    """Calls `done` once, from the loop, whatever becomes of the command."""

    def __init__(
        self, loop: Loop, command: Command, environment: dict[str, str], done: Callable[[Outcome], None]
    ) -> None:
        self._loop = loop
        self._done = done
        self._output = bytearray()
        program = command.argv[0]
        try:
            self._process = Process(loop, command.argv, command.environment or environment, command.directory)
        except OSError as error:
            failure = Outcome(-1, "", f"cannot run {program}: {error.strerror}")
            loop.later(0, lambda: done(failure))
            return
        silence = Outcome(-1, "", f"{program} did not answer within {_PATIENCE:g} seconds")
        self._timeout = loop.later(_PATIENCE, lambda: self._end(silence))
        self._process.input.write(os.fsencode(command.stdin))
        self._process.input.close_when_sent()
        loop.on_readable(self._process.output, self._read)

    def _read(self) -> None:
        if data := os.read(self._process.output, 65536):
            self._output += data
        else:
            self._loop.forget(self._process.output)
            self._process.when_ended(self._exited)

    def _exited(self, exit_code: int, errors: bytes) -> None:
        self._end(Outcome(exit_code, self._output.decode(errors="replace"), errors.decode(errors="replace")))

    def _end(self, outcome: Outcome) -> None:
        self._timeout.cancel()
        self._process.close()
        self._done(outcome)
