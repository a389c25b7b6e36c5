"""The table of tasks. Every change goes through here, so that it is stored and its waiters are woken."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from hashlib import blake2b
from typing import Any
from weakref import WeakValueDictionary

from sup.protocol import lifecycle
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Event
from sup.protocol.task import Task, task_number
from sup.protocol.text import shortened, visible
from sup.supervisor.daemon.model.row import Row, number_in_token
from sup.supervisor.daemon.store.database import Database
from sup.supervisor.daemon.store.events import History
from sup.worker.system.diagnostics import warn
from sup.worker.system.loop import Loop, Timer

# The topic of those who wait for events; a row is the topic of those who wait for it.
EVENTS = "events"
REQUESTS = "permission requests"
_EVENT_FIELDS = (
    "id",
    "name",
    "parent",
    "status",
    "activity",
    "reason",
    "detail",
    "exit_code",
    "signal",
    "attempt",
)
_SYNC_DELAY = 0.1
_RETRY_DELAY = 2.0
_UPSERT = """
INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE SET
    search = excluded.search, parent = excluded.parent, status = excluded.status, active = excluded.active,
    ended_at = excluded.ended_at, record = excluded.record, private = excluded.private
"""


class Table:
    def __init__(self, loop: Loop, database: Database) -> None:
        self._database = database
        self.history = History(self._database)
        self._loaded: WeakValueDictionary[int, Row] = WeakValueDictionary()
        self._unsaved: dict[int, Row] = {}
        self._must_sync = False
        self._late_sync = Timer(loop, self._database.sync)
        self._retry = Timer(loop, self.commit)
        self.changed_topics: set[Hashable] = set()
        self.listeners: list[Callable[[Row, Json], None]] = []
        self.active: dict[int, Row] = {row.number: row for row in self.select("active ORDER BY number")}
        self.size: int = self.read("SELECT count(*) FROM tasks")[0][0]

    def read(self, query: str, *parameters: object) -> list[Any]:
        self._save_rows()
        return self._database.read(query, *parameters)

    def select(self, condition: str, *parameters: object) -> list[Row]:
        rows = []
        for number, record, private in self.read(
            f"SELECT number, record, private FROM tasks WHERE {condition}", *parameters
        ):
            row = self._loaded.get(number)
            if row is None:
                row = self._loaded[number] = Row(number, Task(**json.loads(record)), **json.loads(private))
            rows.append(row)
        return rows

    def get(self, number: int | None) -> Row | None:
        if number is None:
            return None
        return self._loaded.get(number) or next(iter(self.select("number = ?", number)), None)

    def find(self, reference: str) -> Row | None:
        if (number := task_number(reference)) is not None:
            return self.get(number)
        if reference.lower() == "last":
            found = self.select("1 ORDER BY number DESC LIMIT 1")
        else:
            found = self.select(
                "name = ? ORDER BY ended_at IS NULL DESC, number DESC LIMIT 1", visible(reference)
            )
        return found[0] if found else None

    def holder_of(self, token: str) -> Row | None:
        row = self.get(number_in_token(token))
        return row if row and row.token == token else None

    def ancestors(self, row: Row) -> Iterator[Row]:
        current: Row | None = row
        while current and (current := self.get(current.parent_number)):
            yield current

    def children(self, row: Row) -> list[Row]:
        return self.select("parent = ? ORDER BY number", row.number)

    def families(self, rows: Iterable[Row]) -> list[Row]:
        """The rows and all below them, also below those that have ended."""
        found = list(dict.fromkeys(rows))
        known = set(found)
        for row in found:
            fresh = [child for child in self.children(row) if child not in known]
            known.update(fresh)
            found += fresh
        return found

    def environment_of(self, row: Row) -> dict[str, str]:
        stored = self.read("SELECT variables FROM environments WHERE digest = ?", row.environment)
        return dict(json.loads(stored[0][0]))

    def next_number(self) -> int:
        return int(self.read("SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence")[0][0])

    def add(self, row: Row, environment: dict[str, str], request_id: str) -> None:
        """Commits a new row, or raises and leaves no trace."""
        if self.commit():
            variables = json.dumps(environment, sort_keys=True)
            row.environment = blake2b(variables.encode(), digest_size=16).hexdigest()
            self._database.write(
                row.environment,
                "INSERT OR IGNORE INTO environments VALUES (?, ?)",
                row.environment,
                variables,
            )
            self.history.remember(request_id, row.number)
            self.changed(row, "created")
            if self.commit():
                # By the commit that ends this turn, and precedes the reply: one sync serves the launch too.
                self._must_sync = True
                self._loaded[row.number] = row
                self.size += 1
                return
            del self.active[row.number]
            self._database.discard()
            self.history.rewind()
        raise SupError(Code.STORAGE, f"cannot store the task: {self._database.failure}; free some space")

    def remove(self, row: Row) -> None:
        self.changed(row, "removed")
        del self._unsaved[row.number]
        del self._loaded[row.number]
        self.size -= 1
        self._database.write(row.number, "DELETE FROM tasks WHERE number = ?", row.number)
        self._database.write(
            ("unused", row.environment),
            "DELETE FROM environments WHERE digest = ? AND NOT EXISTS "
            "(SELECT 1 FROM tasks WHERE environment = digest)",
            row.environment,
        )

    def exists(self, row: Row) -> bool:
        return self._loaded.get(row.number) is row

    def advance(self, row: Row, event: Event, event_type: str | None = None, **facts: object) -> None:
        row.task.status = lifecycle.advance(row.task.status, event)
        self.changed(row, event_type, **facts)

    def changed(self, row: Row, event_type: str | None = None, **facts: object) -> None:
        self._unsaved[row.number] = row
        self.changed_topics.add(row)
        if row.is_active:
            self.active[row.number] = row
        else:
            self.active.pop(row.number, None)
        if event_type:
            summary = {field: getattr(row.task, field) for field in _EVENT_FIELDS}
            event = self.history.add_event(event_type, summary | facts)
            for listener in self.listeners:
                listener(row, event)

    def require_sync(self) -> None:
        """The next commit must outlast a power cut: a command is about to run on the strength of it."""
        self._must_sync = True

    def commit(self) -> bool:
        self._save_rows()
        if not self._database.has_changes and not self._must_sync:
            return True
        failed_before = self._database.failure
        if not self._database.commit():
            if not failed_before:
                warn(f"cannot store changes, and keeps them in memory: {self._database.failure}")
            self._retry.set_within(_RETRY_DELAY)
            if self._must_sync:
                self._database.sync()  # a new row was committed earlier, and its id is about to be sent
            return False
        if self._must_sync:
            self._must_sync = False
            self._database.sync()
        else:
            self._late_sync.set_within(_SYNC_DELAY)
        self.history.mark_committed()
        self.changed_topics.add(EVENTS)
        return True

    def _save_rows(self) -> None:
        while self._unsaved:
            row = self._unsaved.pop(next(iter(self._unsaved)))
            task = row.task
            private = {key: value for key, value in vars(row).items() if key not in ("number", "task")}
            words = [task.id, task.name, task.description, task.agent, *task.command]
            self._database.write(
                row.number,
                _UPSERT,
                row.number,
                task.name,
                task.type,
                row.group,
                visible(task.cwd),
                visible(shortened(" ".join(filter(None, words)), 16384)).casefold(),
                row.environment,
                row.parent_number,
                task.status,
                row.is_active,
                task.ended_at,
                json.dumps(vars(task)),
                json.dumps(private),
            )
