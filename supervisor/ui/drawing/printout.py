"""Turns what a program prints into blocks of a document, with its colours and its progress bars."""

import functools
import itertools
import re
from collections import defaultdict

from rich.ansi import AnsiDecoder
from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from sup.protocol.screen import TAB_WIDTH, Screen, ScreenLine, TerminalFilter
from sup.protocol.text import visible
from sup.supervisor.ui.drawing.document import Block
from sup.supervisor.ui.drawing.theme import BLANK, PLAIN

_LONGEST_LINE = 4096
# A log has no fixed rows, so text that a full-screen program puts in one gets a new line, and overwrites nothing.
_MOVE_TO_ROW = re.compile(rb"\x1b\[[0-9;]*[Hfd]")


@functools.lru_cache(1024)
def _style_of(colours: str) -> Style:
    decoder = AnsiDecoder()
    decoder.style = PLAIN
    decoder.decode_line(colours)
    return decoder.style


class _PrintedLine(Block):
    """Lays out one line of the screen. A `style` takes the place of the line's own colours."""

    def __init__(self, line: ScreenLine) -> None:
        super().__init__()
        self._line, line.on_change = line, self.changed
        self.style: Style | None = None

    def draw(self, width: int) -> list[Strip]:
        text, styles = "", list[Style]()
        for run, colours in self._line.runs():
            for part in re.split("(\t)", visible(run)):
                text += " " * (TAB_WIDTH - cell_len(text) % TAB_WIDTH) if part == "\t" else part
            styles += [self.style or _style_of(colours)] * (len(text) - len(styles))
        strips, start = [], 0
        for row in chop_cells(text, width):
            segments = []
            for style, letters in itertools.groupby(styles[start : start + len(row)]):
                end = start + len(list(letters))
                segments.append(Segment(text[start:end], style))
                start = end
            strips.append(Strip(segments))
        return strips or [BLANK]


class Printout:
    """Keeps a block for each line of a screen."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._screen = Screen(_LONGEST_LINE)
        self._filters = defaultdict[int, TerminalFilter](lambda: TerminalFilter(colour=True))
        self._shown: list[_PrintedLine] = []

    def remark(self, text: str, style: Style) -> None:
        row = self._screen.add_remark(visible(text))
        self._add_blocks()
        self._shown[row].style = style

    def write(self, data: bytes, stream: int) -> None:
        for index, piece in enumerate(_MOVE_TO_ROW.split(data)):
            if index and not self._screen.lines[-1].is_empty:
                self._screen.feed("\n")
            self._screen.feed(self._filters[stream].feed(piece))
        self._add_blocks()

    def _add_blocks(self) -> None:
        lines = self._screen.lines
        # The line on which the cursor waits is not shown until it has text.
        added = [_PrintedLine(line) for line in lines[len(self._shown) : len(lines) - lines[-1].is_empty]]
        self._shown += added
        self.blocks += added
