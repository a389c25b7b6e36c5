"""Defines the colours and the marks of states, and makes lines of them. What is drawn is text, and never markup."""

import functools

from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text
from rich.theme import Theme as RichTheme
from textual.color import Color
from textual.strip import Strip
from textual.theme import Theme

from sup.protocol.task import Task
from sup.protocol.text import one_line, visible
from sup.supervisor.display.wording import has_fault, is_news, state_of, state_word

_BLUE, _GREEN, _YELLOW, _RED, _VIOLET, _GREY = (
    "#7cb3f5",
    "#8fcf8a",
    "#e9c46a",
    "#f2808a",
    "#bda0f0",
    "#838ca3",
)
# The backgrounds are close enough to grey to stay grey in a terminal of 256 colours.
THEME = Theme(
    "sup",
    primary=_BLUE,
    accent=_VIOLET,
    warning=_YELLOW,
    error=_RED,
    success=_GREEN,
    foreground="#d5dae6",
    background="#16171c",
    surface="#1f2128",
    panel="#2d303a",
)
_PALETTE = [
    Color.parse(colour).rgb
    for colour in ("#16171c", _RED, _GREEN, _YELLOW, _BLUE, _VIOLET, "#72cfd6", "#d5dae6", _GREY, "#ffffff")
]
# A program's sixteen colours are drawn in these.
ANSI_THEME = TerminalTheme(_PALETTE[0], _PALETTE[7], _PALETTE[:8], [_PALETTE[8], *_PALETTE[1:7], _PALETTE[9]])
PLAIN, BOLD = Style(), Style(bold=True)
DIM, FAINT = Style(color=_GREY), Style(color="#566079")
BUSY, GOOD, WARN, BAD, ACCENT = (Style(color=colour) for colour in (_BLUE, _GREEN, _YELLOW, _RED, _VIOLET))
RAISED, CHOSEN = Style(bgcolor="#2d303a"), Style(bgcolor="#28406b")
ADDED, REMOVED = GOOD + Style(bgcolor="#1a2b21"), BAD + Style(bgcolor="#2f1e24")
BLANK = Strip([], 0)

_CONSOLE = Console(
    color_system="truecolor",
    force_terminal=True,
    theme=RichTheme(
        {f"markdown.h{level}": BUSY + BOLD for level in range(1, 7)}
        | {f"markdown.{name}": DIM for name in ("item.bullet", "item.number", "block_quote", "link_url")}
        | {"markdown.code": ACCENT, "markdown.link": BUSY, "markdown.hr": FAINT}
        | {"markdown.table.border": FAINT, "markdown.table.header": BOLD}
    ),
)

Part = tuple[str, Style]
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MARKS: dict[str, Part] = {
    "busy": (SPINNER[0], BUSY),
    "needs input": ("◆", WARN + BOLD),
    "running": ("▶", BUSY),
    "ready": ("●", GOOD),
    "queued": ("◌", DIM),
    "paused": ("‖", WARN),
    "idle": ("○", BUSY),
    "done, not yet seen": ("✓", GOOD + BOLD),
    "completed": ("·", DIM),
    "failed": ("✗", BAD),
    "killed": ("■", DIM),
}


@functools.lru_cache(1024)
def clickable(action: str, *arguments: str | int) -> Style:
    """Makes text clickable. The action has its name from the window's table, or is one of a dialog's keys."""
    return Style(meta={"does": (action, *arguments)})


def clipped(text: str, width: int) -> str:
    text = one_line(text[: 4 * max(width, 1)])
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def line(*parts: Part) -> Strip:
    return Strip([Segment(one_line(text), style) for text, style in parts if text])


def spread(left: list[Part], right: list[Part], width: int) -> Strip:
    """Makes a line of exactly this width. Where both sides do not fit, the left is cut."""
    ending = line(*right)
    room = width - ending.cell_length
    segments = []
    for text, style in left:
        segments.append(Segment(clipped(text, room), style))
        room -= segments[-1].cell_length
    return Strip([*segments, Segment(" " * room, PLAIN), *ending]).crop(0, width)


def rendered(renderable: RenderableType, width: int) -> list[Strip]:
    options = _CONSOLE.options.update_width(max(width, 4))
    return [
        Strip(segments) for segments in _CONSOLE.render_lines(renderable, options, style=PLAIN, pad=False)
    ]


def wrapped(
    text: str, style: Style, width: int, first: Part = ("", PLAIN), rest: Part | None = None
) -> list[Strip]:
    """Wraps text. `first` stands before the first line, and `rest` or as many spaces before the others."""
    indent = cell_len(first[0])
    rest = rest or (" " * indent, first[1])
    lines = rendered(Text(visible(text.replace("\r\n", "\n")), style, tab_size=4), width - indent)
    return [Strip([Segment(*(rest if number else first)), *strip]) for number, strip in enumerate(lines)]


def diff_lines(lines: list[str], width: int) -> list[Strip]:
    strips = []
    for text in lines:
        style = {"+": ADDED, "-": REMOVED, "@": FAINT}.get(text[:1], DIM)
        strips += wrapped(text[1:], style, width, (text[:1], style))
    return strips


def spins(task: Task) -> bool:
    return state_of(task) == "busy"


def mark_of(task: Task, frame: int = 0) -> Part:
    """Gives the glyph and the colour of the task's state. `frame` turns a busy agent's spinner."""
    if spins(task):
        return SPINNER[frame % len(SPINNER)], BUSY
    if has_fault(task):
        # The row of its task says whether a failed check or setup has mattered.
        return (MARKS["failed"][0], DIM) if task.is_auxiliary else MARKS["failed"]
    if state_word(task) == "ready":
        return MARKS["ready"]
    return MARKS["done, not yet seen" if is_news(task) else state_of(task)]


def count_parts(added: int, removed: int) -> list[Part]:
    return [(f" +{added}", GOOD), (f" -{removed}", BAD)]
