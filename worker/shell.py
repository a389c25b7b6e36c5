"""Captures a shell task's output, and gives it the input that comes from `sup send` or `sup attach`."""

import base64
import contextlib
import os
import signal
from functools import partial

from sup.protocol.checks import NOT_RUN_FILE
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import INPUT_LIMIT, JobSpec, TerminalSize
from sup.protocol.log.format import Stream
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Answer
from sup.protocol.task import Reason
from sup.protocol.units import format_size
from sup.worker.caller_input import Intake
from sup.worker.channel import Channel, ChannelOrder, Outcome, plain_outcome
from sup.worker.logwriter import LogWriter
from sup.worker.readiness import TextWatch
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Callback, Loop
from sup.worker.system.pipes import Writer
from sup.worker.terminal import Terminal


class ShellChannel(Channel):
    """Connects a command to pipes or to a pseudo-terminal, and writes what it prints to the log."""

    def __init__(self, loop: Loop, log: LogWriter, spec: JobSpec, on_ready: Callback, intake: Intake) -> None:
        super().__init__(loop, log)
        self._spec = spec
        self._intake = intake
        self._terminal: Terminal | None = None
        self._on_ready = on_ready
        # These are dropped once the task is ready, so that the rest of its output costs nothing.
        self._watches = (
            {stream: TextWatch(spec.ready) for stream in (Stream.STDOUT, Stream.STDERR)} if spec.ready else {}
        )

    def _open(self) -> Stdio:
        stdin = self._intake.descriptor
        if self._spec.pty:
            terminal = self._open_terminal(self._spec.pty)
            return terminal if stdin is None else terminal._replace(stdin=stdin)
        if stdin is None:
            stdin = (
                self._input_pipe() if self._spec.stdin else self._for_child(os.open(os.devnull, os.O_RDONLY))
            )
        stdout = self._output_pipe(partial(self._capture, Stream.STDOUT))
        return Stdio(stdin, stdout, self._output_pipe(partial(self._capture, Stream.STDERR)))

    def _capture(self, stream: Stream, data: memoryview) -> None:
        self._log.write(stream, data)
        if self._watches and self._watches[stream].finds(data):
            self._watches = {}
            self._on_ready()

    def _open_terminal(self, size: TerminalSize) -> Stdio:
        def capture(data: memoryview) -> None:
            self._capture(Stream.STDOUT, data)
            terminal.note_output(data)

        self._terminal = terminal = Terminal(self._loop, size)
        self._input = terminal.input
        self._read_from(os.dup(terminal.ours), capture)
        return Stdio(terminal.theirs, terminal.theirs, terminal.theirs)

    def close(self) -> None:
        super().close()
        if self._terminal:
            self._terminal.close()
            self._terminal = None

    def carry_out(self, order: ChannelOrder) -> Answer:
        match order:
            case orders.Interrupt():
                self._interrupt()
            case orders.Input():
                self._write(base64.b64decode(order.data), order.eof)
            case orders.Keys() if self._terminal:
                if order.size and all(order.size):
                    self._terminal.resize(order.size)
                keys = base64.b64decode(order.data)
                _check_room(self._terminal.input, keys)
                self._terminal.press_keys(keys)
            case _:
                raise SupError(Code.UNSUPPORTED, f"a shell task cannot {order.op}")
        return Answer()

    def outcome_of_exit(self, returncode: int) -> Outcome | None:
        refusal = self._why_not_run() if self._spec.host_setup and returncode > 0 else None
        return refusal or plain_outcome(returncode)

    def _why_not_run(self) -> Outcome | None:
        with contextlib.suppress(OSError), self._log.directory.open(NOT_RUN_FILE, "rb") as file:
            return Outcome(Reason.START_FAILED, file.read().decode(errors="replace"), keeps_status=False)
        return None

    def _interrupt(self) -> None:
        # On a terminal, Ctrl-C goes to the job in the foreground, to which a shell gives its own process group.
        foreground = os.tcgetpgrp(self._terminal.ours) if self._terminal else 0
        if foreground > 0 and any(process.process_group == foreground for process in self._child.members()):
            with contextlib.suppress(ProcessLookupError, PermissionError):  # It may have ended since.
                os.killpg(foreground, signal.SIGINT)
        else:
            self._child.signal_own_process_group(signal.SIGINT)

    def _write(self, data: bytes, eof: bool) -> None:
        if not self._input and self._intake.descriptor is not None:
            raise SupError(
                Code.UNSUPPORTED, "it reads the stdin of `sup run -f`; run it with --stdin and </dev/null"
            )
        if not self._input:
            raise SupError(Code.UNSUPPORTED, "it takes no input; run it with --stdin or --pty")
        self._intake.note_piece(
            len(data), is_last=False
        )  # Even a piece that is refused shows that its sender lives.
        _check_room(self._input, data)
        self._intake.note_piece(0, is_last=eof or not self._input.is_open)
        is_taken = self._terminal.send(data, eof) if self._terminal else not data or self._input.write(data)
        if not is_taken:
            raise SupError(Code.WRONG_STATE, "its stdin is closed")
        if eof and not self._terminal:
            self._input.close_when_sent()


class CheckChannel(ShellChannel):
    """Serves a check, whose end needs more words than an exit code."""

    def outcome_of_exit(self, returncode: int) -> Outcome | None:
        if refusal := self._why_not_run():
            return refusal
        outcome = plain_outcome(returncode)
        if returncode != 128 + signal.SIGPIPE:
            return outcome
        return outcome._replace(
            detail=f"{outcome.detail} (SIGPIPE: a command such as `head` or `grep -q` stopped reading its pipe, "
            "and that fails a check; use one that reads to the end, such as `tail` or `grep >/dev/null`)"
        )


def _check_room(writer: Writer, data: bytes) -> None:
    if writer.backlog + len(data) > 2 * INPUT_LIMIT:
        unread = format_size(writer.backlog)
        raise SupError(Code.LIMIT, f"it has not read the {unread} sent before; send more once it has")
