"""Applies what a host's relay says to the local table and logs. A host can reach no rows but its own."""

import contextlib
import dataclasses
import errno
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar, cast

from sup.protocol import codec, events
from sup.protocol.codec import Json
from sup.protocol.errors import Fault, SupError
from sup.protocol.files import Directory
from sup.protocol.home import Home
from sup.protocol.hosts import FIRST_OWN_NUMBER
from sup.protocol.job_checks import check_name
from sup.protocol.jobspec import DEFAULT_OUTPUT_CAP
from sup.protocol.log.format import END_FILE, is_segment_name, list_segments, pack_end, read_end, segment_name
from sup.protocol.messages import far
from sup.protocol.messages.reports import Ending
from sup.protocol.synced import mark_of_snapshot
from sup.protocol.task import (
    LONGEST_LAST_WORDS,
    Activity,
    CheckOutcome,
    Reason,
    Role,
    Status,
    Task,
    exit_status,
    task_number,
    timestamp,
)
from sup.protocol.taskfiles import INDEXED_ATTEMPTS, History
from sup.protocol.text import shortened
from sup.protocol.why import Why, detail_of
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.facts import FarEvent
from sup.supervisor.daemon.model.row import Origin, Row
from sup.supervisor.daemon.model.state import Far
from sup.supervisor.daemon.model.transitions import first_state
from sup.supervisor.daemon.runners.local.directories import free_numbers, take_directory
from sup.supervisor.daemon.store.queries import far_row
from sup.supervisor.daemon.store.rows import Environment, NewRows
from sup.supervisor.daemon.store.side_tables import StoredHost
from sup.supervisor.daemon.store.table import Table, new_token

_Value = TypeVar("_Value")
_MOST_ACTIVE_ROWS = 200_000
# These concern only the far table. This one has events of its own for them.
_NOT_MIRRORED = ("created", "seen", "removed", "group", "group_removed", "gap")
_OF_THE_MOMENT = ("status", "activity", "reason", "detail", "why", "exit_code", "signal", "attempt")
_LONGEST_TEXT = 5000
_MOST_NAMED = 100
_MOST_ATTEMPTS = 10**9
_TIME = re.compile(r"[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z")
_BLOCK = 4096
# One event of an agent may be as large as its largest message, and still goes into one segment.
_LARGEST_SEGMENT = 512 * 1024 * 1024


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

    def take(self, message: far.Found | far.LogData | far.LogState | far.TaskUpdate, data: bytes) -> None:
        """Applies a message, unless its task has been removed here since."""
        if isinstance(message, far.Found):
            if not self.row(message.number):
                self._add(message)
            return
        number = task_number(message.news.task.id) if isinstance(message, far.TaskUpdate) else message.number
        if not (row := self.row(number)):
            return
        match message:
            case far.LogData():
                LogCopy(self._home, row).write(message, data)
            case far.LogState():
                LogCopy(self._home, row).take_state(message)
                self._table.changed_topics.add(row)
            case far.TaskUpdate():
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
            repeats=old.number if (old := self.row(found.spec.repeats)) else None,
            setup=None,
            worktree_path=None,
            snapshot=None,
        )
        # A task comes back if it was removed here while its host was, and its results can still be fetched.
        if (sent := found.spec.snapshot) and os.path.exists(mark_of_snapshot(self._home, stored.name, sent)):
            # A merge would run the check on this machine.
            spec = replace(spec, snapshot=sent, agent=spec.agent and replace(spec.agent, check=None))
        number = next(free_numbers(self._home, table.next_number()))
        environment = Environment(stored.environment)
        origin = Origin(
            token=new_token(number),
            created_at=timestamp(),
            environment=parent.origin.environment if parent else environment.digest,
            depth=parent.origin.depth + 1 if parent else 1,
            config=parent.origin.config if parent else stored.config,
            started_by=parent.id if parent else "the user",
        )
        state = first_state(spec, parent.number if parent else None, 0, table.boot)
        row = Row(number, spec, origin, replace(state, phase=phase))
        table.add(NewRows([] if parent else [environment], row))

    def _update(self, row: Row, update: far.TaskUpdate) -> None:
        assert row.far
        record = checked_record(update.news.task)
        if record.started_at and not (row.far.record and row.far.record.started_at):
            LogCopy(self._home, row).begin()
        after = row.spec.after or list(map(self._local_id, record.after))
        record = replace(record, name=self._name_for(row, record), after=after, **self._explained(record.why))
        successor = self.row(task_number(record.replaced_by or ""))
        record.replaced_by = successor.id if successor and successor is not row else None
        happened = [
            self._localized(event)
            for event in filter(None, map(read_event, update.events))
            # A batch that was made here is announced here, since the host may have had only a part of it.
            if event.seq > row.far.seq
            and not (row.spec.batch and isinstance(event.change, events.BatchEnded))
        ]
        self._table.apply(row, facts.Mirrored(record, update.news.details, happened))

    def _name_for(self, row: Row, record: Task) -> str | None:
        """Keeps a far task from taking a name by which a live task of its group is known here."""
        if not record.name or (record.name == row.name and (row.is_live or not record.live)):
            return record.name
        try:
            holders = self._table.live_named(check_name(record.name), row.group)
        except SupError:
            return None
        return None if any(holder is not row for holder in holders) else record.name

    def _localized(self, event: facts.FarEvent) -> facts.FarEvent:
        change, notification, explained = (
            event.change,
            event.notification,
            self._explained(event.fields["why"]),
        )
        if isinstance(change, events.Asked):
            change = replace(change, by=self._local_id(change.by))
        if isinstance(change, events.TaskEnded) and notification and explained:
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


# Every front end relies on the shape of a record, so what a host says is checked.


def checked_record(task: Task) -> Task:
    """Gives the record without its pids, lest a script signal a stranger here. Raises ValueError if it is absurd."""
    Status(task.status)
    for word, kind in (
        (task.reason, Reason),
        (task.activity, Activity),
        (task.role, Role),
        (task.check_outcome, CheckOutcome),
    ):
        if word is not None:
            kind(word)
    for moment in (task.created_at, task.started_at, task.ended_at):
        # The table stores and sorts these as text.
        if moment is not None and not (
            _TIME.fullmatch(moment) and 1970 <= datetime.fromisoformat(moment).year < 9000
        ):
            raise ValueError("a time is malformed or out of range")
    try:
        is_sound = 0 <= exit_status(task) < 256
    except KeyError:
        is_sound = False
    is_sound &= task.live == (task.ended_at is None) and 1 <= task.attempt < _MOST_ATTEMPTS
    is_sound &= min(task.leftovers, task.dropped_bytes, task.log_end or 0) >= 0
    if not (is_sound and re.fullmatch(r"([qr][0-9]{1,18})?", task.request or "")):
        raise ValueError("a record contradicts itself")
    detail, description, job_id, node, merged_into, pushed_to = (
        text and shortened(text, _LONGEST_TEXT)
        for text in (task.detail, task.description, task.job_id, task.node, task.merged_into, task.pushed_to)
    )
    return replace(
        task,
        pid=None,
        worker_pid=None,
        detail=detail,
        merged_into=merged_into,
        pushed_to=pushed_to,
        description=description,
        job_id=job_id,
        node=node,
        last_words=task.last_words and task.last_words[:LONGEST_LAST_WORDS],
        why=_bounded(task.why),
    )


def _bounded(why: Why | None) -> Why | None:
    return why and Why(
        why.cause, why.tasks[:_MOST_NAMED], shortened(why.quote, _LONGEST_TEXT), why.numbers[:2]
    )


def read_event(event: Json) -> FarEvent | None:
    """Gives a far event its types, or None if it is not mirrored."""
    if event.get("type") in _NOT_MIRRORED:
        return None
    then = codec.decode(Task, {key: event[key] for key in _OF_THE_MOMENT if key in event})
    Status(then.status)
    notification = codec.decode(events.Notification, event) if "notification" in event else None
    return FarEvent(
        codec.decode(int, event.get("seq")),
        codec.decode(events.Change, event),
        {key: getattr(then, key) for key in _OF_THE_MOMENT} | {"why": _bounded(then.why)},
        notification and replace(notification, summary=shortened(notification.summary, _LONGEST_TEXT)),
    )


class NoRoom(Exception):
    """Says that the disk is full. The same message can be applied again later."""


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except (OSError, SupError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NoRoom from error


class LogCopy:
    """Writes what a host sends of a task's log into the task's local directory, where every reader finds it.

    It keeps to the task's cap by itself, since the host is not trusted to.
    A full disk raises NoRoom. What cannot be written for another cause is left out, and readers mark it as missing.
    """

    def __init__(self, home: Home, row: Row) -> None:
        self._home = home
        self._row = row
        self._directory = Directory(home.task_directory(row.number))

    @property
    def end(self) -> int:
        return read_end(self._directory.path) or 0

    def begin(self) -> None:
        """Makes the directory of a task that has started, since readers take one that is absent for lost output."""
        with _writing():
            take_directory(self._home, self._row)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with contextlib.suppress(OSError, SupError):
            for name in map(segment_name, list_segments(self._directory.path)):
                sizes[name] = os.path.getsize(os.path.join(self._directory.path, name))
        return sizes

    def write(self, piece: far.LogData, data: bytes) -> None:
        if not is_segment_name(piece.segment) or not 0 <= piece.offset <= self._largest_segment:
            raise ValueError("a part of a log has no place there")
        with _writing():
            if piece.offset == 0:
                take_directory(self._home, self._row)
                self._keep_to_cap()
            self._write_at(piece.segment, piece.offset, data, may_create=piece.offset == 0)

    def take_state(self, state: far.LogState) -> None:
        if (state.end or 0) < 0 or len(state.attempts) > INDEXED_ATTEMPTS + 1:
            raise ValueError("a log's state is impossible")
        with _writing():
            take_directory(self._home, self._row)
            # A host that has lost a whole log takes nothing from this copy.
            for name in self.sizes().keys() - state.segments if state.segments else ():
                self._directory.delete(name)
            for attempt, start in state.attempts:
                History(self._directory).note_start(attempt, start)
            if state.end is not None:
                self._write_at(END_FILE, 0, pack_end(state.end), may_create=True)

    @property
    def _largest_segment(self) -> int:
        cap = self._row.spec.output_cap
        return _LARGEST_SEGMENT if self._row.is_agent or not cap else min(cap, _LARGEST_SEGMENT)

    def _write_at(self, name: str, offset: int, data: bytes, may_create: bool) -> None:
        descriptor = self._directory.open_descriptor(name, os.O_WRONLY | (os.O_CREAT if may_create else 0))
        try:
            # A write that fills the disk is short, and only the next one fails.
            while data:
                count = os.pwrite(descriptor, data, offset)
                data, offset = data[count:], offset + count
        finally:
            os.close(descriptor)

    def _keep_to_cap(self) -> None:
        """Deletes the oldest segments but the first, as a worker does.

        It allows twice the cap, since the copy may still have segments that the host has deleted.
        """
        if cap := self._row.spec.output_cap:
            sizes = self.sizes()
            excess = sum(size + _BLOCK for size in sizes.values()) - 2 * cap - 32 * _BLOCK
            for name in list(sizes)[1:]:
                if excess > 0:
                    self._directory.delete(name)
                    excess -= sizes[name] + _BLOCK
