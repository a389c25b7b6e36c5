"""Applies what a host's relay says to the local table. A host can reach no rows but its own."""

import dataclasses
from dataclasses import replace
from typing import Any, TypeVar, cast

from sup.protocol import events
from sup.protocol.errors import Fault, SupError
from sup.protocol.home import Home
from sup.protocol.hosts import FIRST_OWN_NUMBER
from sup.protocol.job_checks import check_name
from sup.protocol.jobspec import DEFAULT_OUTPUT_CAP
from sup.protocol.lifecycle import Reason
from sup.protocol.messages import far
from sup.protocol.messages.reports import Ending
from sup.protocol.task import Task, task_number, timestamp
from sup.protocol.why import Why, detail_of
from sup.protocol.wire import new_id
from sup.supervisor.daemon.far.log_copy import LogCopy
from sup.supervisor.daemon.far.records import checked_record, read_event
from sup.supervisor.daemon.local.directories import free_numbers
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Origin, Row
from sup.supervisor.daemon.model.state import Far
from sup.supervisor.daemon.model.transitions import first_state
from sup.supervisor.daemon.store.hosts import StoredHost
from sup.supervisor.daemon.store.queries import far_row
from sup.supervisor.daemon.store.rows import Environment, NewRows
from sup.supervisor.daemon.store.table import Table

_Value = TypeVar("_Value")
_MOST_ACTIVE_ROWS = 200_000


class Mirror:
    """Keeps one host's rows and logs up to date, and turns that host's ids into local ones."""

    def __init__(self, home: Home, table: Table, stored: StoredHost) -> None:
        self._home = home
        self._table = table
        self._stored = stored

    def row(self, number: int | None) -> Row | None:
        """Finds the row of a task by its number on the host."""
        key = Far.key_for(self._stored.home_id or "", number or 0)
        same = self._table.get(number) if number and 0 < number < FIRST_OWN_NUMBER else None
        if same and same.far and same.far.key == key and same.spec.host == self._stored.name:
            return same
        return far_row(self._table, self._stored.name, key)

    def holds(self, row: Row) -> bool:
        """Says whether the task is in the host's present home, and not in one that has been lost."""
        return row.far is not None and row.far.home_id == self._stored.home_id

    def active_rows(self) -> list[Row]:
        return [row for row in self._table.active.values() if row.far and row.spec.host == self._stored.name]

    def lose(self, row: Row, cause: str) -> None:
        self._table.apply(row, facts.GivenUp(Ending(Reason.LOST, cause)))

    def take(self, message: far.Found | far.LogData | far.LogState | far.Update, data: bytes) -> None:
        """Applies a message, unless its task has been removed here since."""
        if isinstance(message, far.Found):
            if not self.row(message.number):
                self._add(message)
            return
        number = task_number(message.news.task.id) if isinstance(message, far.Update) else message.number
        if not (row := self.row(number)):
            return
        match message:
            case far.LogData():
                LogCopy(self._home, row).write(message, data)
            case far.LogState():
                LogCopy(self._home, row).take_state(message)
                self._table.changed_topics.add(row)
            case far.Update():
                self._update(row, message)

    def sizes(self, number: int) -> dict[str, int]:
        return LogCopy(self._home, row).sizes() if (row := self.row(number)) else {}

    def _add(self, found: far.Found) -> None:
        """Makes a row for a task that began on the host, such as a child task."""
        table, stored = self._table, self._stored
        phase = Far(home_id=stored.home_id or "", number=found.number)
        known = table.holder_of(found.token)
        if known and known.spec.host == stored.name and not known.far:
            # This table is an older copy, which has the task as not yet handed over.
            table.apply(known, facts.HandedOver(phase.home_id, found.number))
            return
        if len(table.active) > _MOST_ACTIVE_ROWS or found.number <= 0:
            raise ValueError("it has too many tasks")
        if not (found.spec.group or "").isprintable():
            raise ValueError("a group's name is no text")
        parent, cap = self.row(found.parent), found.spec.output_cap
        most = max(parent.spec.output_cap if parent else 0, DEFAULT_OUTPUT_CAP)
        spec = replace(
            found.spec,
            host=stored.name,
            max_output=cap if 0 < cap <= most else most,
            # Nothing here may take the host's ids, names or paths for its own.
            name=None,
            after=[],
            batch=None,
            setup=None,
            worktree_path=None,
        )
        number = next(free_numbers(self._home, table.next_number()))
        environment = Environment(stored.environment)
        origin = Origin(
            token=f"{number}-{new_id()}",
            created_at=timestamp(),
            environment=parent.origin.environment if parent else environment.digest,
            depth=parent.origin.depth + 1 if parent else 1,
            config=parent.origin.config if parent else stored.config,
            started_by=parent.id if parent else "the user",
        )
        state = first_state(spec, parent.number if parent else None, 0, table.boot)
        row = Row(number, spec, origin, replace(state, phase=phase))
        table.add(NewRows(None if parent else environment, row))

    def _update(self, row: Row, update: far.Update) -> None:
        assert row.far
        record = checked_record(update.news.task)
        if record.started_at and not (row.far.record and row.far.record.started_at):
            LogCopy(self._home, row).begin()
        after = row.spec.after or list(map(self._local_id, record.after))
        record = replace(record, name=self._name_for(row, record), after=after, **self._explained(record.why))
        happened = [
            self._localized(event)
            for event in filter(None, map(read_event, update.events))
            # A batch that was made here is announced here, since the host may have had only a part of it.
            if event.seq > row.far.seq
            and not (row.spec.batch and isinstance(event.change, events.BatchEnded))
        ]
        self._table.apply(row, facts.Mirrored(record, update.news.details, happened))

    def _name_for(self, row: Row, record: Task) -> str | None:
        """Keeps a far task from taking a name by which a live task is known here."""
        if not record.name or (record.name == row.name and (row.is_live or not record.live)):
            return record.name
        try:
            holder = self._table.find(check_name(record.name))
        except SupError:
            return None
        return None if holder and holder.is_live and holder is not row else record.name

    def _localized(self, event: facts.FarEvent) -> facts.FarEvent:
        change, notification, explained = (
            event.change,
            event.notification,
            self._explained(event.fields["why"]),
        )
        if isinstance(change, events.Asked):
            change = replace(change, by=self._local_id(change.by))
        if isinstance(change, events.Ended) and notification and explained:
            notification = replace(notification, summary=explained["detail"])
        return event._replace(change=change, fields=event.fields | explained, notification=notification)

    def _explained(self, why: Why | None) -> dict[str, Any]:
        """Gives a record's `why` and `detail` with local ids, or nothing where the host's words stand."""
        if why is None:
            return {}
        why = replace(why, tasks=tuple(map(self._local_id, why.tasks)))
        return {"why": why, "detail": detail_of(why, self._stored.name)}

    def _local_id(self, id: str) -> str:
        """Renames a task that began on the host. The others have the same id here."""
        number = task_number(id) or 0
        return row.id if number >= FIRST_OWN_NUMBER and (row := self.row(number)) else id

    def local_reply(self, value: _Value) -> _Value:
        """Puts the local record in the place of each far one in a reply."""
        local: object = value
        if isinstance(value, Task):
            if not (row := self.row(task_number(value.id))):
                raise ValueError("a reply names an unknown task")
            local = row.task
        elif isinstance(value, Fault):
            row = self.row(task_number(value.task.id)) if value.task else None
            local = (
                replace(value, task=row.task)
                if row
                else Fault(value.code, value.message, None, value.may_take_effect)
            )
        elif isinstance(value, list):
            local = list(map(self.local_reply, value))
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = {
                each.name: self.local_reply(getattr(value, each.name)) for each in dataclasses.fields(value)
            }
            local = replace(value, **parts)
        return cast(_Value, local)
