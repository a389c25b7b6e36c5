"""Shows notices in the corner. One that is about a task leads to its tab."""

from rich.style import Style
from textual.containers import Vertical

from sup.protocol.replies import Event
from sup.protocol.task import Task
from sup.supervisor.display.wording import title_of
from sup.supervisor.ui.theme import BAD, BOLD, DIM, GOOD, PLAIN, WARN, clickable, spread, wrapped
from sup.supervisor.ui.widgets import Lines

_WIDTH = 40
_ROWS_FOR_EACH = 12  # Each toast needs so many rows of screen, so that most of a small one stays free.
_SECONDS = 8
_MARKS = {"done": ("✓", GOOD), "needs_input": ("◆", WARN)}


class Toast(Lines):
    """Shows one notice, which may be about a task and about one of its permission requests."""

    def __init__(self, about: str | None, permission_id: str | None) -> None:
        super().__init__()
        self.about, self.permission_id = about, permission_id


class Toasts(Vertical):
    """Stacks the latest notices, and drops each after a while."""

    def __init__(self) -> None:
        super().__init__()
        self.toasts: list[Toast] = []
        self.display = False

    def announce(self, task: Task, event: Event) -> None:
        self.withdraw(task.id)
        glyph, style = _MARKS.get(event["notification"], ("✗", BAD))
        summary = ("refused: " if event["notification"] == "refused" else "") + event["summary"]
        lines = [spread([(f"{glyph} ", style), (title_of(task), BOLD)], [(" ^g opens", DIM)], _WIDTH)]
        lines += wrapped(summary[:400], PLAIN, _WIDTH, ("  ", PLAIN))[:2]
        link = clickable(f"open('{task.id}')")
        toast = Toast(task.id, event.get("request"))
        toast.show_all([strip.adjust_cell_length(_WIDTH, PLAIN).apply_style(link) for strip in lines])
        self._add(toast, style)

    def say(self, text: str, style: Style = DIM) -> None:
        toast = Toast(None, None)
        toast.show_all(wrapped(text[:600], PLAIN, _WIDTH))
        self._drop([other for other in self.toasts if not other.about])
        self._add(toast, style)

    def review(self, task: Task) -> None:
        """Takes back what was answered or seen meanwhile, perhaps in another window."""
        if any(toast.about == task.id and is_stale(toast.permission_id, task) for toast in self.toasts):
            self.withdraw(task.id)

    def withdraw(self, id: str | None) -> None:
        self._drop([toast for toast in self.toasts if toast.about == id])

    def _add(self, toast: Toast, style: Style) -> None:
        toast.styles.border_left = ("outer", style.color.name if style.color else "white")
        self.toasts.append(toast)
        self.mount(toast)
        self._drop(self.toasts[: -max(self.screen.size.height // _ROWS_FOR_EACH, 1)])
        self.set_timer(_SECONDS, lambda: self._drop([toast]))

    def _drop(self, toasts: list[Toast]) -> None:
        for toast in toasts:
            if toast in self.toasts:
                self.toasts.remove(toast)
                toast.remove()
        self.display = bool(self.toasts)

    def on_click(self) -> None:
        self.withdraw(None)


def is_stale(permission_id: str | None, task: Task) -> bool:
    """Says whether a notice's permission request was answered or, if it has none, its task was seen."""
    return permission_id != task.request if permission_id else task.seen
