"""Defines what opens over the window: a question, a page of text, and the task table."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.strip import Strip

from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.table import table_lines
from sup.supervisor.display.tree import nested
from sup.supervisor.display.wording import count_words
from sup.supervisor.ui.crowds import starting_order
from sup.supervisor.ui.document import Document, Drawn
from sup.supervisor.ui.following import LogFollower
from sup.supervisor.ui.marks import mark_of
from sup.supervisor.ui.taskview import Feed, open_feed
from sup.supervisor.ui.theme import (
    BAD,
    BLANK,
    BOLD,
    BUSY,
    CHOSEN,
    DIM,
    PLAIN,
    RAISED,
    clickable,
    line,
    spread,
    wrapped,
)
from sup.supervisor.ui.widgets import Lines, Pager

Section = tuple[str, list[tuple[str, str]]]
_CLOCK_TICK = 1.0


def _buttons(*buttons: tuple[str, str, str]) -> Strip:
    parts = []
    for key, meaning, action in buttons:
        style = RAISED + clickable(action)
        parts += [(f" {key} ", BUSY + BOLD + style), (f"{meaning} ", style), (" ", PLAIN)]
    return line(*parts)


def _in_order(tasks: Iterable[Task]) -> list[Task]:
    """Sorts what runs first, latest first; then the queue, in the order of starting; and then what has ended."""
    latest = sorted(tasks, key=lambda task: (len(task.id), task.id), reverse=True)
    running = [task for task in latest if task.live and task.status != Status.QUEUED]
    queued = sorted((task for task in latest if task.status == Status.QUEUED), key=starting_order)
    return [task for _, task in nested(running + queued + [task for task in latest if not task.live])]


class Confirm(ModalScreen[bool]):
    """Asks a question, and returns whether the user agreed."""

    BINDINGS = [Binding("y", "dismiss(True)"), Binding("n,escape", "dismiss(False)")]

    def __init__(self, question: str, verb: str) -> None:
        super().__init__()
        self.body = Lines("confirm")
        buttons = _buttons(("y", verb, "dismiss(True)"), ("n", "leave it", "dismiss(False)"))
        self.body.shown = [*wrapped(question, PLAIN, 48, ("! ", BAD + BOLD)), BLANK, buttons]
        self.body.styles.height = len(self.body.shown) + 4

    def compose(self) -> ComposeResult:
        yield self.body


class Page(ModalScreen[None]):
    """Shows sections of terms with their meanings."""

    BINDINGS = [Binding("escape,q,enter,question_mark,f10", "dismiss")]

    def __init__(self, sections: list[Section]) -> None:
        super().__init__()
        self._sections = sections
        self.body = Pager("page")
        self.body.border_subtitle = "↑↓ scroll · esc closes"
        self.body.document = Document(*(Drawn(self._drawing(section)) for section in sections), top=(0, 0))

    def compose(self) -> ComposeResult:
        yield self.body

    def on_resize(self) -> None:
        width = min(self.size.width - 4, 92)
        self.body.styles.width = width
        self.body.styles.height = len(self.body.document.window(width - 7, self.size.height - 4)) + 2

    def on_click(self) -> None:
        if not self.body.is_mouse_over:
            self.dismiss()

    def _drawing(self, section: Section) -> Callable[[int], list[Strip]]:
        title, entries = section
        column = max(len(term) for _, others in self._sections for term, _ in others) + 2
        return lambda width: [
            line((title, BOLD)),
            *(
                strip
                for term, text in entries
                for strip in wrapped(text, PLAIN, width, (term.ljust(column), BUSY))
            ),
            BLANK,
        ]


class TaskTable(ModalScreen[str | None]):
    """Shows every task, with the output of the chosen one. It returns the id to open."""

    AUTO_FOCUS = ""
    BINDINGS = [
        Binding("escape,q", "dismiss(None)"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("enter", "open"),
        Binding("s", "apply('stop')"),
        Binding("c", "apply('close')"),
        Binding("delete,d", "apply('delete')"),
    ]

    def __init__(
        self, connection: Connection, tasks: Mapping[str, Task], first: str, **verbs: Callable[[Task], None]
    ) -> None:
        super().__init__()
        self._connection, self._tasks, self._first, self._verbs = connection, tasks, first, verbs
        self._order: list[Task] = []
        self._places: dict[str, int] = {}
        self.chosen: Task | None = None
        self._feed: Feed | None = None
        self._follower: LogFollower | None = None
        self.table, self.output = Lines("table", self.draw), Pager("output", self._pull)
        self.output.can_focus = False

    def compose(self) -> ComposeResult:
        keys = Lines("table-keys")
        verbs = [(verb[0], verb, f"apply('{verb}')") for verb in self._verbs]
        keys.shown = [_buttons(("enter", "open", "open"), *verbs, ("esc", "back", "dismiss(None)"))]
        yield Vertical(self.table, self.output, keys, id="tasks")

    def on_mount(self) -> None:
        self.take_table()
        self.set_interval(_CLOCK_TICK, self.draw)

    def on_unmount(self) -> None:
        self._stop_following()

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.stop()

    def take_table(self) -> None:
        """Sorts the tasks anew, which a key or the clock need not wait for."""
        self._order = _in_order(self._tasks.values())
        self._places = {task.id: place for place, task in enumerate(self._order)}
        # The window holds only the latest ended tasks, so it cannot count those.
        counts = count_words(
            Counter(task.status for task in self._order if task.live and not task.is_auxiliary)
        )
        for box in self.query("#tasks"):
            box.border_title = f"Tasks: {counts}" if counts else "Tasks"
        self.draw()

    def draw(self) -> None:
        place = self._places.get(self.chosen.id if self.chosen else self._first, 0)
        self._choose(self._order[place] if self._order else None)
        width, room = self.table.size.width, max(self.table.size.height - 1, 1)
        first = max(place - room + 1, 0)
        shown = self._order[first : first + room]
        title, *rows = table_lines(shown, width - 2, colour=False)
        lines = [line((f"  {title}", DIM + BOLD))]
        for (_, task), row in zip(nested(shown), rows, strict=True):
            glyph, colour = mark_of(task)
            style = (CHOSEN if task is self.chosen else PLAIN) + clickable(f"choose('{task.id}')")
            lines.append(spread([(f"{glyph} ", colour), (row, PLAIN)], [], width).apply_style(style))
        self.table.show(lines)

    def _choose(self, task: Task | None) -> None:
        if task is not self.chosen:
            if not (task and self.chosen and task.id == self.chosen.id):
                self._feed = open_feed(self._connection, task) if task else None
            self._stop_following()
            self.chosen = task
            if task:
                self._follower = LogFollower(
                    self._connection.home.path, task, 0.1, lambda: self.call_later(self._pull)
                )
            self.output.document = self._feed.document if self._feed else Document()
            self._pull()

    def _pull(self) -> None:
        if self._feed and self.chosen and self._feed.pull(self.chosen):
            self.call_later(self._pull)
        self.output.redraw()

    def action_choose(self, id: str) -> None:
        if id in self._places:
            self._choose(self._order[self._places[id]])
        self.draw()

    def action_move(self, steps: int) -> None:
        if self.chosen and self.chosen.id in self._places:
            index = max(min(self._places[self.chosen.id] + steps, len(self._order) - 1), 0)
            self.action_choose(self._order[index].id)

    def action_page(self, count: int) -> None:
        self.output.action_pages(count)

    def action_open(self) -> None:
        self.dismiss(self.chosen.id if self.chosen else None)

    def action_apply(self, verb: str) -> None:
        if self.chosen:
            self._verbs[verb](self.chosen)

    def on_mouse_scroll_up(self) -> None:
        if self.table.is_mouse_over:
            self.action_move(-1)

    def on_mouse_scroll_down(self) -> None:
        if self.table.is_mouse_over:
            self.action_move(1)
