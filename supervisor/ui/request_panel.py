"""Shows what an agent waits for, above the input."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Vertical

from sup.supervisor.ui.asking import Button, draw_buttons
from sup.supervisor.ui.document import Block, Document, Drawn
from sup.supervisor.ui.widgets import Lines, Pager

_BORDER = 2
_MARGINS = 7  # These are the columns of the margins, the border, the padding and the scroll bar.
_REST_OF_SCREEN = 6  # These are the rows of the tab bar, the input and the footer.
_SHARE = 2 / 3


class Request(NamedTuple):
    """Describes what the panel is to show."""

    key: object  # A new key starts at the top.
    version: object  # The subject is laid out anew only when this or the key changes.
    title: str
    subject: Callable[[], list[Block]]
    buttons: list[Button]


class RequestPanel(Vertical):
    """Takes the rows that a request needs. One that is too long for its share can have the whole screen."""

    def __init__(self, redraw: Callable[[], None]) -> None:
        super().__init__(id="permission")
        self.subject, self.buttons = Pager("question"), Lines("choices", redraw)
        self._key: object = None
        self._version: object = None
        self._captions: tuple[str, str | None] = ("", None)
        self._width, self._is_too_long = 0, False
        self._wants_screen: bool | None = None  # This is the user's choice, once there is one.
        self.has_screen = False

    def compose(self) -> ComposeResult:
        yield from (self.subject, self.buttons)

    @property
    def is_too_long(self) -> bool:
        return self.display and self._is_too_long

    def toggle(self) -> None:
        self._wants_screen = not self.has_screen

    def hide(self) -> None:
        self.display = self.has_screen = False

    def show(self, request: Request, tab_width: int, is_narrow: bool) -> None:
        self.display = True
        if not self.has_screen:  # Otherwise the sidebar has made way, and the request might seem to fit.
            self._width = max(tab_width - _MARGINS, 8)
        screen = self.screen.size
        whole_width = max(screen.width - _MARGINS, 8)
        width = whole_width if is_narrow and self.has_screen else self._width
        rows = draw_buttons(request.buttons, width + 1)
        # Buttons that would crowd out their subject scroll with it.
        is_crowded = len(rows) > max(screen.height // 3, 2)
        self._lay_out(request, is_crowded)
        rows = [] if is_crowded else rows
        room = max(int((screen.height - _REST_OF_SCREEN) * _SHARE) - _BORDER - len(rows), 2)
        height = len(Document(*self.subject.document.blocks).window(width, room + 1))
        self._is_too_long = height > room
        self.has_screen = self._is_too_long and (
            is_narrow if self._wants_screen is None else self._wants_screen
        )
        # Unless it has the screen, the user has asked for the conversation.
        if self._is_too_long and is_narrow:
            room = max(room // 2, 2)
        self.subject.styles.height = "1fr" if self.has_screen else min(height, room)
        size = "show the conversation" if self.has_screen else "whole screen"
        hint = f"pgup pgdn scroll · [@click=screen.do('ctrl+o')]^o {size}[/]" if self._is_too_long else None
        if (request.title, hint) != self._captions:
            self._captions = self.border_title, self.border_subtitle = request.title, hint
        self.buttons.show_all(
            draw_buttons(request.buttons, whole_width + 1) if rows and self.has_screen else rows
        )
        self.subject.redraw()

    def _lay_out(self, request: Request, with_buttons: bool) -> None:
        is_new, version = request.key != self._key, (request.version, with_buttons)
        if is_new or version != self._version:
            blocks = request.subject()
            if with_buttons:
                blocks.append(Drawn(functools.partial(draw_buttons, request.buttons)))
            self.subject.document = Document(*blocks, top=(0, 0) if is_new else self.subject.document.top)
        if is_new:
            self._wants_screen = None
        self._key, self._version = request.key, version
