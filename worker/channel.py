"""What is done with the child's stdin and stdout: the one piece in which kinds of task differ."""

import os
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Reason
from sup.protocol.log.format import Stream
from sup.protocol.units import signal_name
from sup.worker.child import Child
from sup.worker.logwriter import LogWriter
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Loop
from sup.worker.system.pipes import Reader, Writer


class Outcome(NamedTuple):
    reason: Reason
    detail: str | None
    # False where the worker ended a process whose work was done: how that died says nothing about the task.
    keeps_status: bool = True


def plain_outcome(returncode: int) -> Outcome:
    if returncode < 0:
        return Outcome(Reason.SIGNAL, f"ended by {signal_name(-returncode)}")
    return Outcome(Reason.EXIT, f"exited with code {returncode}" if returncode else None)


class Channel:
    def __init__(self, loop: Loop, log: LogWriter) -> None:
        self.loop = loop
        self.log = log
        self._readers: list[Reader] = []
        self.input: Writer | None = None

    def open(self) -> Stdio:
        """The child's descriptors, which the caller closes after the spawn."""
        raise NotImplementedError

    def handle(self, child: Child, request: Json) -> Json:
        """Answers a request that is particular to this kind of task."""
        raise NotImplementedError

    def spawned(self, child: Child) -> None:
        pass

    def set_paused(self, paused: bool) -> None:
        pass

    def stopping(self) -> None:
        """The whole tree is about to be ended."""

    def ended(self) -> None:
        """The last moment to add to the log and the report before the exit record is written."""

    def facts(self) -> Json:
        """What this kind of task adds to the worker's report."""
        return {}

    def outcome_of_exit(self, returncode: int) -> Outcome | None:
        """None puts the end off, until the channel asks the attempt to look again."""
        return plain_outcome(returncode)

    def drain(self) -> None:
        for reader in self._readers:
            reader.drain()

    def close(self) -> None:
        for reader in self._readers:
            reader.close()
        self._readers.clear()
        if self.input:
            self.input.close()

    def read_from(self, descriptor: int, sink: Callable[[memoryview], None]) -> None:
        self._readers.append(Reader(self.loop, descriptor, sink))

    def output_pipe(self, sink: Callable[[memoryview], None]) -> int:
        ours, theirs = os.pipe()
        self.read_from(ours, sink)
        return theirs

    def captured_pipe(self, stream: Stream) -> int:
        return self.output_pipe(lambda data: self.log.write(stream, data))

    def input_pipe(self) -> int:
        theirs, ours = os.pipe()
        self.input = Writer(self.loop, ours)
        return theirs
