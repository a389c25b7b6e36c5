"""A shell task's channel: output is captured, and input comes from `sup send`."""

import binascii
import os
import signal
import termios

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.log.format import Stream
from sup.protocol.spec import INPUT_LIMIT, Spec
from sup.protocol.units import format_size
from sup.worker.channel import Channel
from sup.worker.child import Child
from sup.worker.logwriter import LogWriter
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Loop
from sup.worker.system.pipes import Writer

_REDRAW_TIME = 0.1
_END_OF_FILE_KEY = b"\x04"


class ShellChannel(Channel):
    def __init__(self, loop: Loop, log: LogWriter, spec: Spec) -> None:
        super().__init__(loop, log)
        self._spec = spec
        self._terminal: int | None = None
        self._mid_line = False

    def open(self) -> Stdio:
        if self._spec["pty"]:
            return self._open_terminal(*self._spec["pty"])
        stdin = self.input_pipe() if self._spec["stdin"] else os.open(os.devnull, os.O_RDONLY)
        return Stdio(stdin, self.captured_pipe(Stream.STDOUT), self.captured_pipe(Stream.STDERR))

    def _open_terminal(self, columns: int, rows: int) -> Stdio:
        # The worker keeps the child's end open too, so that a task which closes it is not hung up on.
        self._terminal, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (rows, columns))
        self.read_from(os.dup(self._terminal), lambda data: self.log.write(Stream.STDOUT, data))
        self.input = Writer(self.loop, os.dup(self._terminal))
        return Stdio(os.dup(theirs), os.dup(theirs), os.dup(theirs))

    def handle(self, child: Child, request: Json) -> Json:
        match request["op"]:
            case "interrupt":
                self._interrupt(child)
            case "input":
                self._write(binascii.a2b_base64(request["data"]), request["eof"])
            case "keys":
                if request["size"] and all(request["size"]):
                    self._resize(*request["size"])
                self._write(binascii.a2b_base64(request["data"]), eof=False)
            case other:
                raise SupError(Code.UNSUPPORTED, f"a shell task cannot {other}")
        return {}

    def _resize(self, columns: int, rows: int) -> None:
        terminal = self._terminal
        assert terminal is not None
        self._size = (rows, columns)
        if termios.tcgetwinsize(terminal) != self._size:
            termios.tcsetwinsize(terminal, self._size)
        else:
            # Whoever attaches needs the screen drawn again, and programs do that only for a real change.
            termios.tcsetwinsize(terminal, (rows + 1, columns))
            self.loop.later(_REDRAW_TIME, lambda: termios.tcsetwinsize(terminal, self._size))

    def _interrupt(self, child: Child) -> None:
        # On a terminal, Ctrl-C goes to the job in the foreground, which a shell puts in a group of its own.
        foreground = os.tcgetpgrp(self._terminal) if self._terminal is not None else 0
        if foreground > 0 and any(process.process_group == foreground for process in child.members()):
            os.killpg(foreground, signal.SIGINT)
        else:
            child.signal_own_process_group(signal.SIGINT)

    def _write(self, data: bytes, eof: bool) -> None:
        if not self.input:
            raise SupError(Code.UNSUPPORTED, "it takes no input; run it with --stdin or --pty")
        if self.input.backlog + len(data) > 2 * INPUT_LIMIT:
            unread = format_size(self.input.backlog)
            raise SupError(Code.LIMIT, f"it has not read the {unread} sent before; send more once it has")
        if data:
            self._mid_line = not data.endswith((b"\n", b"\r"))
        if eof and self._terminal is not None:
            data += _END_OF_FILE_KEY * (2 if self._mid_line else 1)  # the first only ends a partial line
        if data and not self.input.write(data):
            raise SupError(Code.WRONG_STATE, "its stdin is closed")
        if eof and self._terminal is None:
            self.input.close_when_sent()
