"""Knows which queued tasks wait for which others, so that a task's end concerns as few of them as it can."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from sup.supervisor.daemon.model.row import Row

# While a task waits for more than so many others, the end of one of them does not change its row.
FEW = 5

_Key = tuple[str | None, tuple[int, ...]]


@dataclass(eq=False)
class _Wait:
    """Is shared by the tasks of one host that wait for the same others, as those of a batch do."""

    key: _Key
    pending: set[int] = field(default_factory=set)
    completed: set[int] = field(default_factory=set)  # The rows do not say this yet.
    # Nor this, which a later replacement must not undo for some.
    failed: set[int] = field(default_factory=set)
    rows: dict[Row, None] = field(default_factory=dict)


def holds_up(other: Row, host: str | None) -> bool:
    """Says whether a task for this host must wait for a live one. A host keeps the order of its own tasks."""
    return not (other.is_ready or (other.far is not None and other.spec.host == host))


class Dependents:
    def __init__(self, get: Callable[[int], Row | None], is_active: Callable[[int], bool]) -> None:
        self._get, self._is_active = get, is_active
        self._open: dict[_Key, _Wait] = {}  # More tasks may join these.
        self._waits_for: dict[int, dict[_Wait, None]] = defaultdict(dict)
        self._wait_of: dict[Row, _Wait] = {}

    def watch(self, row: Row) -> None:
        key = row.spec.host, row.awaits
        wait = self._open.get(key)
        if wait and row in wait.rows:
            return
        self.forget(row)
        if not row.awaits:
            return
        # What has completed for the earlier rows may be running again, and this one must wait for that.
        if not wait or any(map(self._is_active, wait.completed)):
            wait = self._open[key] = self._survey(key)
        wait.rows[row] = None
        self._wait_of[row] = wait

    def _survey(self, key: _Key) -> _Wait:
        wait, (host, numbers), is_plain = _Wait(key), key, True
        for number in numbers:
            self._waits_for[number][wait] = None
            if (other := self._get(number)) and other.lets_others_start:
                wait.completed.add(number)
            elif not other or not other.is_live or other.state.replaced_by:
                is_plain = False
            elif holds_up(other, host):
                wait.pending.add(number)
        if not is_plain:
            wait.pending.clear()
        return wait

    def forget(self, row: Row) -> None:
        if not (wait := self._wait_of.pop(row, None)):
            return
        del wait.rows[row]
        if not wait.rows:
            self._close(wait)
            for number in set(wait.key[1]):
                del self._waits_for[number][wait]
                if not self._waits_for[number]:
                    del self._waits_for[number]

    def _close(self, wait: _Wait) -> None:
        if self._open.get(wait.key) is wait:
            del self._open[wait.key]

    def has(self, row: Row) -> bool:
        return row in self._wait_of

    def unaware_of(self, number: int) -> list[Row]:
        """Gives the tasks whose rows do not say yet that this one has completed. They must, before it is removed."""
        return [
            row for wait in self._waits_for.get(number, ()) if number in wait.completed for row in wait.rows
        ]

    def is_far_off(self, row: Row) -> bool:
        """Says whether the task waits for more than a few others, with none of which anything is amiss."""
        return (wait := self._wait_of.get(row)) is not None and len(wait.pending) > FEW

    def completed_for(self, row: Row) -> frozenset[int]:
        return frozenset(wait.completed if (wait := self._wait_of.get(row)) else ())

    def has_failed_for(self, row: Row, other: Row) -> bool:
        wait = self._wait_of.get(row)
        return wait is not None and other.number in wait.failed and not other.is_live

    def of(self, number: int) -> list[Row]:
        return [row for wait in self._waits_for.get(number, ()) for row in wait.rows]

    def hear(self, other: Row, has_completed: bool) -> list[Row]:
        """Takes note of a change to a task, and gives the tasks that must be looked at because of it."""
        concerned: list[Row] = []
        for wait in self._waits_for.get(other.number, ()):
            if has_completed:
                wait.completed.add(other.number)
            if has_completed or (other.is_live and not holds_up(other, wait.key[0])):
                wait.pending.discard(other.number)
            else:
                self._close(wait)
                if other.number not in wait.completed:
                    wait.pending.clear()
                    if not (other.is_live or other.state.replaced_by):
                        wait.failed.add(other.number)
            if len(wait.pending) <= FEW:
                concerned += wait.rows
        return concerned
