"""Keeps what is stored beside the tasks: events, groups, hosts, replays, results, removed steps and worktrees."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeVar

from sup.protocol import codec
from sup.protocol.events import Change, Event, Notification, Plain, make_event
from sup.protocol.hosts import Destination, Installation
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.messages.reports import Answer, OptionsSet, ToolDecided, TurnEnded
from sup.protocol.task import Task, task_number, timestamp
from sup.protocol.text import visible
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model.effects import Result
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.database import Database
from sup.supervisor.daemon.store.rows import draft_of
from sup.supervisor.daemon.store.schema import ERASE_TEXTS, TASK_OF_EVENT
from sup.worker.system.loop import warn

_KEPT_EVENTS = 1_000_000
_PRUNE_EVERY = 1000
_PAGE = 500
# SQLite syncs its log long before that holds this many events.
_MOST_UNSYNCED = 100_000
_KEPT_REPLAYS = 20_000
_PROGRESS = "from"
_KEPT_FOR_A_TASK = 10_000
_KINDS = {Answer: "answer", TurnEnded: "turn_ended", ToolDecided: "decided", OptionsSet: "options_set"}
_PRUNE = """
DELETE FROM results WHERE task = ?1 AND age <=
    (SELECT age FROM results WHERE task = ?1 ORDER BY age DESC LIMIT 1 OFFSET ?2)
"""
_PRUNE_STEPS = """
WITH RECURSIVE lists (ids) AS (
    SELECT DISTINCT coalesce(json_extract(spec, '$.former_after'), json_extract(spec, '$.after'))
    FROM specs WHERE json_valid(spec)
), needed (number) AS (
    SELECT CAST(replace(value, 'task_', '') AS INTEGER) FROM lists, json_each(ids)
    UNION SELECT json_extract(state, '$.replaced_by') FROM tasks WHERE instr(state, 'replaced_by') AND json_valid(state)
    UNION SELECT value FROM needed JOIN removed_steps USING (number),
        json_each(json_insert(earlier, '$[#]', replaced_by))
) DELETE FROM removed_steps WHERE number NOT IN (SELECT number FROM needed WHERE number NOT NULL)
"""

_Result = TypeVar("_Result", bound=Result)


class Events:
    """Stores events. Readers get committed ones only, so that no number they have seen is given out again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seq: int = database.read("SELECT coalesce(max(seq), 0) FROM events")[0][0]
        self.committed_seq = self._seq
        self.are_mirrored = False

    def mark_committed(self) -> None:
        self.committed_seq = self._seq

    def mark_discarded(self) -> None:
        self._seq = self.committed_seq

    def leave_gap(self) -> None:
        """Skips the numbers that a power cut may have taken back, after a reader had seen them."""
        self._seq += _MOST_UNSYNCED
        self.add(Plain("changed"))

    def add(
        self, change: Change, task: Task | None = None, notification: Notification | None = None
    ) -> Event:
        event = make_event(self._seq + 1, timestamp(), change, task, notification)
        # The mirror words an event's detail anew, with the ids that its tasks have there.
        self.add_drafts(
            [draft_of({**event, "why": task.why} if self.are_mirrored and task and task.why else event)]
        )
        return event

    def add_drafts(self, drafts: Sequence[str]) -> None:
        """Numbers and stores events that were laid out ahead."""
        first, self._seq = self._seq + 1, self._seq + len(drafts)
        rows = [(seq, f'{{"seq":{seq},{draft}') for seq, draft in enumerate(drafts, first)]
        self._database.write_many(("events", first), "INSERT INTO events VALUES (?, ?)", rows)
        if self._seq % _PRUNE_EVERY < len(drafts):
            self._database.write("old events", "DELETE FROM events WHERE seq <= ?", self._seq - _KEPT_EVENTS)

    def erase_texts(self, task: str) -> None:
        """Leaves of a removed task's events only what happened when, since its texts may hold secrets."""
        self._database.write(("texts", task), f"{ERASE_TEXTS} WHERE {TASK_OF_EVENT} = ?", task)

    def get(self, seq: int) -> Event | None:
        found = self._database.read("SELECT event FROM events WHERE seq = ? AND json_valid(event)", seq)
        return json.loads(found[0][0]) if found else None

    def after(self, seq: int) -> list[Event]:
        """Gives the next page. It begins with an event of the type `gap` if some are no longer stored."""
        query = "SELECT event FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        found = self._database.read(query, seq, self.committed_seq, _PAGE)
        events: list[Event] = [json.loads(event) for (event,) in found]
        if events and (first := events[0])["seq"] > seq + 1:
            events.insert(0, Event(seq=first["seq"] - 1, time=first["time"], type="gap", id=None))
        return events


class RemovedStep(NamedTuple):
    """Holds what replaced a task that has been removed, and what that task came after."""

    replaced_by: int | None = None
    earlier: tuple[int, ...] = ()


class RemovedSteps:
    """Keeps the place that a removed task had among the others, so that they keep their order."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, row: Row) -> None:
        if row.state.replaced_by or row.after:
            values = row.number, row.state.replaced_by, codec.encode(row.after)
            self._database.write(
                ("step", row.number), "INSERT OR REPLACE INTO removed_steps VALUES (?, ?, ?)", *values
            )

    def prune(self) -> None:
        """Forgets the steps that no task leads to any more."""
        if self._database.read("SELECT 1 FROM removed_steps LIMIT 1"):
            self._database.write("old steps", _PRUNE_STEPS)

    def get(self, number: int) -> RemovedStep:
        found = self._database.read("SELECT replaced_by, earlier FROM removed_steps WHERE number = ?", number)
        return RemovedStep(found[0][0], tuple(json.loads(found[0][1]))) if found else RemovedStep()


class StoredGroups:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[GroupSettings]:
        return [
            GroupSettings(name=name, parallel=parallel or None, paused=bool(paused))
            for name, parallel, paused in self._database.read("SELECT name, parallel, paused FROM groups")
        ]

    def save(self, group: GroupSettings) -> None:
        name, statement = group["name"], "INSERT OR REPLACE INTO groups VALUES (?, ?, ?)"
        self._database.write(("group", name), statement, name, group["parallel"] or 0, group["paused"])

    def remove(self, name: str) -> None:
        self._database.write(("group", name), "DELETE FROM groups WHERE name = ?", name)
        self._database.write(("batch group", name), "DELETE FROM batch_groups WHERE name = ?", name)

    def tie_to_tasks(self, name: str, first_task: int) -> None:
        """Notes that the group was made for a batch, and lasts only as long as it has tasks."""
        self._database.write(
            ("batch group", name), "INSERT INTO batch_groups VALUES (?, ?)", name, first_task
        )

    def tied_names(self) -> set[str]:
        return {name for (name,) in self._database.read("SELECT name FROM batch_groups")}

    def count_tied(self) -> int:
        return int(self._database.read("SELECT count(*) FROM batch_groups")[0][0])

    def is_spent(self, name: str) -> bool:
        query = (
            "SELECT 1 FROM batch_groups WHERE name = ?1 AND NOT EXISTS "
            "(SELECT 1 FROM tasks WHERE number >= first_task AND queue = ?1)"
        )
        return bool(self._database.read(query, name))


@dataclass(kw_only=True)
class StoredHost:
    """Holds how to reach a host, and how far its mirror has got. The keys are a stored format."""

    name: str
    destination: Destination
    installation: Installation
    environment: dict[str, str]  # `ssh` runs with this, and needs the PATH and the agent's socket in it.
    config: str | None
    home_id: str | None = None  # This is the id of the far home, which is another once that has been wiped.
    groups: list[GroupSettings] = field(default_factory=list)
    cursor: int = 0
    heard_at: str | None = None


class StoredHosts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[StoredHost]:
        hosts = []
        for name, text, cursor, heard_at in self._database.read("SELECT * FROM hosts ORDER BY name"):
            try:
                hosts.append(
                    codec.decode(StoredHost, json.loads(text) | {"cursor": cursor, "heard_at": heard_at})
                )
            except (ValueError, TypeError):
                warn(f"the entry of the host {name} is damaged; `sup host add` makes it anew")
        return hosts

    def save(self, host: StoredHost) -> None:
        values = (host.name, codec.encode(host), host.cursor, host.heard_at)
        self._database.write(("host", host.name), "INSERT OR REPLACE INTO hosts VALUES (?, ?, ?, ?)", *values)

    def save_progress(self, host: StoredHost) -> None:
        """Saves only what changes with each event. It is committed together with the rows that it covers."""
        statement = "UPDATE hosts SET cursor = ?, heard_at = ? WHERE name = ?"
        self._database.write(("progress", host.name), statement, host.cursor, host.heard_at, host.name)

    def remove(self, name: str) -> None:
        self._database.write(("host", name), "DELETE FROM hosts WHERE name = ?", name)

    def home_id(self) -> str:
        if found := self._database.read("SELECT id FROM identity"):
            return str(found[0][0])
        self._database.write("identity", "INSERT INTO identity VALUES (1, ?)", fresh := new_id())
        return fresh

    def far_home_name(self, host: str) -> str:
        """Names this home's directory on a host. The host's name is in it, since hosts may share a disk."""
        return f"{self.home_id()[:16]}-{host}"


class ReplayStep(StrEnum):
    """Names what a request must not do twice. The values are stored."""

    CHOSEN = "chosen"
    LEFT_ALONE = "left alone"
    SUBMITTED = "submitted"
    STARTED = "started"
    RESUMED = "resumed"
    RESTARTED = "restarted"
    INTERRUPTED = "interrupted"
    FORWARDED = "forwarded"
    STOPPING = "stopping"
    NOTIFYING = "notifying"
    GROUP_REMOVED = "group removed"
    # This stands under a task's id, and has the `end_order` of ends in place of numbers.
    GIVEN_ENDS = "given ends"


class Replays:
    """Keeps the latest steps, each with the numbers of the tasks that it chose or made."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = 0
        self._progress: dict[str, tuple[str, list[int]]] = {}

    def remember(self, request_id: str, step: ReplayStep, tasks: list[int | None]) -> None:
        self._write(request_id, step, tasks)

    def _write(self, request_id: str, step: str, tasks: Sequence[int | None]) -> None:
        statement = "INSERT INTO replays VALUES (NULL, ?1, ?2, ?3) ON CONFLICT (request, step) DO UPDATE SET tasks = ?3"
        self._database.write(("replay", request_id, step), statement, request_id, step, json.dumps(tasks))
        if self._count % _PRUNE_EVERY == 0:
            statement = "DELETE FROM replays WHERE age <= (SELECT max(age) FROM replays) - ?"
            self._database.write("old replays", statement, _KEPT_REPLAYS)
        self._count += 1

    def recall(self, request_id: str, step: ReplayStep) -> list[int | None] | None:
        """Gives the step's tasks, or None if the request has not taken the step."""
        found = self._database.read(
            "SELECT tasks FROM replays WHERE request = ? AND step = ?", request_id, step
        )
        return json.loads(found[0][0]) if found else None

    def all_of(self, step: ReplayStep) -> dict[str, list[int | None]]:
        found = self._database.read("SELECT request, tasks FROM replays WHERE step = ?", step)
        return {request_id: json.loads(tasks) for request_id, tasks in found}

    def forget(self, request_id: str, step: ReplayStep) -> None:
        statement = "DELETE FROM replays WHERE request = ? AND step = ?"
        self._database.write(("replay", request_id, step), statement, request_id, step)

    def note_progress(self, request_id: str, task: int) -> None:
        """Adds a task to those that a request has dealt with. The tasks of one commit share an entry."""
        if not self._progress:
            self._database.after_commit.append(self._progress.clear)
        step, tasks = self._progress.setdefault(request_id, (f"{_PROGRESS} {task}", []))
        tasks.append(task)
        self._write(request_id, step, tasks)

    def recall_progress(self, request_id: str) -> list[int]:
        query = "SELECT tasks FROM replays WHERE request = ? AND step LIKE ?"
        return [
            task
            for (tasks,) in self._database.read(query, request_id, f"{_PROGRESS} %")
            for task in json.loads(tasks)
        ]


class Results:
    """Stores results by the id of their order. A prompt has two: its answer, and later the end of its turn."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = 0

    def add(self, task: int, order_id: str, result: Result) -> None:
        kind, statement = _KINDS[type(result)], "INSERT OR REPLACE INTO results VALUES (NULL, ?, ?, ?, ?)"
        self._database.write(
            ("result", order_id, kind), statement, task, order_id, kind, codec.encode(result)
        )
        self._count += 1
        # A task that gets many orders is the one that this is most likely to hit.
        if self._count % _PRUNE_EVERY == 0:
            self._database.write(("old results", task), _PRUNE, task, _KEPT_FOR_A_TASK)

    def get(self, kind: type[_Result], order_id: str) -> _Result | None:
        found = self._database.read(
            "SELECT result FROM results WHERE id = ? AND kind = ?", order_id, _KINDS[kind]
        )
        return codec.decode(kind, json.loads(found[0][0])) if found else None

    def remove_all_of(self, task: int) -> None:
        self._database.write(("results", task), "DELETE FROM results WHERE task = ?", task)


class KeptWorktrees:
    """Stores each path as JSON, since a path need not be UTF-8, with the last task that was removed from it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, path: str, row: Row) -> None:
        values = (json.dumps(path), row.number, row.name, visible(row.spec.worktree or ""))
        self._database.write(
            ("worktree", path), "INSERT OR REPLACE INTO worktrees VALUES (?, ?, ?, ?)", *values
        )

    def forget(self, path: str) -> None:
        self._database.write(("worktree", path), "DELETE FROM worktrees WHERE path = ?", json.dumps(path))

    def all(self) -> list[str]:
        return [
            json.loads(path) for (path,) in self._database.read("SELECT path FROM worktrees ORDER BY task")
        ]

    def meant_by(self, reference: str) -> list[str]:
        """Finds worktrees by the id or the name that their last task had, or by their own name."""
        query = "SELECT path FROM worktrees WHERE task = ?1 OR (?1 IS NULL AND ?2 IN (task_name, name))"
        found = self._database.read(query, task_number(reference), visible(reference))
        return [json.loads(path) for (path,) in found]
