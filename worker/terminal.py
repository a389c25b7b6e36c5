"""Stands in for the user's terminal at the far end of a task's pseudo-terminal.

Each question that programs block on gets exactly one answer. For the others, such as those about colours, a
program must expect silence, and usually follows them with one of these to learn when to stop waiting.
"""

import contextlib
import os
import re
import sys
import termios
import time
from enum import Enum
from typing import NamedTuple, assert_never

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import TerminalSize
from sup.protocol.screen import MOVES, Screen, TerminalFilter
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


class _QueryKind(Enum):
    """Names a question, by the patterns that follow `ESC [` in the question and in its answer."""

    POSITION = (r"6n", r"\d+;\d+R")
    PAGE_POSITION = (r"\?6n", r"\?\d+;\d+(?:;\d+)?R")
    STATUS = (r"5n", r"[03]n")
    ATTRIBUTES = (r"0?c", r"\?[\d;]+c")
    VERSION = (r">0?c", r">[\d;]+c")
    SIZE = (r"18t", r"8;\d+;\d+t")


def _any_kind(side: int) -> re.Pattern[bytes]:
    choices = "|".join(f"(?P<{kind.name}>{kind.value[side]})" for kind in _QueryKind)
    return re.compile(rf"\x1b\[(?:{choices})".encode())


_QUESTION, _ANSWER = _any_kind(0), _any_kind(1)
_UNFINISHED_QUESTION = re.compile(rb"\x1b(?:\[[?>]?\d{0,2})?\Z")
_LONGEST_QUESTION = 6
# F3 with a modifier is spelled like a position, and is taken for one only so long after a question.
_MODIFIED_F3 = re.compile(rb"\x1b\[1;(?:[2-9]|1[0-6])R")
_LATE_ANSWER = 5.0
# Output is drawn only when the position is asked for, and then no more of it than this.
_KEPT_OUTPUT = 32 * 1024


class _Open(NamedTuple):
    """Holds a question that has no answer yet, with the one that the worker would give."""

    kind: _QueryKind
    answer: bytes


class Queries:
    """Finds the questions in a program's output, and the answers among the keys of attached terminals."""

    def __init__(self, size: TerminalSize) -> None:
        self._screen = Screen(size.columns, size.rows)
        self._filter = TerminalFilter(MOVES)
        self._undrawn = bytearray()
        # This is a belief. A terminal can vanish without a word, and its silence then corrects this.
        self.is_attached = False
        self._open: list[_Open] = []
        self._asked_at: dict[_QueryKind, float] = {}
        self._held = b""

    @property
    def has_open(self) -> bool:
        return bool(self._open)

    def resize(self, size: TerminalSize) -> None:
        self._screen.columns, self._screen.rows = size.columns, size.rows

    def note_output(self, data: bytes) -> None:
        data = self._held + data
        done = 0
        for question in _QUESTION.finditer(data):
            self._keep(data[done : question.start()])
            done, kind = question.end(), _QueryKind[question.lastgroup or ""]
            self._open.append(_Open(kind, self._answer(kind)))
            self._asked_at[kind] = time.monotonic()
        unfinished = _UNFINISHED_QUESTION.search(data, max(len(data) - _LONGEST_QUESTION, done))
        self._held = unfinished[0] if unfinished else b""
        self._keep(data[done : len(data) - len(self._held)])

    def _keep(self, data: bytes) -> None:
        self._undrawn += data
        if len(self._undrawn) > 2 * _KEPT_OUTPUT:
            # So much output has most likely scrolled the screen, and left the cursor on its last row.
            self._undrawn[:-_KEPT_OUTPUT] = b"\x1b[99999H"

    def _position(self) -> tuple[int, int]:
        self._screen.feed(self._filter.feed(bytes(self._undrawn)))
        self._undrawn.clear()
        self._screen.take_final()
        return self._screen.position

    def answer_all(self) -> bytes:
        """Gives the worker's own answers to the open questions, since no terminal has given any."""
        answers = b"".join(question.answer for question in self._open)
        self._open.clear()
        self.is_attached = False
        return answers

    def without_second_answers(self, keys: bytes) -> bytes:
        """Takes out each answer to a question that the worker or another terminal has answered already."""
        return _ANSWER.sub(self._first_answer_only, keys)

    def _first_answer_only(self, answer: re.Match[bytes]) -> bytes:
        kind = _QueryKind[answer.lastgroup or ""]
        if kind not in self._asked_at:
            return answer[0]
        for index, question in enumerate(self._open):
            if question.kind is kind:
                # A terminal answers in order, so it has passed over the earlier questions for good.
                del self._open[: index + 1]
                self.is_attached = True
                return answer[0]
        if _MODIFIED_F3.fullmatch(answer[0]) and time.monotonic() > self._asked_at[kind] + _LATE_ANSWER:
            return answer[0]
        self.is_attached = True
        return b""

    def _answer(self, kind: _QueryKind) -> bytes:
        match kind:
            case _QueryKind.POSITION:
                return b"\x1b[%d;%dR" % self._position()
            case _QueryKind.PAGE_POSITION:
                return b"\x1b[?%d;%d;1R" % self._position()
            case _QueryKind.STATUS:
                return b"\x1b[0n"
            case _QueryKind.ATTRIBUTES:
                # A VT100 promises nothing that a terminal which attaches later may lack.
                return b"\x1b[?1;2c"
            case _QueryKind.VERSION:
                return b"\x1b[>0;0;0c"
            case _QueryKind.SIZE:
                return b"\x1b[8;%d;%dt" % (self._screen.rows or 0, self._screen.columns)
            case _:
                assert_never(kind)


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
