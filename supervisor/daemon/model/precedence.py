"""Decides whether a queued task must still wait for those that it comes after or replaces."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol

from sup.protocol.why import Cause
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.dependents import Dependents, holds_up
from sup.supervisor.daemon.model.row import Row, task_numbers
from sup.supervisor.daemon.model.state import Ended, Queued
from sup.supervisor.daemon.model.waits import failure_of, naming, waiting_for


class Rows(Protocol):
    """Is what the scheduler needs of the table."""

    @property
    def active(self) -> Mapping[int, Row]: ...

    def get(self, number: int | None) -> Row | None: ...

    def ancestors(self, row: Row) -> Iterable[Row]: ...

    def latest(self, number: int) -> int: ...

    def stand_in(self, row: Row, number: int) -> int: ...

    def apply(self, row: Row, fact: facts.Fact) -> None: ...


class Precedence:
    """Tells each task that it looks at why it waits, or fails it if what it comes after will never let it start."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.dependents = Dependents(rows.get, rows.active.__contains__)
        self._replacers: dict[int, set[Row]] = defaultdict(set)
        self._replaced_among = functools.lru_cache(maxsize=16)(self._find_replaced)

    def hear(self, row: Row, has_completed: bool) -> list[Row]:
        """Gives the tasks that must be looked at because this one has changed."""
        return [*self.dependents.hear(row, has_completed), *self._replacers.get(row.number, ())]

    def forget_replacements(self) -> None:
        self._replaced_among.cache_clear()

    def catch_up(self, row: Row) -> None:
        if self.dependents.has(row):
            self.note_completed(row)
            self.dependents.forget(row)
            self.dependents.watch(row)

    def note_completed(self, row: Row, numbers: Iterable[int] = ()) -> None:
        completed = self.dependents.completed_for(row).union(numbers)
        if completed and isinstance(row.state.phase, Queued | Ended):
            self._rows.apply(row, facts.DependenciesCompleted(completed))

    def with_dependencies(self, rows: Iterable[Row]) -> list[Row]:
        """Gives the rows, and the live ones that they come after, directly or not."""
        found = list(rows)
        known, followed = set(found), set[tuple[int, ...]]()
        for row in found:
            # All tasks of a batch come after the same others.
            if row.awaits not in followed:
                followed.add(row.awaits)
                fresh = {
                    other for other in map(self._rows.get, row.awaits) if other and other.is_live
                } - known
                known |= fresh
                found += fresh
        return found

    def is_replacing(self, row: Row, queued: Queued) -> bool:
        """Says whether a task that this one replaces still has processes, which may hold its port or its files."""
        in_the_way = [number for number in queued.replaces if number in self._rows.active]
        for number in queued.replaces:
            if number in in_the_way:
                self._replacers[number].add(row)
            else:
                self._replacers.pop(number, None)
        if in_the_way:
            self._rows.apply(row, facts.KeptWaiting(naming(in_the_way, Cause.REPLACING)))
        return bool(in_the_way)

    def allow(self, row: Row) -> bool:
        if not (row.awaits or row.spec.after):
            self.dependents.forget(row)
            return True
        if self.dependents.is_far_off(row):
            self._rows.apply(row, facts.KeptWaiting(waiting_for(row, row.awaits)))
            return False
        self.note_completed(row)
        if not self._sort_out(row):
            return False
        # A task may have ended and been resumed or restarted since the last review.
        self.dependents.watch(row)
        others = [
            other for other in map(self._rows.get, row.awaits) if other and holds_up(other, row.spec.host)
        ]
        if not others:
            return not self._takes_up_replacements(row) or self.allow(row)
        numbers = [other.number for other in others]
        why = naming(numbers, Cause.SETUP) if others[0].is_setup else waiting_for(row, numbers)
        self._rows.apply(row, facts.KeptWaiting(why))
        return False

    def _sort_out(self, row: Row) -> bool:
        """Leaves the task waiting for live ones alone, or else fails it, and says which."""
        for number in row.awaits:
            other = self._rows.get(number)
            is_settled = other and (other.lets_others_start or self.dependents.has_failed_for(row, other))
            if not is_settled and (by := self._rows.stand_in(row, number)) != number:
                self._rows.apply(row, facts.DependencyReplaced(number, by))
                number, other = by, self._rows.get(by)
            if other and other.lets_others_start:
                self._rows.apply(row, facts.DependenciesCompleted(frozenset({number})))
            elif failure := failure_of(number, other):
                self._rows.apply(row, failure)
                return False
        return True

    def _takes_up_replacements(self, row: Row) -> bool:
        """Has a task that has yet to start wait anew, if one that had completed for it has been replaced since."""
        before = row.awaits
        if isinstance(queued := row.state.phase, Queued) and queued.restart_at is None:
            for number in self._replaced_among(tuple(row.spec.after)):
                by = self._rows.stand_in(row, number)
                if (
                    by not in (number, *before)
                    and (other := self._rows.get(by))
                    and not other.lets_others_start
                ):
                    self._rows.apply(row, facts.DependencyReplaced(number, by))
        if row.awaits != before:
            self.dependents.watch(row)
        return row.awaits != before

    def _find_replaced(self, ids: tuple[str, ...]) -> list[int]:
        return [number for number in task_numbers(ids) if self._rows.latest(number) != number]
