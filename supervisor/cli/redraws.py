"""Reduces output that redraws its lines, as a progress bar does, to their last state."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

COLOUR = r"\x1b\[[0-9;:]*m"
_MOVE = re.compile(r"([\r\n\x08]|\x1b\[[0-9]*[ABCDGK])")
_COLOURS = re.compile(f"({COLOUR})")
_REACH = 200  # No program moves up further than its screen is high.
_KEPT_COLOURS = 8
_WHOLE_LINE = sys.maxsize


@dataclass
class Line:
    """Holds a line's text, and the time at which that was begun."""

    text: str = ""
    time: float | None = None


class Redraws:
    """Takes text that has passed the terminal's filter, and holds its last lines back until they are final."""

    def __init__(self) -> None:
        self._lines = [Line()]
        self._row = 0
        self._behind = 0  # The cursor stands so many characters before the end of its line.

    def feed(self, text: str, time: float | None) -> list[Line]:
        """Returns the lines that no redraw can reach any more."""
        for index, piece in enumerate(_MOVE.split(text)):
            if piece == "\n" and self._lines[self._row].time is None:
                self._lines[self._row].time = time
            if index % 2:
                self._move(piece)
            elif piece:
                self._write(piece, time)
        count = max(min(len(self._lines) - _REACH, self._row), 0)
        final, self._lines, self._row = self._lines[:count], self._lines[count:], self._row - count
        return [Line(line.text + "\n", line.time) for line in final]

    def rest(self) -> Iterator[Line]:
        yield from (Line(line.text + "\n", line.time) for line in self._lines[:-1])
        yield self._lines[-1]

    def cursor(self) -> str:
        """Gives the moves that lead from the end of the rest to where the program believes the cursor to be."""
        rows = len(self._lines) - 1 - self._row
        return (f"\x1b[{rows}A" if rows else "") + ("\r" if self._behind > _REACH else "\b" * self._behind)

    def _write(self, text: str, time: float | None) -> None:
        if self._behind and _COLOURS.sub("", text):
            self._erase(self._behind)
        line = self._lines[self._row]
        line.text, line.time = line.text + text, line.time or time

    def _move(self, move: str) -> None:
        number = int(move[2:-1][:4] or 0)
        match move[-1]:
            case "\n" | "B":
                self._go_to(self._row + min(max(number, 1), _REACH))
            case "A":
                self._go_to(max(self._row - max(number, 1), 0))
            case "\r":
                self._behind = _WHOLE_LINE
            case "G" if number <= 1:
                self._behind = _WHOLE_LINE
            case "\b" | "D":
                self._behind += max(number, 1)
            case "K":
                self._erase(_WHOLE_LINE if number else self._behind)
            case _:
                self._write(" ", None)

    def _go_to(self, row: int) -> None:
        self._lines += [Line() for _ in range(len(self._lines), row + 1)]
        self._row, self._behind = row, _WHOLE_LINE if self._lines[row].text else 0

    def _erase(self, count: int) -> None:
        """Takes characters off the end of the line, and keeps the colours that were set among them."""
        line, self._behind = self._lines[self._row], 0
        pieces = _COLOURS.split(line.text)
        colours: list[str] = []
        while len(pieces) > 1 and count > len(pieces[-1]):
            count -= len(pieces.pop())
            colours.append(pieces.pop())
        pieces[-1] = pieces[-1][: max(len(pieces[-1]) - count, 0)]
        line.text = "".join([*pieces, *reversed(colours[:_KEPT_COLOURS])])
        line.time = line.time if any(pieces) else None


def last_state(line: str) -> str:
    """Gives one line as it looks in the end, with no move left that could reach another."""
    if not _MOVE.search(line):
        return line
    redraws = Redraws()
    lines = [*redraws.feed(line, None), *redraws.rest()]
    return " ".join(filter(None, (each.text.removesuffix("\n") for each in lines)))
