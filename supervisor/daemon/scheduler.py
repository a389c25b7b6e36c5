"""Decides when a queued task starts. Each change costs the same however long the queue is."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable

from sup.protocol.lifecycle import Reason, Status
from sup.protocol.shapes import Json
from sup.protocol.task import task_id
from sup.protocol.text import shortened
from sup.supervisor.daemon import reports
from sup.supervisor.daemon.agents import is_awaited, is_one_shot
from sup.supervisor.daemon.crew import Crew
from sup.supervisor.daemon.groups import Group, Groups
from sup.supervisor.daemon.row import Row
from sup.supervisor.daemon.table import Table
from sup.worker.identity import REALM
from sup.worker.loop import Loop, Timer


class Scheduler:
    def __init__(self, loop: Loop, table: Table, crew: Crew, groups: Groups) -> None:
        self._loop = loop
        self._table = table
        self._crew = crew
        self.groups = groups
        self._dependents: dict[int, set[Row]] = defaultdict(set)
        self._timers: dict[Row, Timer] = {}
        self._to_review: deque[Row] = deque()
        # Queued tasks that running ones wait for, with those whose slot each may borrow.
        self._needed: dict[Row, set[Row]] = {}

    @property
    def running(self) -> int:
        return sum(len(group.running) for group in self.groups.by_name.values())

    def recover(self) -> None:
        for row in self._table.active.values():
            if row.task.status == Status.QUEUED:
                self._to_review.append(row)
            elif row.task.live:
                self.groups.of(row).enter(row)

    def submit(self, row: Row) -> None:
        row.queued_in = REALM
        self._table.changed(row)
        self._to_review.append(row)

    def hear(self, row: Row, event: Json) -> None:
        if event["type"] in ("ended", "restarting"):
            self._withdraw(row)
        if event["type"] == "ended":
            self._to_review += sorted(self._dependents.pop(row.number, ()), key=lambda row: row.number)

    def released(self, row: Row) -> None:
        """The last process of an attempt is gone, so the next may start."""
        if row.task.status == Status.QUEUED:
            self._to_review.append(row)

    def review_group(self, group: Group, release_held: bool) -> None:
        for row in list(self._table.active.values()):
            if row.task.status == Status.QUEUED and self.groups.of(row) is group:
                row.queued_in = REALM if release_held else row.queued_in
                self._to_review.append(row)

    def note_wait(self, waiters: list[Row], rows: Iterable[Row]) -> None:
        """A task that waits for a queued one may hold the very slot that the other waits for."""
        stack = list(rows) if waiters else []
        while stack:
            row = stack.pop()
            if row.task.status == Status.QUEUED and not self._needed.get(row, set()).issuperset(waiters):
                self._needed.setdefault(row, set()).update(waiters)
                stack += filter(None, map(self._table.get, row.awaits))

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
        for row, waiters in list(self._needed.items()):
            self._lend_slot(row, waiters)
        for row in reviewed:
            if row in (group := self.groups.of(row)).ready:
                self._say(row, self._waiting_in(group))

    def start(self, row: Row, lender: Row | None = None) -> None:
        self._withdraw(row)
        group = self.groups.of(row)
        row.awaits, row.queued_in = [], REALM
        row.slot, row.lender = (lender.slot, lender.number) if lender else (group.free_slot(), None)
        if row.restart_at is not None:
            reports.begin_attempt(row)
        group.enter(row)
        self._crew.launch(row)

    def _withdraw(self, row: Row) -> None:
        self.groups.of(row).leave(row)
        self._needed.pop(row, None)
        if timer := self._timers.pop(row, None):
            timer.discard()
        for number in row.awaits:
            self._dependents.get(number, set()).discard(row)

    def _review(self, row: Row) -> None:
        if row.task.status != Status.QUEUED or row.is_attended:
            return
        if is_awaited(row) and (parent := self._table.get(row.parent_number)) and is_one_shot(parent):
            self.note_wait([parent], [row])
        if row.stop:
            self._crew.stop(row, row.stop["by"], row.stop["grace"])
        elif not self._dependencies_allow(row):
            return
        elif row.queued_in != REALM:
            self._say(row, f"held since the machine restarted; `sup resume {row.task.id}` starts it")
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
                self._dependents[number].add(row)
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
            self._say(row, shortened("waiting for " + ", ".join(map(task_id, waiting[:20])), 200))
        return not waiting

    def _lend_slot(self, row: Row, waiters: set[Row]) -> None:
        group = self.groups.of(row)
        if row in group.ready and not group.is_paused and group.parallel:
            lending = {other.lender for other in group.running.values()}
            for waiter in waiters:
                if waiter.number in group.running and waiter.number not in lending:
                    self.start(row, waiter)
                    return

    @staticmethod
    def _waiting_in(group: Group) -> str:
        if group.is_paused:
            return f"waiting: group {group.name} is paused"
        return (
            f"waiting for a slot in {group.name}"
            if group.parallel
            else "waiting: max_running tasks are running"
        )

    def _say(self, row: Row, detail: str) -> None:
        if row.task.detail != detail:
            row.task.detail = detail
            self._table.changed(row, "queued")
