"""Lays new rows out ahead of their commit, so that storing thousands at once holds the loop up only briefly."""

from sup.protocol import events
from sup.protocol.events import Event
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store import rows
from sup.supervisor.daemon.store.database import Database
from sup.supervisor.daemon.store.events import Events


class PreparedRows:
    """Holds rows that nobody knows of yet, with their columns and their first events."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._specs: list[tuple[object, ...]] = []
        self._tasks: list[tuple[object, ...]] = []
        self._events: list[Event] = []

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self._specs.append(rows.spec_columns(row))
        self._tasks.append(rows.task_columns(row, 0))
        self._events.append(
            events.make_event(0, row.origin.created_at, events.Plain("created"), row.task, None)
        )

    def write(self, database: Database, stored_events: Events) -> None:
        database.write_many(rows.INSERT_SPEC, self._specs)
        database.write_many(rows.SAVE_TASK, self._tasks)
        stored_events.add_drafts(self._events)
        self._specs, self._tasks, self._events = [], [], []
