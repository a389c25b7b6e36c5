"""Holds scrollable text of any length. Only the blocks in view are ever laid out."""

from collections import OrderedDict
from collections.abc import Callable

from textual.strip import Strip

_KEPT_LAYOUTS = 200


class Block:
    """Lays out one part of a document, and keeps the lines until the width or the content changes."""

    def __init__(self) -> None:
        self._width = 0
        self._lines: list[Strip] = []

    def draw(self, width: int) -> list[Strip]:
        raise NotImplementedError

    def lines(self, width: int) -> list[Strip]:
        if width != self._width:
            self._width, self._lines = width, self.draw(width)
        return self._lines

    def changed(self) -> None:
        self._width, self._lines = 0, []

    def click(self) -> None:
        """Reacts to a click, which most blocks ignore."""


class Drawn(Block):
    """Makes a block of a function from a width to lines."""

    def __init__(self, drawing: Callable[[int], list[Strip]]) -> None:
        super().__init__()
        self._drawing = drawing

    def draw(self, width: int) -> list[Strip]:
        return self._drawing(width)


Spot = tuple[int, int]  # A spot is a block's index and a line of that block.


class Document:
    """Holds blocks, and the place among them that the view is scrolled to."""

    def __init__(self, *blocks: Block, top: Spot | None = None) -> None:
        self.blocks = list(blocks)
        self.top = top  # While this is None, the view follows the end.
        self.load_earlier: Callable[[], bool] = lambda: False
        self._laid_out: OrderedDict[Block, None] = OrderedDict()

    def replace(self, blocks: list[Block]) -> None:
        """Takes new blocks that end as the old ones did, and keeps the view's distance from the end."""
        if self.top:
            self.top = (max(self.top[0] + len(blocks) - len(self.blocks), 0), self.top[1])
        self.blocks = blocks

    def first_shown(self, width: int, height: int) -> Spot:
        return self.top or self._moved((len(self.blocks), 0), -height, width)

    def overflows(self, width: int, height: int) -> bool:
        if self.top == (0, 0):
            return self._moved(self.top, height, width)[0] < len(self.blocks)
        return self.first_shown(width, height) > (0, 0)

    def window(self, width: int, height: int) -> list[tuple[int, Strip]]:
        """Gives the lines in view, each with the index of its block."""
        index, skipped = self.first_shown(width, height)
        shown: list[tuple[int, Strip]] = []
        while index < len(self.blocks) and len(shown) < height:
            lines = self._lines(index, width)[skipped : skipped + height - len(shown)]
            shown += [(index, strip) for strip in lines]
            index, skipped = index + 1, 0
        return shown

    def scroll(self, lines: int, width: int, height: int) -> None:
        self.top = self.first_shown(width, height)
        if lines < 0 and self._moved(self.top, lines, width) == (0, 0):
            self.load_earlier()
        self.go_to(self._moved(self.top, lines, width), width, height)

    def go_to(self, spot: Spot, width: int, height: int) -> None:
        self.top = None
        if spot < self.first_shown(width, height):
            self.top = spot

    def _lines(self, index: int, width: int) -> list[Strip]:
        """Lays a block out. Only the latest layouts are kept, since a day's would fill memory."""
        block = self.blocks[index]
        self._laid_out[block] = None
        self._laid_out.move_to_end(block)
        if len(self._laid_out) > _KEPT_LAYOUTS:
            self._laid_out.popitem(last=False)[0].changed()
        return block.lines(width)

    def _moved(self, spot: Spot, lines: int, width: int) -> Spot:
        index, offset = spot[0], spot[1] + lines
        while offset < 0 and index > 0:
            index -= 1
            offset += len(self._lines(index, width))
        while index < len(self.blocks) and offset >= (size := len(self._lines(index, width))):
            index, offset = index + 1, offset - size
        return index, max(offset, 0)
