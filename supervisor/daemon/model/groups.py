"""Keeps each group's queue and slots."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import GpuWish
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.task import DEFAULT_GROUP
from sup.protocol.text import shortened, suggestion
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Slot


class Group:
    """Knows which of its tasks hold a slot, and which wait for nothing but one."""

    def __init__(self, name: str, parallel: int = 0, is_paused: bool = False) -> None:
        self.name = name
        self.parallel = parallel  # This is 0 for no limit.
        self.is_paused = is_paused
        self.running: dict[int, Slot] = {}
        self.startable: set[Row] = set()  # These wait for nothing but a slot.
        # Tasks with the same wish for GPUs have a heap of their own, so that they hold up no others.
        self._orders: dict[GpuWish | None, list[tuple[int, int, int, Row]]] = {}
        self._arrivals = itertools.count()
        self._users_of_slot: Counter[int] = Counter()

    @property
    def settings(self) -> GroupSettings:
        return GroupSettings(name=self.name, parallel=self.parallel or None, paused=self.is_paused)

    def add_startable(self, row: Row) -> None:
        self.startable.add(row)
        order = self._orders.setdefault(row.spec.gpu_wish, [])
        heapq.heappush(order, (-row.priority, row.number, next(self._arrivals), row))

    @property
    def gpu_wishes(self) -> list[GpuWish]:
        return [wish for wish in self._orders if wish]

    def first_startable(self, wish: GpuWish | None = None) -> Row | None:
        while order := self._orders.get(wish):
            rank, _, _, row = order[0]
            # A task that has left the queue, or has been given another priority, leaves a stale entry.
            if row in self.startable and rank == -row.priority:
                return row
            heapq.heappop(order)
        self._orders.pop(wish, None)
        return None

    @property
    def has_room(self) -> bool:
        if not self.parallel or len(self.running) < self.parallel:
            return True
        # A task that runs in its lender's slot takes no room of its own.
        return sum(slot.lender not in self.running for slot in self.running.values()) < self.parallel

    def free_slot(self) -> Slot:
        """Gives the lowest free slot, or the least shared one for a task that is started past the limit."""
        indexes = range(self.parallel or len(self.running) + 1)
        free = next((index for index in indexes if index not in self._users_of_slot), None)
        return Slot(min(indexes, key=self._users_of_slot.__getitem__) if free is None else free)

    def borrowers_of(self, lender: int) -> list[int]:
        if lender not in self.running or self._users_of_slot[self.running[lender].number] == 1:
            return []
        return [number for number, slot in self.running.items() if slot.lender == lender]

    def enter(self, row: Row, slot: Slot) -> None:
        self.leave(row)
        self.running[row.number] = slot
        self._users_of_slot[slot.number] += 1

    def leave(self, row: Row) -> None:
        self.startable.discard(row)
        if slot := self.running.pop(row.number, None):
            self._users_of_slot[slot.number] -= 1
            if not self._users_of_slot[slot.number]:
                del self._users_of_slot[slot.number]


class Groups:
    """Finds groups by name. The default group is always there."""

    def __init__(self, stored: Iterable[GroupSettings]) -> None:
        self.by_name = {DEFAULT_GROUP: Group(DEFAULT_GROUP)}
        for each in stored:
            self.by_name[each["name"]] = Group(each["name"], each["parallel"] or 0, each["paused"])

    def named(self, name: str | None, remedy: str) -> Group:
        group = self.by_name.get(DEFAULT_GROUP if name is None else name)
        if group is None:
            shown = shortened(name or "", 60)
            raise SupError(
                Code.NOT_FOUND,
                f"there is no group {shown!r}; {suggestion(shown, self.by_name)}{remedy}",
            )
        return group

    def of(self, row: Row) -> Group:
        # The group of a task that has ended may have been removed.
        return self.by_name.get(row.group) or self.by_name[DEFAULT_GROUP]
