"""Decides when a queued task starts. Each change costs the same however long the queue is."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable

from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Reason, Status
from sup.protocol.task import task_id
from sup.protocol.text import shortened
from sup.supervisor.daemon import reports
from sup.supervisor.daemon.agents import is_awaited, is_one_shot
from sup.supervisor.daemon.local.host import Crew
from sup.supervisor.daemon.model.groups import Group, Groups
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.identity import BOOT
from sup.worker.system.loop import Loop, Timer


class Scheduler:
    def __init__(self, loop: Loop, table: Table, crew: Crew, groups: Groups) -> None:
        self._loop = loop
        self._table = table
        self._crew = crew
        self.groups = groups
        self._dependents: dict[int, set[Row]] = defaultdict(set)
        self._timers: dict[Row, Timer] = {}
        self._to_review: deque[Row] = deque()
        # For a running task, the live ones of its group that it waits for, and that may borrow its slot.
        self._needs: dict[Row, dict[Row, None]] = {}

    @property
    def running(self) -> int:
        return sum(len(group.running) for group in self.groups.by_name.values())

    def recover(self) -> None:
        for row in self._table.active.values():
            if row.task.status == Status.QUEUED:
                self._review_soon(row)
            elif row.task.live:
                self.groups.of(row).enter(row)

    def submit(self, row: Row) -> None:
        row.queued_in = BOOT
        self._table.changed(row)
        self._review_soon(row)

    def _review_soon(self, row: Row) -> None:
        self._watch_dependencies(row)
        self._to_review.append(row)

    def _watch_dependencies(self, row: Row) -> None:
        for other in map(self._table.get, row.awaits):
            if other and other.task.live:
                self._dependents[other.number].add(row)

    def hear(self, row: Row, event: Json) -> None:
        if event["type"] in ("ended", "restarting"):
            self._withdraw(row)
        if event["type"] == "ended":
            for needed in self._needs.values():
                needed.pop(row, None)
            for dependent in sorted(self._dependents.pop(row.number, ()), key=lambda row: row.number):
                # Noted now: by the review, the task may have been removed.
                if row.task.status == Status.COMPLETED:
                    dependent.awaits.remove(row.number)
                    self._table.changed(dependent)
                self._to_review.append(dependent)

    def released(self, row: Row) -> None:
        """The last process of an attempt is gone, so the next may start."""
        if row.task.status == Status.QUEUED:
            self._to_review.append(row)

    def review_group(self, group: Group, release_held: bool) -> None:
        for row in list(self._table.active.values()):
            if row.task.status == Status.QUEUED and self.groups.of(row) is group:
                row.queued_in = BOOT if release_held else row.queued_in
                self._to_review.append(row)

    def with_dependencies(self, rows: Iterable[Row]) -> list[Row]:
        """The rows, and the live ones that they come after, directly or not."""
        found = list(rows)
        known = set(found)
        for row in found:
            fresh = {other for other in map(self._table.get, row.awaits) if other and other.task.live} - known
            known |= fresh
            found += fresh
        return found

    def note_wait(self, waiters: list[Row], rows: Iterable[Row]) -> None:
        """A waiter may hold the very slot that the other needs, now or for a later attempt."""
        found = self.with_dependencies(row for row in rows if row.task.live) if waiters else []
        found.sort(key=lambda row: (-row.task.priority, row.number))
        for waiter in waiters:
            if waiter.number in (group := self.groups.of(waiter)).running:
                needed = dict.fromkeys(row for row in found if self.groups.of(row) is group)
                self._needs.setdefault(waiter, {}).update(needed)

    def run(self) -> None:
        reviewed = []
        while self._to_review:
            self._review(row := self._to_review.popleft())
            reviewed.append(row)
        for group in self.groups.by_name.values():
            while (first := group.first_ready()) and not group.is_paused and group.has_room:
                if self.running >= first.max_running:
                    break
                self.start(first)
        for waiter, needed in list(self._needs.items()):
            self._lend_slot(waiter, needed)
        for row in reviewed:
            if row in (group := self.groups.of(row)).ready:
                self._say(row, self._waiting_in(group))

    def start(self, row: Row, lender: Row | None = None) -> None:
        self._withdraw(row)
        group = self.groups.of(row)
        row.awaits, row.queued_in = [], BOOT
        row.slot, row.lender = (lender.slot, lender.number) if lender else (group.free_slot(), None)
        if row.restart_at is not None:
            reports.begin_attempt(row)
        group.enter(row)
        self._crew.launch(row)

    def _withdraw(self, row: Row) -> None:
        group = self.groups.of(row)
        for borrower in group.borrowers_of(row):
            borrower.lender = row.lender  # it takes the row's place, also if that comes back to another slot
            self._table.changed(borrower)
        group.leave(row)
        self._needs.pop(row, None)
        if timer := self._timers.pop(row, None):
            timer.discard()
        for number in row.awaits:
            self._dependents.get(number, set()).discard(row)

    def _review(self, row: Row) -> None:
        if row.task.status != Status.QUEUED or row.is_attended:
            return
        if is_awaited(row) and (parent := self._table.get(row.parent_number)) and is_one_shot(parent):
            self.note_wait([parent, *self._table.ancestors(parent)], [row])
        if row.stop:
            self._crew.stop(row, row.stop["by"], row.stop["grace"])
        elif not self._dependencies_allow(row):
            return
        elif row.queued_in != BOOT:
            remedy = f"`sup group {self.groups.of(row).name} --resume` releases it"
            self._say(row, f"held since the machine restarted; {remedy}")
        elif not self._is_backing_off(row) and row not in (group := self.groups.of(row)).ready:
            group.add_ready(row)

    def _is_backing_off(self, row: Row) -> bool:
        if row.restart_at is not None and row not in self._timers:
            wait = min(row.restart_at - time.time(), row.back_off)  # the clock may have been set back
            self._timers[row] = self._loop.later(wait, lambda: self._to_review.append(row))
        return row in self._timers and self._timers[row].deadline is not None

    def _dependencies_allow(self, row: Row) -> bool:
        waiting = []
        for number in row.awaits:
            other = self._table.get(number)
            if other and other.task.live:
                waiting.append(number)
            elif not other or other.task.status != Status.COMPLETED:
                fate = f"ended as {other.task.status}" if other else "was removed"
                reports.end_unstarted(
                    self._table, row, Reason.DEPENDENCY, f"not started: {task_id(number)} {fate}"
                )
                return False
        if waiting != row.awaits:
            row.awaits = waiting
            self._table.changed(row)
        if waiting:
            self._watch_dependencies(row)  # an agent may have ended and been resumed since the last review
            self._say(row, shortened("waiting for " + ", ".join(map(task_id, waiting[:20])), 200))
        return not waiting

    def _lend_slot(self, waiter: Row, needed: Iterable[Row]) -> None:
        group = self.groups.of(waiter)
        if not group.ready or group.is_paused or not group.parallel:
            return
        # An agent that only waits for its next prompt would never give the slot back.
        if any(other.task.activity != "idle" or is_one_shot(other) for other in group.borrowers_of(waiter)):
            return
        if borrower := next((row for row in needed if row in group.ready), None):
            self.start(borrower, waiter)

    @staticmethod
    def _waiting_in(group: Group) -> str:
        if group.is_paused:
            return f"waiting: group {group.name} is paused"
        if group.has_room:
            return "waiting: max_running tasks are running"
        return f"waiting for a slot in {group.name}"

    def _say(self, row: Row, detail: str) -> None:
        if row.task.detail != detail:
            row.task.detail = detail
            self._table.changed(row, "queued")
