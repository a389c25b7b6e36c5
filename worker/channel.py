"""Defines the channel, which serves the child's stdin and stdout. Kinds of task differ in nothing else."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sup.protocol.messages import orders
from sup.protocol.messages.reports import AgentReport, Answer
from sup.protocol.task import Reason
from sup.protocol.units import signal_name
from sup.protocol.why import Why
from sup.worker.child import Child
from sup.worker.logwriter import LogWriter
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Callback, Loop
from sup.worker.system.pipes import Reader, Writer
from sup.worker.system.processes import Process

# The attempt carries out the other orders itself, in the same way for every kind of task.
ChannelOrder = (
    orders.Interrupt
    | orders.Input
    | orders.Keys
    | orders.Prompt
    | orders.AnswerPermission
    | orders.AnswerQuestion
    | orders.RevokeRules
    | orders.SetOptions
    | orders.TakeBack
    | orders.SetPermissions
    | orders.SetCheck
    | orders.SetBounds
    | orders.AskConsent
    | orders.WithdrawConsentRequest
    | orders.ChildUpdate
    | orders.CheckEnded
)


class Outcome(NamedTuple):
    """Says why an attempt ends."""

    reason: Reason
    detail: Why | str | None
    # This is false if the worker ended a process whose work was done, as its status then means nothing.
    keeps_status: bool = True


def plain_outcome(returncode: int) -> Outcome:
    if returncode < 0:
        return Outcome(Reason.SIGNAL, f"ended by {signal_name(-returncode)}")
    return Outcome(Reason.EXIT, f"exited with code {returncode}" if returncode else None)


class Channel:
    """Owns the pipes to a task's main process. The attempt tells it of each step in its life."""

    _child: Child  # This exists once the command has been spawned.

    def __init__(self, loop: Loop, log: LogWriter) -> None:
        self._loop = loop
        self._log = log
        self._readers: list[Reader] = []
        self._input: Writer | None = None
        self._child_ends = contextlib.ExitStack()

    @contextlib.contextmanager
    def stdio(self) -> Iterator[Stdio]:
        """Lends the child's ends of the pipes for the spawn, and then closes them."""
        with self._child_ends:
            yield self._open()

    def _open(self) -> Stdio:
        """Makes the pipes or the terminal for a new main process."""
        raise NotImplementedError

    def carry_out(self, order: ChannelOrder) -> Answer:
        """Carries out an order, or raises if this kind of task cannot."""
        raise NotImplementedError

    def launcher(self) -> list[str]:
        """Gives the command of a program that is to get the task's program and argv, and then become it."""
        return []

    def is_helper(self, process: Process) -> bool:
        """Says whether a process is the channel's own, and no part of the task's work."""
        return False

    def explain_missing_command(self, message: str) -> str:
        """Adds a remedy to the message that the program was not found, if the channel knows one."""
        return message

    def spawned(self, child: Child) -> None:
        self._child = child

    def set_paused(self, paused: bool) -> None:
        """Stops or restarts the channel's own clocks."""

    def release_held_input(self) -> None:
        """Acts on a `Resume` that found the task not paused."""

    def acknowledge(self, number: int) -> None:
        """Forgets the announcements up to this number, which the supervisor has stored."""

    def stopping(self) -> None:
        """Takes note that the whole tree is about to be ended."""

    def wind_down(self, done: Callback) -> bool:
        """Asks the main process for its last words before the stop signal, and says whether `done` is to follow."""
        return False

    def ended(self) -> None:
        """Makes the last additions to the log and the report, before the exit record is written."""

    def agent_report(self) -> AgentReport | None:
        return None

    def outcome_of_exit(self, returncode: int) -> Outcome | None:
        """Says what the main process's exit means. None puts the end off until the channel asks for a new look."""
        return plain_outcome(returncode)

    def drain(self) -> None:
        """Reads what is in the pipes now."""
        for reader in self._readers:
            reader.drain()

    def close(self) -> None:
        """Releases every descriptor and timer. The channel may then be opened for another main process."""
        for reader in self._readers:
            reader.close()
        self._readers.clear()
        if self._input:
            self._input.close()

    def _read_from(self, descriptor: int, sink: Callable[[memoryview], None]) -> None:
        self._readers.append(Reader(self._loop, descriptor, sink))

    def _for_child(self, descriptor: int) -> int:
        self._child_ends.callback(os.close, descriptor)
        return descriptor

    def _output_pipe(self, sink: Callable[[memoryview], None]) -> int:
        ours, theirs = os.pipe()
        self._read_from(ours, sink)
        return self._for_child(theirs)

    def _input_pipe(self) -> int:
        theirs, ours = os.pipe()
        self._input = Writer(self._loop, ours)
        return self._for_child(theirs)
