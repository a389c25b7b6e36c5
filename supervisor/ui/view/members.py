"""Keeps the tasks of a group in the order of their lines, and knows which of them is chosen."""

import bisect
from collections import Counter
from collections.abc import Iterable

from sup.protocol.labels import Labels
from sup.protocol.task import DEFAULT_GROUP, Status, Task
from sup.supervisor.client.log.merged import is_printing


def _place_of(id: str) -> tuple[int, str]:
    return len(id), id


class Members:
    """Joins the window's copy of the table with the group's earlier tasks, which that copy lacks.

    Those stay out of the copy, or the sidebar would pay for them while the group's tab is out of view.
    """

    def __init__(self, group: str) -> None:
        self.group = group
        self.earlier: dict[str, Task] | None = None  # This is None until they have come.
        self.tasks: list[Task] = []
        self.printing: list[Task] = []
        self.ended: list[Task] = []  # The latest is first.
        self.counts = Counter[str]()
        self.labels = Labels(())
        self.has_gpus = False
        self.place = self.top = 0
        self._ids: list[str] = []

    @property
    def chosen(self) -> Task | None:
        return self.tasks[self.place] if self.tasks else None

    def take(self, table: Iterable[Task]) -> None:
        known = (self.earlier or {}) | {
            task.id: task for task in table if (task.group or DEFAULT_GROUP) == self.group
        }
        known = {id: task for id, task in known.items() if not (task.is_auxiliary or task.is_left_out)}
        if len(known) != len(self._ids) or not all(id in known for id in self._ids):
            chosen, self._ids = self.chosen, sorted(known, key=_place_of)
            self.labels = Labels(known.values())
            if chosen and self.place:
                self.choose(chosen.id)
        self.tasks = [known[id] for id in self._ids]
        self.counts = Counter(task.status for task in self.tasks)
        self.has_gpus = any(task.gpus for task in self.tasks)
        self.printing = list(filter(is_printing, self.tasks))
        self.ended = [task for task in self.tasks if task.ended_at and not task.leftovers]
        self.ended.sort(key=lambda task: task.ended_at or "", reverse=True)

    def choose(self, id: str) -> None:
        """Chooses a task, or the one that follows it if it is gone."""
        self.place = bisect.bisect_left(self._ids, _place_of(id), key=_place_of)
        self.move(0)

    def move(self, steps: int) -> None:
        self.place = max(min(self.place + steps, len(self._ids) - 1), 0)

    def move_to_failure(self, direction: int) -> bool:
        count = len(self.tasks)
        places = ((self.place + direction * step) % count for step in range(1, count + 1))
        found = next((place for place in places if self.tasks[place].status == Status.FAILED), None)
        self.place = self.place if found is None else found
        return found is not None

    def in_view(self, height: int) -> list[Task]:
        """Scrolls as little as brings the chosen task into view."""
        self.top = max(min(self.top, self.place, len(self.tasks) - height), self.place - height + 1, 0)
        return self.tasks[self.top : self.top + height]
