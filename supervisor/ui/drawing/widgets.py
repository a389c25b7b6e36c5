"""Defines the widgets that everything is drawn with. They paint ready lines, so a change costs no layout."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, cast

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.dom import DOMNode
from textual.geometry import Region
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from sup.supervisor.ui.drawing.document import Document, Spot
from sup.supervisor.ui.drawing.theme import BLANK, BUSY, CHOSEN, DIM, FAINT, PLAIN, Part, line

_WHEEL_LINES = 3


async def run_binding(widget: Widget, key: str) -> None:
    """Runs a key's binding at once. Textual would do so later, when the keys typed after it have gone astray."""
    if bound := widget.screen.active_bindings.get(key):
        await widget.app.run_action(bound.binding.action, bound.node)


def keep_running(owner: DOMNode, work: Callable[[], Awaitable[None]], exclusive: bool = False) -> None:
    """Runs an async function until its owner goes. With `exclusive`, it ends the owner's earlier ones."""
    owner.run_worker(cast(Any, work), exclusive=exclusive)  # Textual's own type admits no async function.


def _filled(strip: Strip, edge: Part, width: int, style: Style) -> list[Segment]:
    """Pads a line to the width. It returns segments, since making a strip costs more than all of this."""
    segments = Segment.adjust_line_length(list(strip), width - len(edge[0]), PLAIN)
    if edge[0]:
        segments = [*segments, Segment(*edge)]
    return list(Segment.apply_style(segments, style))


class LineBox(Widget):
    """Shows a list of lines, and repaints only those that changed."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None, redraw: Callable[[], None] | None = None) -> None:
        super().__init__(id=id)
        self.shown: list[Strip] = []
        self._redraw = redraw
        self._painted: dict[object, tuple[Strip, Strip]] = {}

    @property
    def text(self) -> str:
        return "\n".join(strip.text.rstrip() for strip in self.shown) if self.display else ""

    def show(self, lines: list[Strip]) -> None:
        before, self.shown = self.shown, lines
        changed = [y for y in range(max(len(before), len(lines))) if before[y : y + 1] != lines[y : y + 1]]
        if changed:
            self.refresh(Region(0, changed[0], self.size.width, changed[-1] - changed[0] + 1))

    def show_all(self, lines: list[Strip]) -> None:
        """Takes the height that the lines need, which may be none."""
        if lines and len(lines) != len(self.shown):
            self.styles.height = len(lines) + self.styles.gutter.height
        self.display = bool(lines)
        self.show(lines)

    def redraw(self) -> None:
        if self._redraw:
            self._redraw()

    def on_resize(self) -> None:
        self.redraw()

    @functools.cached_property
    def _base_style(self) -> Style:
        """Keeps the widget's style, which Textual would work out from all ancestors for each frame."""
        return self.rich_style

    def _line(self, y: int) -> Strip:
        return self.shown[y] if y < len(self.shown) else BLANK

    def _edge(self, y: int) -> Part:
        """Gives what stands at the right end of a line."""
        return "", PLAIN

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        return Strip(_filled(self._line(y), self._edge(y), width, self._base_style), width)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Reuses painted lines wherever they move. Textual keeps them by place, so would repaint all on a scroll."""
        if any(self.styles.gutter) or crop.size != self.size:
            return super().render_lines(crop)
        width, style = crop.width, self._base_style
        filters, background = self.get_line_filters(), self.app.screen.styles.background
        before, self._painted, strips = self._painted, {}, []
        for y in crop.line_range:
            source, edge = self._line(y), self._edge(y)
            # The entry keeps its source alive, so no other line can get the same id.
            key = id(source), edge, width, style
            if not (entry := before.get(key) or self._painted.get(key)):
                segments = _filled(source, edge, width, style)
                for line_filter in filters:
                    segments = line_filter.apply(segments, background)
                entry = source, Strip(segments, width)
            self._painted[key] = entry
            strips.append(entry[1])
        return strips

    async def on_click(self, event: events.Click) -> None:
        if deed := event.style.meta.get("does"):
            event.stop()
            await self.do(*deed)

    async def do(self, action: str, *arguments: object) -> None:
        """Has the window, or the dialog that this is part of, run an action at once."""
        await self.app.run_action(("", "do", (action, *arguments)), self.screen)


class Pager(LineBox, can_focus=True):
    """Shows a document. The scroll position is the document's, so it outlasts a change of tab."""

    ALLOW_SELECT = True
    FOCUS_ON_CLICK = False
    BINDINGS = [
        Binding("up", "lines(-1)"),
        Binding("down", "lines(1)"),
        Binding("pageup", "pages(-1)"),
        Binding("pagedown", "pages(1)"),
        Binding("home", "jump(0)"),
        Binding("end", "jump(1)"),
    ]

    def __init__(self, id: str, on_scroll: Callable[[], None] | None = None) -> None:
        super().__init__(id)
        self.document = Document()
        self._on_scroll = on_scroll or self.redraw
        self._indexes: list[int] = []
        self._thumb = range(0)
        self._selection: Selection | None = None

    @property
    def _page(self) -> tuple[int, int]:
        return max(self.size.width - 1, 8), self.size.height

    @property
    def first_shown(self) -> Spot:
        return self.document.first_shown(*self._page)

    def go_to_block(self, index: int) -> None:
        self.screen.clear_selection()
        self.document.go_to((index, 0), *self._page)
        self._on_scroll()

    def redraw(self) -> None:
        width, height = self._page
        document = self.document
        window = document.window(width, height)
        if len(window) < height and document.top and document.top != (0, 0):
            document.go_to(document.top, width, height)  # The text has become shorter.
            window = document.window(width, height)
        self._indexes = [index for index, _ in window]
        thumb = range(0)
        if window and document.overflows(width, height):
            count = len(document.blocks)
            size = min(max(height * (window[-1][0] - window[0][0] + 1) // count, 1), height - 1)
            start = min(height * window[0][0] // count, height - size - 1) if document.top else height - size
            thumb = range(start, start + size)
        if thumb != self._thumb:
            self._thumb = thumb
            self.refresh()
        self.show([strip for _, strip in window])

    def _line(self, y: int) -> Strip:
        strip = super()._line(y)
        if self._selection and (span := self._selection.get_span(y)):
            start, end = span[0], len(strip.text) if span[1] < 0 else span[1]
            before, chosen = (
                line((text, PLAIN)).cell_length for text in (strip.text[:start], strip.text[:end])
            )
            middle = line((strip.crop(before, chosen).text, CHOSEN))
            strip = strip.crop(0, before) + middle + strip.crop(chosen)
        return strip

    def _edge(self, y: int) -> Part:
        if self.has_focus:
            return "▐" if y in self._thumb else "▕", BUSY
        return "▐" if y in self._thumb else " ", DIM if self.document.top else FAINT

    def render_line(self, y: int) -> Strip:
        # Textual finds the text under the mouse by these offsets.
        return super().render_line(y).apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract(self.text + "\n" * self.size.height).rstrip("\n"), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self._selection = selection
        if selection and selection.start != selection.end:
            # The view stops following, or the text would move from under the selection.
            self.document.top = self.document.first_shown(*self._page)
        elif not selection and self.document.top:
            self.document.go_to(self.document.top, *self._page)
        self.refresh()

    def action_lines(self, count: int) -> None:
        self.screen.clear_selection()
        self.document.scroll(count, *self._page)
        self._on_scroll()

    def action_pages(self, count: int) -> None:
        self.action_lines(count * max(self.size.height - 2, 1))

    def action_jump(self, fraction: float) -> None:
        self.document.go_to((int(fraction * len(self.document.blocks)), 0), *self._page)
        self.action_lines(0 if fraction else -1)

    def on_mouse_scroll_up(self) -> None:
        self.action_lines(-_WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.action_lines(_WHEEL_LINES)

    async def on_click(self, event: events.Click) -> None:
        spot = event.get_content_offset(self)
        if not spot or "does" in event.style.meta or self.text_selection:
            return
        if spot.x == self.size.width - 1 and self._thumb:
            self.action_jump(spot.y / max(self.size.height - 1, 1))
        elif spot.y < len(self._indexes):
            top = self.document.first_shown(*self._page)
            self.document.blocks[self._indexes[spot.y]].click()
            self.document.go_to(top, *self._page)
            self._on_scroll()


class PickingPager(Pager):
    """Marks a clickable line while it has the focus and `picks` is set. Enter then does what a click does."""

    BINDINGS = [Binding("up", "step(-1)"), Binding("down", "step(1)"), Binding("enter", "pick")]
    picks = False
    _wanted = 0  # The mark is on the first clickable line from this row on, or else on the last.
    _marked: int | None = None

    def _deed(self, y: int) -> Any:
        deeds = (part.style.meta.get("does") for part in self.shown[y] if part.style)
        return next(filter(None, deeds), None)

    def _first_clickable(self, *rows: range) -> int | None:
        return next((y for each in rows for y in each if self._deed(y)), None) if self.picks else None

    def _place_mark(self) -> None:
        start = min(self._wanted, len(self.shown))
        marked = self._first_clickable(range(start, len(self.shown)), range(start - 1, -1, -1))
        if marked != self._marked:
            self._marked = marked
            self.refresh()

    def show(self, lines: list[Strip]) -> None:
        super().show(lines)
        self._place_mark()

    def _line(self, y: int) -> Strip:
        strip = super()._line(y)
        if self.has_focus and y == self._marked:
            return Strip(
                Segment.apply_style(strip.adjust_cell_length(self._page[0], PLAIN), post_style=CHOSEN)
            )
        return strip

    def action_step(self, count: int) -> None:
        edge = len(self.shown) if count > 0 else -1
        beyond = range(0) if self._marked is None else range(self._marked + count, edge, count)
        if (following := self._first_clickable(beyond)) is not None:
            self._wanted = following
        else:
            self._wanted = max(edge, 0) if self.picks else 0
            self.action_lines(count)
        self._place_mark()

    async def action_pick(self) -> None:
        if self._marked is not None:
            await self.do(*self._deed(self._marked))


class Splitter(Widget):
    """Draws a vertical rule that can be dragged."""

    ALLOW_SELECT = False

    def __init__(self, on_drag: Callable[[int], None]) -> None:
        super().__init__()
        self._on_drag = on_drag

    def render_line(self, y: int) -> Strip:
        return line(("│", self.rich_style))

    def on_mouse_down(self) -> None:
        self.capture_mouse()

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self._on_drag(event.screen_x)
