"""What is done with the child's stdin and stdout: the one piece in which kinds of task differ."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.lifecycle import Reason
from sup.protocol.logformat import Stream
from sup.protocol.shapes import Json
from sup.protocol.units import signal_name
from sup.worker.child import Child, Stdio
from sup.worker.logwriter import LogWriter
from sup.worker.loop import Loop
from sup.worker.pipes import Reader, Writer


class Outcome(NamedTuple):
    reason: Reason
    detail: str | None


class Channel(ABC):
    def __init__(self, loop: Loop, log: LogWriter) -> None:
        self.loop = loop
        self.log = log
        self._readers: list[Reader] = []
        self.input: Writer | None = None

    @abstractmethod
    def open(self) -> Stdio:
        """The child's descriptors, which the caller closes after the spawn."""

    @abstractmethod
    def handle(self, child: Child, request: Json) -> Json:
        """Answers a request that is particular to this kind of task."""

    def outcome_of_exit(self, returncode: int) -> Outcome:
        if returncode < 0:
            return Outcome(Reason.SIGNAL, f"ended by {signal_name(-returncode)}")
        return Outcome(Reason.EXIT, f"exited with code {returncode}" if returncode else None)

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
