"""Shows what an agent waits for, above the input."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.strip import Strip

from sup.supervisor.ui.document import Block, Document
from sup.supervisor.ui.widgets import Lines, Pager

_BORDER = 2
_MARGINS = 7  # These are the columns of the margins, the border, the padding and the scroll bar.
_REST_OF_SCREEN = 6  # These are the rows of the tab bar, the input and the footer.
_SHARE = 2 / 3


class RequestPanel(Vertical):
    """Takes the rows that a request needs. One that is too long for its share can have the whole screen."""

    def __init__(self, redraw: Callable[[], None]) -> None:
        super().__init__(id="permission")
        self.subject, self.buttons = Pager("question"), Lines("choices", redraw)
        self._shown: object = None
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

    def show(
        self,
        key: object,
        title: str,
        subject: Callable[[], list[Block]],
        buttons: Callable[[int], list[Strip]],
        tab_width: int,
        is_narrow: bool,
    ) -> None:
        """Shows a request. Its subject is laid out anew only when the key changes."""
        self.display = True
        if key != self._shown:
            self._shown, self._wants_screen = key, None
            self.subject.document = Document(*subject(), top=(0, 0))
        if not self.has_screen:  # Otherwise the sidebar has made way, and the request might seem to fit.
            self._width = max(tab_width - _MARGINS, 8)
        screen, width = self.screen.size, self._width
        rows = buttons(width + 1)
        room = max(int((screen.height - _REST_OF_SCREEN) * _SHARE) - _BORDER - len(rows), 2)
        height = len(Document(*self.subject.document.blocks).window(width, room + 1))
        self._is_too_long = height > room
        wants_screen = is_narrow if self._wants_screen is None else self._wants_screen
        self.has_screen = self._is_too_long and wants_screen
        if self.has_screen:
            rows = buttons(screen.width - _MARGINS + 1)
        elif self._is_too_long and is_narrow:  # The user has asked for the conversation.
            room = max(room // 2, 2)
        self.subject.styles.height = "1fr" if self.has_screen else min(height, room)
        size = "show the conversation" if self.has_screen else "whole screen"
        subtitle = (
            f"pgup pgdn scroll · [@click=screen.unfold_calls]^o {size}[/]" if self._is_too_long else None
        )
        if (title, subtitle) != (self.border_title, self.border_subtitle):
            self.border_title, self.border_subtitle = title, subtitle
        self.buttons.show_all(rows)
        self.subject.redraw()
