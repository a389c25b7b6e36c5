"""Groups of tasks: how many of each may run at once, and which slots those hold."""

import heapq
import itertools
from collections import Counter

from sup.protocol.errors import Code, SupError
from sup.protocol.text import shortened
from sup.supervisor.daemon.model.row import DEFAULT_GROUP, Row
from sup.supervisor.daemon.settings import nearest
from sup.supervisor.daemon.store.database import Database


class Group:
    def __init__(self, name: str, parallel: int = 0, is_paused: bool = False) -> None:
        self.name = name
        self.parallel = parallel  # 0 for no limit
        self.is_paused = is_paused
        self.running: dict[int, Row] = {}
        self.ready: set[Row] = set()  # those that wait for nothing but a slot
        self._order: list[tuple[int, int, int, Row]] = []
        self._arrivals = itertools.count()
        self._slots: Counter[int | None] = Counter()

    def add_ready(self, row: Row) -> None:
        self.ready.add(row)
        heapq.heappush(self._order, (-row.task.priority, row.number, next(self._arrivals), row))

    def first_ready(self) -> Row | None:
        while self._order and self._order[0][-1] not in self.ready:
            heapq.heappop(self._order)
        return self._order[0][-1] if self._order else None

    @property
    def has_room(self) -> bool:
        if not self.parallel or len(self.running) < self.parallel:
            return True
        # One that runs in the slot of a task that waits for it takes no room of its own.
        return sum(row.lender not in self.running for row in self.running.values()) < self.parallel

    def free_slot(self) -> int:
        """The lowest free one; for a task that is started past the limit, the least shared."""
        slots = range(self.parallel or len(self.running) + 1)
        free = next((slot for slot in slots if slot not in self._slots), None)
        return min(slots, key=self._slots.__getitem__) if free is None else free

    def borrowers_of(self, lender: Row) -> list[Row]:
        if lender.number not in self.running or self._slots[lender.slot] == 1:
            return []
        return [row for row in self.running.values() if row.lender == lender.number]

    def enter(self, row: Row) -> None:
        self.ready.discard(row)
        self.running[row.number] = row
        self._slots[row.slot] += 1

    def leave(self, row: Row) -> None:
        self.ready.discard(row)
        if self.running.pop(row.number, None):
            self._slots[row.slot] -= 1
            if not self._slots[row.slot]:
                del self._slots[row.slot]


class Groups:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.by_name = {DEFAULT_GROUP: Group(DEFAULT_GROUP)}
        for name, parallel, is_paused in database.read("SELECT * FROM groups"):
            self.by_name[name] = Group(name, parallel, bool(is_paused))

    def named(self, name: str | None) -> Group:
        group = self.by_name.get(DEFAULT_GROUP if name is None else name)
        if group is None:
            shown = shortened(name or "", 60)
            raise SupError(
                Code.NOT_FOUND,
                f"there is no group {shown!r} (the nearest is {nearest(shown, self.by_name)}); "
                "make it with `sup group NAME --parallel N`",
            )
        return group

    def of(self, row: Row) -> Group:
        # The group of a task that has ended may have been removed.
        return self.by_name.get(row.group) or self.by_name[DEFAULT_GROUP]

    def save(self, group: Group) -> None:
        self.by_name[group.name] = group
        statement = "INSERT OR REPLACE INTO groups VALUES (?, ?, ?)"
        self._database.write(("group", group.name), statement, group.name, group.parallel, group.is_paused)

    def remove(self, group: Group) -> None:
        del self.by_name[group.name]
        self._database.write(("group", group.name), "DELETE FROM groups WHERE name = ?", group.name)
