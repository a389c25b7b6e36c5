"""Keeps the tasks of a group in the order of their lines, and knows which of them is chosen."""

import bisect
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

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
        self._known: dict[str, Task] = {}  # These include the tasks that have no line.
        self._members: dict[str, Task] = {}
        self._printing: set[str] = set()
        self._ended: dict[str, Task] = {}

    @property
    def chosen(self) -> Task | None:
        return self.tasks[self.place] if self.tasks else None

    def take(self, table: Iterable[Task]) -> None:
        """Looks only into the records that are new, since this runs whenever the window draws."""
        known = (self.earlier or {}) | {
            task.id: task for task in table if (task.group or DEFAULT_GROUP) == self.group
        }
        before, self._known = self._known, known
        changed = [id for id, task in known.items() if before.get(id) is not task]
        changed += before.keys() - known.keys()
        if not changed:
            return
        has_other_members = False
        for id in changed:
            was_member = self._drop(id)
            has_other_members |= self._add(known.get(id)) != was_member
        if has_other_members:
            chosen, self._ids = self.chosen, sorted(self._members, key=_place_of)
            self.labels = Labels(self._members.values())
            if chosen and self.place:
                self.choose(chosen.id)
        self.tasks = list(map(self._members.__getitem__, self._ids))
        self.counts = +self.counts
        self.has_gpus = any(map(attrgetter("gpus"), self.tasks))
        self.printing = [self._members[id] for id in sorted(self._printing, key=_place_of)]
        self.ended = sorted(self._ended.values(), key=attrgetter("ended_at"), reverse=True)

    def _drop(self, id: str) -> bool:
        if task := self._members.pop(id, None):
            self.counts[task.status] -= 1
            self._printing.discard(id)
            self._ended.pop(id, None)
        return task is not None

    def _add(self, task: Task | None) -> bool:
        if task is None or task.is_auxiliary or task.is_left_out:
            return False
        self._members[task.id] = task
        self.counts[task.status] += 1
        if is_printing(task):
            self._printing.add(task.id)
        if task.ended_at and not task.leftovers:
            self._ended[task.id] = task
        return True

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
