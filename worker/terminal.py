"""Stands in for the user's terminal at the far end of a task's pseudo-terminal."""

import contextlib
import os
import sys
import termios

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import TerminalSize
from sup.worker.queries import Queries
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.pipes import Writer

_REDRAW_TIME = 0.1
# An attached terminal has this long to answer a program's question, before the worker does.
_ANSWER_PATIENCE = 0.5
_MOST_UNREAD_ANSWERS = 64 * 1024
# While the kernel edits lines for a program, it silently drops what a line has beyond this many bytes.
_LONGEST_LINE = 4095 if sys.platform == "linux" else 1023
_END_OF_FILE_KEY = b"\x04"
_CUT_WARNING = f"\nsup: this line is cut, since the terminal takes only {_LONGEST_LINE} bytes of a line\n"


class Terminal:
    """Holds both ends of a pseudo-terminal, types at it, and answers the questions that are printed on it.

    The child's end stays open here too, so that a task which closes its own copies is not hung up on.
    """

    def __init__(self, loop: Loop, size: TerminalSize) -> None:
        self.ours, self.theirs = os.openpty()
        self._size = size
        self._redraw = Timer(loop, self._apply_size)
        self._queries = Queries(size)
        self._patience = Timer(loop, self._answer)
        self._unread_answers = 0
        self._line_length = 0
        self._is_mid_line = False
        self._is_line_cut = False
        self._apply_size()
        self.input = Writer(loop, os.dup(self.ours))

    def _apply_size(self) -> None:
        termios.tcsetwinsize(self.ours, (self._size.rows, self._size.columns))

    def resize(self, size: TerminalSize) -> None:
        """Takes on the size of an attached terminal, which is also the first thing that such a terminal sends."""
        self._size = size
        self._queries.resize(size)
        self._queries.is_attached = True
        if termios.tcgetwinsize(self.ours) != (size.rows, size.columns):
            self._apply_size()
        else:
            # Whoever attaches needs the screen drawn again, and programs do that only for a real change.
            termios.tcsetwinsize(self.ours, (size.rows + 1, size.columns))
            self._redraw.set(_REDRAW_TIME)

    def note_output(self, data: memoryview) -> None:
        self._queries.note_output(bytes(data))
        if self._queries.has_open:
            self._patience.set_within(_ANSWER_PATIENCE if self._queries.is_attached else 0)

    def _answer(self) -> None:
        answers = self._queries.answer_all()
        # A program that asks without ever reading must not fill the worker's memory.
        self._unread_answers = self._unread_answers + len(answers) if self.input.backlog else 0
        if self._unread_answers <= _MOST_UNREAD_ANSWERS:
            self._type(answers)

    def press_keys(self, keys: bytes) -> None:
        """Passes on what an attached terminal sent."""
        keys = self._queries.without_second_answers(keys)
        if not self._queries.has_open:
            self._patience.cancel()
        if keys:
            self._warn_of_cut_line(self._as_lines(keys))
        self._type(keys)

    def _warn_of_cut_line(self, lines: bytes) -> None:
        """Prints a warning on the terminal, once a line, since keys have no answer that could carry a refusal."""
        if _has_long_line(lines.partition(b"\n")[2] if self._is_line_cut else lines):
            # The child's own descriptor would block once it is full, and only this process empties it.
            with contextlib.suppress(OSError):
                screen = os.open(os.ttyname(self.theirs), os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                with open(screen, "wb", buffering=0) as file:
                    file.write(_CUT_WARNING.encode())
        self._is_line_cut = len(lines.rpartition(b"\n")[2]) > _LONGEST_LINE

    def send(self, data: bytes, eof: bool) -> bool:
        """Types all of the data or, if the kernel would cut a line of it, none. Returns False if it is closed."""
        if _has_long_line(self._as_lines(data)):
            raise SupError(
                Code.TOO_LARGE,
                f"its terminal would cut a line of over {_LONGEST_LINE} bytes, so nothing was sent; "
                "send shorter lines, or run the task with --stdin in place of --pty",
            )
        if eof:
            is_mid_line = not data.endswith((b"\n", b"\r")) if data else self._is_mid_line
            data += _END_OF_FILE_KEY * (2 if is_mid_line else 1)  # The first only ends a partial line.
        return self._type(data)

    def _type(self, data: bytes) -> bool:
        if not data:
            return True
        self._line_length = min(len(self._as_lines(data).rpartition(b"\n")[2]), _LONGEST_LINE)
        self._is_mid_line = not data.endswith((b"\n", b"\r", _END_OF_FILE_KEY))
        return self.input.write(data)

    def _as_lines(self, data: bytes) -> bytes:
        """Gives the lines that the kernel would collect from the data, if it collects any, with LF between them.

        The first is padded to make up for the part of it that was typed earlier.
        """
        input_modes, _, _, local_modes, _, _, keys = termios.tcgetattr(self.ours)
        if not local_modes & termios.ICANON:
            return b""
        special = [termios.VEOF, termios.VEOL, termios.VKILL]
        if local_modes & termios.ISIG:
            special += [termios.VINTR, termios.VQUIT, termios.VSUSP]
        # A key that is turned off has one of these two values.
        ends = b"".join(keys[key] for key in special if keys[key] not in (b"\0", b"\xff"))
        if input_modes & termios.ICRNL:
            ends += b"\r"
        return bytes(self._line_length) + data.translate(bytes.maketrans(ends, b"\n" * len(ends)))

    def close(self) -> None:
        self._redraw.cancel()
        self._patience.cancel()
        self.input.close()
        os.close(self.ours)
        os.close(self.theirs)


def _has_long_line(lines: bytes) -> bool:
    start = 0
    while len(lines) - start > _LONGEST_LINE:
        if (end := lines.rfind(b"\n", start, start + _LONGEST_LINE + 1)) < 0:
            return True
        start = end + 1
    return False
