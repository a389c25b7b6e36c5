"""Reads a program's output as a terminal does. Whatever shows, searches or measures a log does so through this."""

import codecs
import functools
import itertools
import re
import sys
from collections.abc import Callable, Sequence

from sup.protocol.text import character_width, visible

# These patterns are for what follows ESC.
_ANY = (
    r"\[[0-?]*[ -/]*[@-~]"  # control sequence
    r"|[]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # string: title, link, clipboard
    r"|[ -/]*[0-~]"
)
# These two are for bytes: what a filter takes out between two characters, and the start of a string.
ESCAPES = rf"(?:\x1b(?:{_ANY})?)++".encode()
STRING_START = rb"\x1b[]PX^_]"
_COLOUR = r"\[[0-9;:]*m"
# Erasing, and moving up or along, are how progress bars redraw.
_REDRAW = r"\[(?:[0-9]*[A-GK]|0?J)"
# A full-screen program draws by moving, erasing (but not the scrollback), scrolling, and with line characters.
DRAWING = r"\[(?!3J)[0-9;]*[@A-MPSTXZ`abdfr]|[78DEM]|\([0B]"
# All of these can move the cursor, and are not for a user's terminal.
MOVES = r"\[[0-9;]*[A-Hdfsu`]|[78DEMc]"
_UNFINISHED = r"\x1b(?:\[[0-?]*[ -/]*|[]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z"
_LONGEST_ESCAPE = 4096

_CODE = re.compile(rf"(\r|\x08|\x1b(?:{_ANY}))")
_REDRAWING = re.compile(rf"\x1b{_REDRAW}")
# Each of these moves the cursor as the control sequence with that last letter does.
_SHORT_FORMS = {"\b": "D", "\x1bM": "A", "\x1b7": "s", "\x1b8": "u", "\x1bc": "H"}
TAB_WIDTH = 8
_MOST_COLOURS, _LONGEST_COLOUR = 16, 100
_FULLEST_CELL = 32
# A log does not say how large its terminal was. No program moves further up or right than this.
_LOG_ROWS, _LOG_COLUMNS = 200, 256


class EscapeFilter:
    """Decodes one stream, however it is cut, and takes out each escape sequence that is not of a `kept` kind."""

    def __init__(self, kept: str = "(?!)", errors: str = "replace") -> None:
        self._dropped = re.compile(rf"\x1b(?!{kept})(?:{_ANY})?")
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors)
        self._held = ""

    @property
    def is_in_escape(self) -> bool:
        return bool(self._held)

    def feed(self, data: bytes | memoryview) -> str:
        text, self._held = self._held + self._decoder.decode(data), ""
        if "\x1b" not in text:
            return text
        if cut := re.compile(_UNFINISHED).search(text, max(len(text) - _LONGEST_ESCAPE, 0)):
            text, self._held = text[: cut.start()], cut[0]
        return self._dropped.sub("", text)


class TerminalFilter(EscapeFilter):
    """Keeps colours and progress lines. Drops what would retitle, query or reconfigure the terminal."""

    def __init__(self, kept: str = _REDRAW, *, colour: bool = False) -> None:
        super().__init__(f"{kept}|{_COLOUR}" if colour else kept)

    def feed(self, data: bytes | memoryview) -> str:
        return re.sub(r"[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]", "", super().feed(data))


class ScreenLine:
    """Holds a cell for each column, with the sequences that colour it. A tab or a wide character leaves some empty."""

    def __init__(self) -> None:
        self.time: float | None = None  # The line was last begun then.
        self.on_change: Callable[[], None] | None = None
        # Most lines are printed at once and never touched again, and so are never split into cells.
        self._whole: tuple[str, str] | None = None
        self._cells: list[str] = []
        self._colours: list[str] = []

    @property
    def is_empty(self) -> bool:
        return not (self._whole or self._cells)

    @property
    def width(self) -> int:
        self._split()
        return len(self._cells)

    def runs(self) -> list[tuple[str, str]]:
        """Gives each stretch of text with its colours."""
        if self._whole:
            return [self._whole]
        runs, end = [], 0
        for colours, cells in itertools.groupby(self._colours):
            start, end = end, end + len(list(cells))
            runs.append(("".join(self._cells[start:end]), colours))
        return runs

    def text(self) -> str:
        """Spells the line for a terminal, with no move in it and no colour left on."""
        return "".join([colours + text + "\x1b[0m" if colours else text for text, colours in self.runs()])

    def fill(self, text: str, colours: str) -> None:
        """Gives an empty line all of its text."""
        self._whole = text, colours
        self._note_change()

    def put(self, column: int, cells: Sequence[str], colours: str) -> None:
        end = column + len(cells)
        if (gap := column - self.width) > 0:
            self._cells += " " * gap
            self._colours += [""] * gap
        elif gap:
            self._break_at(column)
            self._break_at(end)
        self._cells[column:end], self._colours[column:end] = cells, [colours] * len(cells)
        self._note_change()

    def add(self, column: int, character: str, colours: str) -> int:
        """Prints any character, and gives the column that follows it."""
        if character == "\t":
            width = TAB_WIDTH - column % TAB_WIDTH
            if column < self.width:
                return column + width  # A tab passes over text, and erases none.
        elif not (width := _width_of(character)) and 0 < column <= self.width:
            base = column - 1 if self._cells[column - 1] else column - 2
            if 0 < len(self._cells[base]) < _FULLEST_CELL:
                self._cells[base] += character
                self._note_change()
                return column
        cells = [character, *[""] * (width - 1)]
        self.put(column, cells, colours)
        return column + len(cells)

    def cut(self, column: int) -> None:
        self._split()
        self._break_at(column)
        del self._cells[column:], self._colours[column:]
        self._note_change()

    def _split(self) -> None:
        if not self._whole:
            return
        (text, colours), self._whole, column = self._whole, None, 0
        if _is_narrow(text):
            self.put(0, text, colours)
        else:
            for character in text:
                column = self.add(column, character, colours)

    def _break_at(self, column: int) -> None:
        """Turns a wide character that lies across the start of this column into spaces."""
        cells, start, end = self._cells, column, column
        while end < len(cells) and not cells[end]:
            end += 1
        if end > column:
            while not cells[start]:
                start -= 1
            cells[start:end] = " " * (end - start)

    def _note_change(self) -> None:
        if self.on_change:
            self.on_change()


_width_of = functools.lru_cache(4096)(character_width)


def _is_narrow(text: str) -> bool:
    """Says whether each character takes just one column."""
    return "\t" not in text and (text.isascii() or set(map(_width_of, set(text))) == {1})


@functools.lru_cache(1024)
def _recoloured(colours: str, sequence: str) -> str:
    """Adds a sequence to those in force. A reset ends them all, and one that is repeated counts only once."""
    if reset := re.match(r"\x1b\[0*([;m])", sequence):
        return "" if reset[1] == "m" else sequence
    earlier = [each for each in re.findall(r"[^m]+m", colours) if each != sequence]
    return "".join(earlier[-_MOST_COLOURS:]) + sequence


class Screen:
    """Draws text that has passed a filter. It follows the usual moves, but not scroll regions.

    With `rows`, it stands for a terminal of just that size, where a newline keeps its column. Without, it shows a log.
    """

    def __init__(self, columns: int = sys.maxsize, rows: int | None = None) -> None:
        self.columns, self.rows = columns, rows
        self.lines = [ScreenLine()]
        self._top = 0  # The lines before this one have scrolled out of reach.
        # A column past the last means that the next character wraps.
        self._row = self._column = 0
        self._saved = 0, 0
        self._colours = ""
        self._time: float | None = None

    @property
    def position(self) -> tuple[int, int]:
        """Gives the cursor's row and column, which count from 1."""
        return min(self._row - self._top + 1, self.rows or _LOG_ROWS), min(self._column + 1, self.columns)

    def feed(self, text: str, time: float | None = None) -> None:
        self._time = time
        text = text.replace("\n", "\x1bD") if self.rows else text.replace("\r\n", "\n")
        for index, piece in enumerate(_CODE.split(text) if _has_codes(text) else [text]):
            if index % 2:
                self._obey(piece)
            elif piece:
                *whole, last = piece.split("\n")
                for part in whole:
                    self._print_line(part)
                self._print(last)

    def take_final(self) -> list[ScreenLine]:
        """Takes off the lines that no redraw can reach any more."""
        final, self.lines = self.lines[: self._top], self.lines[self._top :]
        self._row, self._top = self._row - self._top, 0
        return final

    def add_remark(self, text: str) -> int:
        """Puts text on a line of its own below all others, starts afresh after it, and gives that line's index."""
        self._row = row = len(self.lines) - self.lines[-1].is_empty
        self._column, self._colours = 0, ""
        self._print_line(text)
        return row

    def way_to_cursor(self) -> str:
        """Gives what leads a terminal from the end of the last line to the program's cursor and colours."""
        down, right = self._row - len(self.lines) + 1, self._column - self.lines[-1].width
        moves = f"\x1b[{abs(down)}{'B' if down > 0 else 'A'}" if down else ""
        if right:
            moves += f"\x1b[{abs(right)}{'C' if right > 0 else 'D'}" if self._column else "\r"
        return moves + self._colours

    def _line(self) -> ScreenLine:
        while self._row >= len(self.lines):
            self.lines.append(ScreenLine())
        return self.lines[self._row]

    def _print_line(self, text: str) -> None:
        line = self._line()
        if text and not self._column and line.is_empty and len(text) <= self.columns:
            line.fill(text, self._colours)
            line.time = self._time
        else:
            self._print(text)
            line.time = line.time or self._time
        self._feed_line(0)

    def _print(self, text: str) -> None:
        if text and _is_narrow(text):
            while text:
                line, room = self._make_room(1), self.columns - self._column
                part, text = text[:room], text[room:]
                line.put(self._column, part, self._colours)
                self._column += len(part)
        for character in text:
            line = self._make_room(0 if character == "\t" else _width_of(character))
            self._column = line.add(self._column, character, self._colours)
            self._column = min(self._column, self.columns - (character == "\t"))

    def _make_room(self, width: int) -> ScreenLine:
        if self._column + width > self.columns:
            self._feed_line(0)
        line = self._line()
        if not self._column or line.time is None:
            line.time = self._time
        return line

    def _feed_line(self, column: int) -> None:
        self._row, self._column = self._row + 1, column
        self._top = max(self._top, self._row + 1 - (self.rows or _LOG_ROWS))
        self._line()

    def _move_to(self, row: int, column: int) -> None:
        widest = self.columns if self.rows else max(_LOG_COLUMNS, self._column)
        self._row = min(max(row, self._top), self._top + (self.rows or _LOG_ROWS) - 1)
        self._column = max(min(column, widest - 1), 0)

    def _obey(self, code: str) -> None:
        if code == "\r":
            self._column = 0
        elif code[-1] == "m":
            if len(code) <= _LONGEST_COLOUR and code.startswith("\x1b["):
                self._colours = _recoloured(self._colours, code)
        elif control := re.fullmatch(r"\x1b\[([0-9]{0,9});?([0-9]{0,9})(.)", code):
            self._control(control[3], int(control[1] or 0), int(control[2] or 0))
        elif code in _SHORT_FORMS:
            self._control(_SHORT_FORMS[code], 0, 0)
        elif code in ("\x1bD", "\x1bE"):
            self._feed_line(min(self._column, self.columns - 1) if code == "\x1bD" else 0)

    def _control(self, letter: str, number: int, second: int) -> None:
        row, column, count = self._row, min(self._column, self.columns - 1), max(number, 1)
        match letter:
            case "A" | "B":
                self._move_to(row + (count if letter == "B" else -count), column)
            case "C" | "D":
                self._move_to(row, column + (count if letter == "C" else -count))
            case "E" | "F":
                self._move_to(row + (count if letter == "E" else -count), 0)
            case "G" | "`":
                self._move_to(row, count - 1)
            case "d":
                self._move_to(self._top + count - 1, column)
            case "H" | "f":
                self._move_to(self._top + count - 1, second - 1)
            case "s":
                self._saved = row - self._top, column
            case "u":
                self._move_to(self._top + self._saved[0], self._saved[1])
            case "K" if number == 1:
                self._line().put(0, " " * min(column + 1, self._line().width), "")
            case "K":
                self._line().cut(0 if number else column)
            case "J" if not number:
                for index, line in enumerate(self.lines[row:]):
                    line.cut(0 if index else column)


def _has_codes(text: str) -> bool:
    """Spares plain text the much slower search by a pattern."""
    return "\x1b" in text or "\r" in text or "\b" in text


def last_state(line: str) -> str:
    """Gives one filtered line as it looks in the end, with no move or colour left that could reach another."""
    if not ("\r" in (line := line.rstrip("\r")) or "\b" in line or _REDRAWING.search(line)):
        return line + "\x1b[0m" * ("\x1b" in line)
    screen = Screen()
    screen.feed(line)
    return " ".join(each.text() for each in screen.lines if not each.is_empty)


def last_states(lines: str) -> str:
    return "\n".join(map(last_state, lines.split("\n"))) if _has_codes(lines) else lines


def plain(text: str) -> str:
    """Reduces a program's output to its text, without escape sequences and with progress lines in their last state."""
    text = re.sub(rf"\x1b(?!{_REDRAW})(?:{_ANY})", "", text).replace("\r\n", "\n")
    if _has_codes(text):
        screen = Screen()
        screen.feed(re.sub(rf"\x1b(?!{_REDRAW})", r"\\x1b", text))
        text = "\n".join([line.text() for line in screen.lines])
    return visible(text)
