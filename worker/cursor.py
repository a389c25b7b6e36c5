"""Works out where a terminal's cursor would be, from what a program has printed."""

import re

from sup.protocol.jobspec import TerminalSize
from sup.protocol.text import character_width

# Output is looked at only when the position is asked for, and then no more of it than this.
_KEPT_OUTPUT = 32 * 1024
_TAB_WIDTH = 8
_PIECE = re.compile(
    r"\x1b\[(?P<numbers>[0-9;]{0,20})(?P<command>[A-Hdfsu`])"
    r"|\x1b(?P<escape>[78DEMc])"
    r"|\x1b(?:\[[0-?]*[ -/]*[@-~]|[]PX^_][^\x07\x1b]*|[ -/]*[0-~])"
    r"|(?P<control>[\b\t\n\r])"
    r"|(?P<text>[^\x00-\x1f\x7f-\x9f]+)"
)


class Cursor:
    """Follows text and the usual movements, but not scroll regions. Rows and columns count from 1."""

    def __init__(self, size: TerminalSize) -> None:
        self.size = size
        self._unread = bytearray()
        # A column past the last means that the next character wraps.
        self._row = self._column = 1
        self._saved = (1, 1)

    def feed(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > 2 * _KEPT_OUTPUT:
            del self._unread[:-_KEPT_OUTPUT]
            self._move_to(self.size.rows, 1)  # So much output has most likely scrolled the screen.

    def position(self) -> tuple[int, int]:
        """Gives the row and the column."""
        for piece in _PIECE.finditer(self._unread.decode(errors="replace")):
            if piece["text"]:
                self._print(piece["text"])
            elif piece["command"]:
                first, second, *_ = (int(number or 0) or 1 for number in f"{piece['numbers']};".split(";"))
                self._obey(piece["command"], first, second)
            elif code := piece["control"] or piece["escape"]:
                self._control(code)
        self._unread.clear()
        return min(self._row, self.size.rows), min(self._column, self.size.columns)

    def _move_to(self, row: int, column: int) -> None:
        self._row = min(max(row, 1), self.size.rows)
        self._column = min(max(column, 1), self.size.columns)

    def _print(self, text: str) -> None:
        for width in filter(None, map(character_width, text)):
            if self._column + width - 1 > self.size.columns:
                self._move_to(self._row + 1, 1)
            self._column += width

    def _obey(self, command: str, count: int, second: int) -> None:
        row, column = self._row, min(self._column, self.size.columns)
        match command:
            case "A" | "B":
                self._move_to(row + (count if command == "B" else -count), column)
            case "C" | "D":
                self._move_to(row, column + (count if command == "C" else -count))
            case "E" | "F":
                self._move_to(row + (count if command == "E" else -count), 1)
            case "G" | "`":
                self._move_to(row, count)
            case "d":
                self._move_to(count, column)
            case "H" | "f":
                self._move_to(count, second)
            case _:
                self._control("7" if command == "s" else "8")

    def _control(self, code: str) -> None:
        row, column = self._row, self._column
        match code:
            case "\r":
                self._move_to(row, 1)
            case "\n" | "D":
                self._move_to(row + 1, column)
            case "E":
                self._move_to(row + 1, 1)
            case "M":
                self._move_to(row - 1, column)
            case "\b":
                self._move_to(row, column - 1)
            case "\t":
                self._move_to(row, column + _TAB_WIDTH - (column - 1) % _TAB_WIDTH)
            case "7":
                self._saved = row, column
            case "8":
                self._move_to(*self._saved)
            case _:
                self._move_to(1, 1)
