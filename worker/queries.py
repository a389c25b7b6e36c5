"""Sees to it that each question which a program asks its terminal gets exactly one answer.

Only the questions that programs block on are known here. For the others, such as those about colours, a
program must expect silence, and usually follows them with one of these to learn when to stop waiting.
"""

import re
import time
from enum import Enum
from typing import NamedTuple, assert_never

from sup.protocol.jobspec import TerminalSize
from sup.protocol.screen import MOVES, Screen, TerminalFilter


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
