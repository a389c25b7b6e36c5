"""Shows what an agent waits for, above the input."""

import functools
from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.strip import Strip

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Question
from sup.protocol.agent.state import State
from sup.protocol.task import Task
from sup.supervisor.ui.asking import (
    Button,
    call_subject,
    draw_buttons,
    form_buttons,
    form_subject,
    form_title,
    permission_buttons,
)
from sup.supervisor.ui.conversation import AgentFeed
from sup.supervisor.ui.document import Block, Document, Drawn
from sup.supervisor.ui.form import Form
from sup.supervisor.ui.widgets import LineBox, Pager

_BORDER = 2
_MARGINS = 7  # These are the columns of the margins, the border, the padding and the scroll bar.
_REST_OF_SCREEN = 6  # These are the rows of the tab bar, the input and the footer.
_SHARE = 2 / 3


def _pending(state: State) -> list[PermissionRequest | Question]:
    pending: list[PermissionRequest | Question] = [*state.questions]
    pending += [asked for asked in state.permission_requests if asked.is_shown]
    return sorted(pending, key=lambda asked: (len(asked.id), asked.id[1:]))


class RequestPanel(Vertical):
    """Takes the rows that a request needs. One that is too long for its share can have the whole screen."""

    def __init__(self, redraw: Callable[[], None]) -> None:
        super().__init__(id="permission")
        self.subject, self.buttons = Pager("question"), LineBox("choices", redraw)
        self.asked: PermissionRequest | Question | None = None  # This is what is on screen.
        self.form: Form | None = None  # This is the form of a question on screen, while it waits for a value.
        self._forms: dict[str, Form] = {}
        self._key: object = None  # A new key starts at the top.
        self._version: object = None  # The subject is laid out anew only when this or the key changes.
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

    def show(
        self, task: Task | None, conversation: AgentFeed | None, tab_width: int, is_narrow: bool
    ) -> None:
        pending = _pending(conversation.state) if task and task.activity and conversation else []
        self.asked, self.form, self.display = next(iter(pending), None), None, bool(pending)
        if not (task and conversation and (asked := self.asked)):
            self.has_screen = False
            return
        version: object
        if isinstance(asked, Question):
            if task.id not in self._forms or self._forms[task.id].question != asked:
                self._forms[task.id] = Form(asked)
            form = self._forms[task.id]
            self.form = None if form.is_complete else form
            title, step, version = form_title(form), len(form.entered), form.ticked
            subject, buttons = functools.partial(form_subject, form), form_buttons(form)
        else:
            call = conversation.transcript.call_of(asked)
            title, step, version = "Allow this?", 0, call
            subject, buttons = functools.partial(call_subject, call), permission_buttons(asked, call)
        title += f" ({len(pending) - 1} more after it)" if pending[1:] else ""
        if not self.has_screen:  # Otherwise the sidebar has made way, and the request might seem to fit.
            self._width = max(tab_width - _MARGINS, 8)
        screen = self.screen.size
        width = max(screen.width - _MARGINS, 8) if is_narrow and self.has_screen else self._width
        rows, key = draw_buttons(buttons, width + 1), (task.id, asked.id, step)
        # Buttons that would crowd out their subject scroll with it.
        is_crowded = len(rows) > max(screen.height // 3, 2)
        if (key, (version, is_crowded)) != (self._key, self._version):
            self._lay_out(key, [*subject(), *[Drawn(functools.partial(draw_buttons, buttons))] * is_crowded])
            self._version = version, is_crowded
        self._fit(title, buttons, [] if is_crowded else rows, width, is_narrow)

    def _lay_out(self, key: object, blocks: list[Block]) -> None:
        self.subject.document = Document(
            *blocks, top=self.subject.document.top if key == self._key else (0, 0)
        )
        if key != self._key:
            self._key, self._wants_screen = key, None

    def _fit(self, title: str, buttons: list[Button], rows: list[Strip], width: int, is_narrow: bool) -> None:
        screen = self.screen.size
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
        if (title, hint) != self._captions:
            self._captions = self.border_title, self.border_subtitle = title, hint
        self.buttons.show_all(
            draw_buttons(buttons, max(screen.width - _MARGINS, 8) + 1) if rows and self.has_screen else rows
        )
        self.subject.redraw()
