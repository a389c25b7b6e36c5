"""Lays out Markdown as it streams. A message is cut into pieces, so that new text lays out only the last."""

import re

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.syntax import Syntax
from textual.strip import Strip

from sup.protocol.text import visible
from sup.supervisor.ui.drawing.document import Block
from sup.supervisor.ui.drawing.theme import BLANK, DIM, rendered, wrapped

_FENCE = re.compile(r" *(`{3,}(?!.*`)|~{3,})")
_PROSE_LINES = 12
_MOST_LINES = 80
_LONGEST_LINE = 4000


class _ChatCode(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.removesuffix("\n")
        yield Syntax(
            code,
            self.lexer_name,
            theme="one-dark",
            background_color="#22242c",
            word_wrap=True,
            padding=(0, 1),
        )


class _ChatHeading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Chat(Markdown):
    """Renders Markdown as a chat does: line breaks stay, and HTML is shown as the text that it is."""

    elements = Markdown.elements | {"fence": _ChatCode, "code_block": _ChatCode, "heading_open": _ChatHeading}
    _RETYPED = {"softbreak": "hardbreak", "html_inline": "text", "html_block": "code_block"}

    def __init__(self, source: str) -> None:
        super().__init__(source, hyperlinks=False)
        tokens = list(self.parsed)
        while tokens:
            token = tokens.pop()
            tokens += token.children or []
            token.type = self._RETYPED.get(token.type, token.type)
            token.content = visible(token.content)  # A character reference may stand for a control.


class Piece(Block):
    """Lays out some consecutive lines of a message."""

    def __init__(self, is_thought: bool, is_spaced: bool, lines: list[str]) -> None:
        super().__init__()
        self._is_thought, self._is_spaced = is_thought, is_spaced
        self.source = lines
        self.unfinished = ""

    def draw(self, width: int) -> list[Strip]:
        text = "\n".join([*self.source, self.unfinished]).strip("\n")
        if not text.strip():
            return []
        if self._is_thought:
            lines = wrapped(text, DIM, width, ("┆ ", DIM), ("┆ ", DIM))
        else:
            lines = rendered(_Chat(visible(text)), width)
            lines = lines[1:] if lines and not lines[0].cell_length else lines
        return [BLANK, *lines] if self._is_spaced else lines


class StreamedMessage:
    """Cuts a streaming message into pieces, and adds them to the end of `blocks`."""

    def __init__(self, blocks: list[Block], is_thought: bool) -> None:
        self._blocks, self._is_thought = blocks, is_thought
        self._fence: re.Match[str] | None = None
        self._begin(is_spaced=True)

    def add(self, text: str) -> None:
        *lines, rest = (self._piece.unfinished + text).split("\n")
        self._piece.unfinished = ""
        self._piece.changed()
        for line in lines:
            self._add_line(self._shed(line.removesuffix("\r")))
        rest = self._shed(rest)  # This may begin a new piece, so it comes before `_piece` is read.
        self._piece.unfinished = rest

    def _shed(self, line: str) -> str:
        """Gives the start of an endless line to pieces of its own, and returns the rest."""
        start = 0
        while len(line) - start > _LONGEST_LINE:
            end = line.rfind(" ", start, start + _LONGEST_LINE) + 1 or start + _LONGEST_LINE
            self._add_line(line[start:end])
            self._begin(is_spaced=False)
            start = end
        return line[start:]

    def _add_line(self, line: str) -> None:
        source = self._piece.source
        stands_alone = not self._fence and line[:1] not in ("", " ", "\t")
        if stands_alone and any(source) and not source[-1].strip():
            self._begin(is_spaced=True)
        elif len(source) >= (_PROSE_LINES if stands_alone and "|" not in line else _MOST_LINES):
            self._begin(is_spaced=False)
        self._piece.source.append(line)
        if not self._fence:
            self._fence = _FENCE.match(line)
        elif line.strip().startswith(self._fence[1]) and not line.strip().strip(self._fence[1]):
            self._fence = None

    def _begin(self, is_spaced: bool) -> None:
        self._piece = Piece(self._is_thought, is_spaced, [self._fence.string.strip()] if self._fence else [])
        self._blocks.append(self._piece)


def markdown_blocks(text: str) -> list[Block]:
    blocks: list[Block] = []
    StreamedMessage(blocks, is_thought=False).add(text)
    return blocks
