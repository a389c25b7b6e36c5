"""Defines what stands over the window: a question, a page of text, and the notices in the corner."""

import functools

from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.strip import Strip

from sup.protocol import codec
from sup.protocol.events import BatchEnded, Event
from sup.protocol.task import Task
from sup.supervisor.display.wording import fitted_title, title_of
from sup.supervisor.ui.drawing.document import Document, Drawn
from sup.supervisor.ui.drawing.theme import (
    BAD,
    BLANK,
    BOLD,
    BUSY,
    DIM,
    GOOD,
    PLAIN,
    RAISED,
    WARN,
    clickable,
    line,
    spread,
    wrapped,
)
from sup.supervisor.ui.drawing.widgets import LineBox, Pager

Section = tuple[str, list[tuple[str, str]]]
_WIDTH = 40
_ROWS_FOR_EACH = 12  # Each toast needs so many rows of screen, so that most of a small one stays free.
_SECONDS = 8
_SECONDS_OF_A_NOTE = 30
_NOTES_AT_ONCE = 4
_MARKS = {"done": ("✓", GOOD), "needs_input": ("◆", WARN), "rate_limit": ("…", WARN)}


def draw_keys(*buttons: tuple[str, str]) -> Strip:
    """Draws a dialog's keys with their meanings. A click presses the key."""
    parts = []
    for key, meaning in buttons:
        style = RAISED + clickable(key)
        parts += [(f" {key} ", BUSY + BOLD + style), (f"{meaning} ", style), (" ", PLAIN)]
    return line(*parts)


class Confirm(ModalScreen[bool]):
    """Asks a question, and returns whether the user agreed."""

    BINDINGS = [Binding("y", "dismiss(True)"), Binding("n,escape", "dismiss(False)")]

    def __init__(self, question: str, verb: str) -> None:
        super().__init__()
        self.body = LineBox("confirm")
        buttons = draw_keys(("y", verb), ("n", "leave it"))
        self.body.shown = [*wrapped(question, PLAIN, 48, ("! ", BAD + BOLD)), BLANK, buttons]
        self.body.styles.height = len(self.body.shown) + 4

    def compose(self) -> ComposeResult:
        yield self.body

    def action_do(self, key: str) -> None:
        self.dismiss(key == "y")


def _draw_section(section: Section, column: int, width: int) -> list[Strip]:
    title, entries = section
    lines = [line((title, BOLD))]
    for term, text in entries:
        lines += wrapped(text, PLAIN, width, (term.ljust(column), BUSY))
    return [*lines, BLANK]


class Page(ModalScreen[None]):
    """Shows sections of terms with their meanings."""

    BINDINGS = [Binding("escape,q,enter,question_mark,f10", "dismiss")]

    def __init__(self, *sections: Section) -> None:
        super().__init__()
        column = max(len(term) for _, entries in sections for term, _ in entries) + 2
        self.body = Pager("page")
        self.body.border_subtitle = "↑↓ scroll · esc closes"
        blocks = (Drawn(functools.partial(_draw_section, section, column)) for section in sections)
        self.body.document = Document(*blocks, top=(0, 0))

    def compose(self) -> ComposeResult:
        yield self.body

    def on_resize(self) -> None:
        width = min(self.size.width - 4, 92)
        self.body.styles.width = width
        self.body.styles.height = len(self.body.document.window(width - 7, self.size.height - 4)) + 2

    def on_click(self) -> None:
        if not self.body.is_mouse_over:
            self.dismiss()


class Toast(LineBox):
    """Shows one notice, which may be about a task and about one of its permission requests."""

    def __init__(self, about: str | None, permission_id: str | None, is_of_batch: bool = False) -> None:
        super().__init__()
        self.is_of_batch = is_of_batch
        self.about, self.permission_id = about, permission_id


class Toasts(Vertical):
    """Stacks the latest notices, and drops each after a while."""

    def __init__(self) -> None:
        super().__init__()
        self.toasts: list[Toast] = []
        self.display = False
        self._note: Toast | None = None
        self._noted: list[str] = []

    def announce(self, task: Task, event: Event) -> None:
        self.withdraw(task.id)
        glyph, style = _MARKS.get(event["notification"], ("✗", BAD))
        summary = ("refused: " if event["notification"] == "refused" else "") + event["summary"]
        if is_about_batch(event):
            summary = f"has ended: {codec.decode(BatchEnded, event).counts}"
        title = fitted_title(task, _WIDTH - len("x  ^g opens")) if task.values else title_of(task)
        title = task.group if is_about_batch(event) and task.group else title
        lines = [spread([(f"{glyph} ", style), (title, BOLD)], [(" ^g opens", DIM)], _WIDTH)]
        lines += wrapped(summary[:400], PLAIN, _WIDTH, ("  ", PLAIN))[:2]
        link = clickable("open tab", task.id)
        toast = Toast(task.id, event.get("request"), is_about_batch(event))
        toast.show_all([strip.adjust_cell_length(_WIDTH, PLAIN).apply_style(link) for strip in lines])
        self._add(toast, style)

    def say(self, text: str, style: Style = DIM) -> None:
        toast = Toast(None, None)
        toast.show_all(wrapped(text[:600], PLAIN, _WIDTH))
        self._drop([other for other in self.toasts if not other.about and other is not self._note])
        self._add(toast, style)

    def note(self, text: str) -> None:
        """Tells what the user should know. Notes that come together share a toast, and it stays for longer."""
        earlier = [note for note in self._noted if note != text] if self._note in self.toasts else []
        self._drop([self._note] if self._note else [])
        self._note, self._noted = Toast(None, None), [*earlier, text][-_NOTES_AT_ONCE:]
        self._note.show_all([strip for note in self._noted for strip in wrapped(note[:600], PLAIN, _WIDTH)])
        self._add(self._note, WARN, _SECONDS_OF_A_NOTE)

    def review(self, task: Task) -> None:
        """Takes back what was answered or seen meanwhile, perhaps in another window."""
        own = (toast for toast in self.toasts if toast.about == task.id and not toast.is_of_batch)
        if any(is_stale(toast.permission_id, task) for toast in own):
            self.withdraw(task.id)

    def withdraw(self, id: str | None) -> None:
        self._drop([toast for toast in self.toasts if toast.about == id])

    def _add(self, toast: Toast, style: Style, seconds: float = _SECONDS) -> None:
        if not self.is_running:
            return  # Work may end while the window closes.
        toast.styles.border_left = ("outer", style.color.name if style.color else "white")
        self.toasts.append(toast)
        self.mount(toast)
        self._drop(self.toasts[: -max(self.screen.size.height // _ROWS_FOR_EACH, 1)])
        self.set_timer(seconds, lambda: self._drop([toast]))

    def _drop(self, toasts: list[Toast]) -> None:
        for toast in toasts:
            if toast in self.toasts:
                self.toasts.remove(toast)
                toast.remove()
        self.display = bool(self.toasts)

    def on_click(self) -> None:
        self.withdraw(None)


def is_about_batch(event: Event) -> bool:
    """Says whether the event speaks for a whole batch. It names the task that ended last."""
    return event["type"] == "batch_ended"


def is_stale(permission_id: str | None, task: Task) -> bool:
    """Says whether a notice's permission request was answered or, if it has none, its task was seen."""
    return permission_id != task.request if permission_id else task.seen
