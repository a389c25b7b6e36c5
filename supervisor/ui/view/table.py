"""Defines the table of tasks that `/tasks` opens over the window."""

from collections import Counter
from collections.abc import Callable, Iterable

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen

from sup.protocol.task import Status, Task
from sup.supervisor.display.table import nested, table_lines
from sup.supervisor.display.wording import count_words
from sup.supervisor.ui.drawing.document import Document
from sup.supervisor.ui.drawing.overlays import draw_keys
from sup.supervisor.ui.drawing.theme import BOLD, CHOSEN, DIM, PLAIN, clickable, line, mark_of, spread
from sup.supervisor.ui.drawing.widgets import LineBox, Pager
from sup.supervisor.ui.sidebar.rows import starting_order
from sup.supervisor.ui.state import WindowState
from sup.supervisor.ui.view.tab import Feed, follow_logs, open_feed

_CLOCK_TICK = 1.0


_VERBS = {"s": "stop", "r": "restart", "c": "close", "d": "delete"}


def _in_order(tasks: Iterable[Task]) -> list[Task]:
    """Sorts what runs first, latest first; then the queue, in the order of starting; and then what has ended."""
    latest = sorted(tasks, key=lambda task: (len(task.id), task.id), reverse=True)
    running = [task for task in latest if task.live and task.status != Status.QUEUED]
    queued = sorted((task for task in latest if task.status == Status.QUEUED), key=starting_order)
    return [task for _, task in nested(running + queued + [task for task in latest if not task.live])]


class TaskTable(ModalScreen[None]):
    """Shows every task, with the output of the chosen one. `do` runs one of the window's actions on a task."""

    AUTO_FOCUS = ""
    BINDINGS = [
        Binding("escape,q", "dismiss"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("delete", "do('d')"),
        *(Binding(key, f"do('{key}')") for key in ("enter", *_VERBS)),
    ]

    def __init__(self, state: WindowState, do: Callable[[str, str], None]) -> None:
        super().__init__()
        self._state, self._do = state, do
        self._order: list[Task] = []
        self._places: dict[str, int] = {}
        self.chosen: Task | None = None
        self._feed: Feed | None = None
        self.table, self.output = LineBox("table", self.draw), Pager("output", self._pull)
        self.output.can_focus = False

    def compose(self) -> ComposeResult:
        keys = LineBox("table-keys")
        keys.shown = [draw_keys(("enter", "open"), *_VERBS.items(), ("esc", "back"))]
        yield Vertical(self.table, self.output, keys, id="tasks")

    def on_mount(self) -> None:
        self.take_table()
        self.set_interval(_CLOCK_TICK, self.draw)

    def take_table(self) -> None:
        """Sorts the tasks anew, which a key or the clock need not wait for."""
        self._order = _in_order(task for task in self._state.tasks.values() if not task.is_left_out)
        self._places = {task.id: place for place, task in enumerate(self._order)}
        # The window holds only the latest ended tasks, so it cannot count those.
        counts = count_words(
            Counter(task.status for task in self._order if task.live and not task.is_auxiliary)
        )
        for box in self.query("#tasks"):
            box.border_title = f"Tasks: {counts}" if counts else "Tasks"
        self.draw()

    def draw(self) -> None:
        place = self._places.get(self.chosen.id if self.chosen else self._state.active, 0)
        self._choose(self._order[place] if self._order else None)
        width, room = self.table.size.width, max(self.table.size.height - 1, 1)
        first = max(place - room + 1, 0)
        shown = self._order[first : first + room]
        title, *rows = table_lines(shown, width - 2, colour=False)
        lines = [line((f"  {title}", DIM + BOLD))]
        for (_, task), row in zip(nested(shown), rows, strict=True):
            glyph, colour = mark_of(task)
            style = (CHOSEN if task is self.chosen else PLAIN) + clickable("choose", task.id)
            lines.append(spread([(f"{glyph} ", colour), (row, PLAIN)], [], width).apply_style(style))
        self.table.show(lines)

    def _choose(self, task: Task | None) -> None:
        if task is not self.chosen:
            if not (task and self.chosen and task.id == self.chosen.id):
                self._feed = open_feed(self._state.connection, task) if task else None
            self.chosen = task
            self.output.document = self._feed.document if self._feed else Document()
            self._pull()
            follow_logs(self, self._state, self._feed, [], self._pull)

    def _pull(self) -> None:
        if self._feed and self.chosen and self._feed.pull(self.chosen):
            self.call_later(self._pull)
        self.output.redraw()

    def action_do(self, key: str, id: str = "") -> None:
        """Takes a key, or a click on its button or on a row."""
        if id in self._places:
            self._choose(self._order[self._places[id]])
            self.draw()
        if key in ("enter", "esc"):
            self.dismiss()
        if self.chosen and (key == "enter" or key in _VERBS):
            self._do("open tab" if key == "enter" else f"{_VERBS[key]} row", self.chosen.id)

    def action_move(self, steps: int) -> None:
        if self.chosen and self.chosen.id in self._places:
            index = max(min(self._places[self.chosen.id] + steps, len(self._order) - 1), 0)
            self.action_do("choose", self._order[index].id)

    def action_page(self, count: int) -> None:
        self.output.action_pages(count)

    def on_mouse_scroll_up(self) -> None:
        if self.table.is_mouse_over:
            self.action_move(-1)

    def on_mouse_scroll_down(self) -> None:
        if self.table.is_mouse_over:
            self.action_move(1)
