"""Measures and cuts text by terminal cells.

Plain commands must not load rich, so they count here. The window must count with rich, since Textual lays it out so.
"""

from sup.protocol.text import character_width


def cell_width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(character_width, text))


def fit(text: str, width: int) -> str:
    """Cuts the text to at most `width` cells, with an ellipsis where it was cut."""
    if cell_width(text[: 2 * width + 1]) <= width and len(text) <= 2 * width:
        return text
    text = text[:width]
    while text and cell_width(text) > width - 1:
        text = text[:-1]
    return text + "…"


def fit_ends(text: str, width: int) -> str:
    """Cuts the text in the middle, which suits a command, since its parameters are at the end."""
    if fit(text, width) == text:
        return text
    end = text[len(text) - (width - 1) // 2 :] if width > 2 else ""
    while cell_width(end) > (width - 1) // 2 or (end and not character_width(end[0])):
        end = end[1:]
    return fit(text, width - cell_width(end)) + end
