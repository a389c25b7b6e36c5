"""Captures a shell task's output, and gives it the input that comes from `sup send` or `sup attach`."""

import base64
import contextlib
import os
import signal
import termios

from sup.protocol import orders
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import INPUT_LIMIT, JobSpec, TerminalSize
from sup.protocol.log.format import Stream
from sup.protocol.reports import Answer
from sup.protocol.units import format_size
from sup.worker.channel import Channel, ChannelOrder
from sup.worker.logwriter import LogWriter
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.pipes import Writer

_REDRAW_TIME = 0.1
_END_OF_FILE_KEY = b"\x04"


class _Terminal:
    """Holds both ends of a pseudo-terminal.

    The child's end stays open here too, so that a task which closes its own copies is not hung up on.
    """

    def __init__(self, loop: Loop, size: TerminalSize) -> None:
        self.ours, self.theirs = os.openpty()
        self._size = size
        self._redraw = Timer(loop, self.apply_size)

    def apply_size(self) -> None:
        termios.tcsetwinsize(self.ours, (self._size.rows, self._size.columns))

    def resize(self, size: TerminalSize) -> None:
        self._size = size
        if termios.tcgetwinsize(self.ours) != (size.rows, size.columns):
            self.apply_size()
        else:
            # Whoever attaches needs the screen drawn again, and programs do that only for a real change.
            termios.tcsetwinsize(self.ours, (size.rows + 1, size.columns))
            self._redraw.set(_REDRAW_TIME)

    def close(self) -> None:
        self._redraw.cancel()
        os.close(self.ours)
        os.close(self.theirs)


class ShellChannel(Channel):
    """Connects a command to pipes or to a pseudo-terminal, and writes what it prints to the log."""

    def __init__(self, loop: Loop, log: LogWriter, spec: JobSpec) -> None:
        super().__init__(loop, log)
        self._spec = spec
        self._terminal: _Terminal | None = None
        self._mid_line = False

    def _open(self) -> Stdio:
        if self._spec.pty:
            return self._open_terminal(self._spec.pty)
        stdin = self._input_pipe() if self._spec.stdin else self._for_child(os.open(os.devnull, os.O_RDONLY))
        return Stdio(stdin, self._captured_pipe(Stream.STDOUT), self._captured_pipe(Stream.STDERR))

    def _open_terminal(self, size: TerminalSize) -> Stdio:
        self._terminal = terminal = _Terminal(self._loop, size)
        terminal.apply_size()
        self._read_from(os.dup(terminal.ours), lambda data: self._log.write(Stream.STDOUT, data))
        self._input = Writer(self._loop, os.dup(terminal.ours))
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
            case orders.Keys():
                if self._terminal and order.size and all(order.size):
                    self._terminal.resize(order.size)
                self._write(base64.b64decode(order.data), eof=False)
            case _:
                raise SupError(Code.UNSUPPORTED, f"a shell task cannot {order.op}")
        return Answer()

    def _interrupt(self) -> None:
        # On a terminal, Ctrl-C goes to the job in the foreground, to which a shell gives its own process group.
        foreground = os.tcgetpgrp(self._terminal.ours) if self._terminal else 0
        if foreground > 0 and any(process.process_group == foreground for process in self._child.members()):
            with contextlib.suppress(ProcessLookupError, PermissionError):  # It may have ended since.
                os.killpg(foreground, signal.SIGINT)
        else:
            self._child.signal_own_process_group(signal.SIGINT)

    def _write(self, data: bytes, eof: bool) -> None:
        if not self._input:
            raise SupError(Code.UNSUPPORTED, "it takes no input; run it with --stdin or --pty")
        if self._input.backlog + len(data) > 2 * INPUT_LIMIT:
            unread = format_size(self._input.backlog)
            raise SupError(Code.LIMIT, f"it has not read the {unread} sent before; send more once it has")
        if data:
            self._mid_line = not data.endswith((b"\n", b"\r"))
        if eof and self._terminal is not None:
            data += _END_OF_FILE_KEY * (2 if self._mid_line else 1)  # The first only ends a partial line.
        if data and not self._input.write(data):
            raise SupError(Code.WRONG_STATE, "its stdin is closed")
        if eof and self._terminal is None:
            self._input.close_when_sent()
