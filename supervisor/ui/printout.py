"""Turns what a program prints into lines, with its colours and its progress bars."""

import codecs
import functools
import itertools
import re
from collections import defaultdict

from rich.ansi import AnsiDecoder
from rich.cells import chop_cells, get_character_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from sup.protocol.text import ESCAPE, visible
from sup.supervisor.ui.document import Block
from sup.supervisor.ui.theme import BLANK, PLAIN

_CONTROL = re.compile(rf"({ESCAPE}|[\x00-\x1f\x7f-\x9f])")
_CUT_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]?)\Z")
_MOVE = re.compile(r"\x1b\[([0-9]{0,4})([A-GJK])")
_SECOND_HALF = "\0"  # This follows each wide character, so that an index into a line is a column.
_LONGEST_LINE = 4096
_REACH = 100  # The cursor may go up by so many lines.


@functools.lru_cache(1024)
def _restyled(style: Style, escape: str) -> Style:
    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(escape)
    return decoder.style


def _by_column(text: str) -> str:
    return "".join(
        letter + _SECOND_HALF if get_character_cell_size(letter) == 2 else letter for letter in text
    )


class _Line(Block):
    """Holds one line of a terminal, with a style for each column."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""
        self.styles: list[Style] = []

    def put(self, column: int, text: str, style: Style) -> None:
        self.styles += [PLAIN] * (column - len(self.text))
        self.styles[column : column + len(text)] = [style] * len(text)
        before, after = self.text[:column].ljust(column), self.text[column + len(text) :]
        if self.text.startswith(_SECOND_HALF, column):
            before = before[:-1] + " "
        self.text = before + text + (" " + after[1:] if after.startswith(_SECOND_HALF) else after)
        self.changed()

    def cut(self, column: int) -> None:
        self.text, self.styles = self.text[:column], self.styles[:column]
        self.changed()

    def draw(self, width: int) -> list[Strip]:
        strips, start = [], 0
        for row in chop_cells(self.text, width):
            segments = []
            for style, run in itertools.groupby(self.styles[start : start + len(row)]):
                end = start + len(list(run))
                segments.append(Segment(self.text[start:end].replace(_SECOND_HALF, ""), style))
                start = end
            strips.append(Strip(segments))
        return strips or [BLANK]


class Printout:
    """Emulates as much of a terminal as progress bars need. Every other escape sequence is dropped."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._lines: list[_Line] = []
        self._row = self._column = 0
        self._style = PLAIN
        self._decoders = defaultdict[int, codecs.IncrementalDecoder](
            lambda: codecs.getincrementaldecoder("utf-8")("replace")
        )
        self._held = defaultdict[int, str](str)

    def remark(self, text: str, style: Style) -> None:
        self._row, self._column, self._style = len(self._lines), 0, PLAIN
        self._line().put(0, text, style)
        self._row += 1

    def write(self, data: bytes, stream: int) -> None:
        text = self._held.pop(stream, "") + self._decoders[stream].decode(data)
        if cut := _CUT_ESCAPE.search(text):
            text, self._held[stream] = text[: cut.start()], cut[0]
        for index, part in enumerate(_CONTROL.split(text)):
            if index % 2:
                self._control(part)
            elif part:
                self._print(part if part.isascii() else _by_column(visible(part)))

    def _line(self) -> _Line:
        while self._row >= len(self._lines):
            self._lines.append(_Line())
            self.blocks.append(self._lines[-1])
        return self._lines[self._row]

    def _print(self, text: str) -> None:
        for start in range(0, len(text), _LONGEST_LINE):
            if self._column >= _LONGEST_LINE:
                self._control("\n")
            part = text[start : start + _LONGEST_LINE]
            self._line().put(self._column, part, self._style)
            self._column += len(part)

    def _control(self, code: str) -> None:
        if code == "\n":
            self._line()
            self._row, self._column = self._row + 1, 0
        elif code == "\r":
            self._column = 0
        elif code == "\b":
            self._column = max(self._column - 1, 0)
        elif code == "\t":
            self._column = min(self._column + 8 - self._column % 8, _LONGEST_LINE)
        elif code.startswith("\x1b[") and code.endswith("m"):
            self._style = _restyled(self._style, code[:100])
        elif move := _MOVE.fullmatch(code):
            self._move(int(move[1] or 0), move[2])

    def _move(self, number: int, letter: str) -> None:
        steps = max(number, 1)
        if letter in "AF":
            self._row = max(self._row - steps, len(self._lines) - _REACH, 0)
        elif letter in "BE":
            self._row = min(self._row + steps, len(self._lines))
        columns = {"C": self._column + steps, "D": self._column - steps, "G": steps - 1, "E": 0, "F": 0}
        self._column = min(max(columns.get(letter, self._column), 0), _LONGEST_LINE)
        if letter == "K" and number == 1:
            self._line().put(0, " " * self._column, PLAIN)
        elif letter == "K":
            self._line().cut(0 if number else self._column)
        elif letter == "J" and not number:
            for index, line in enumerate(self._lines[self._row :]):
                line.cut(0 if index else self._column)
