"""Follows the logs of a set of tasks with one request at a time, however many tasks there are."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.events import Event
from sup.protocol.messages.queries import ListTasks, Select
from sup.protocol.messages.waiting import Changes
from sup.protocol.task import DEFAULT_GROUP, LIVE, Status, Task
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.following import Follower, latest_event
from sup.supervisor.client.log.attempts import ALL, AttemptChoice
from sup.supervisor.client.log.output import Chunk, OutputReader, remark
from sup.supervisor.client.log.task_log import TaskLog, death_words

# The supervisor hears of so many of the queued tasks, since a caller that holds their slot must lend it.
_AWAITED_QUEUED = 50


class Newcomers(NamedTuple):
    """Says which tasks join the set: those of a group, once they have one of the statuses, if any are given."""

    group: str
    statuses: list[str] | None


class Printed(NamedTuple):
    """Holds what a task has printed since it was last looked at. Reading the chunks may raise its own error."""

    task: Task
    chunks: Iterator[Chunk]


@dataclass
class _Member:
    """Holds one followed task. Its log is opened once it has started, and no file stays open."""

    tail: int | None
    attempt: AttemptChoice
    is_end_news: bool = True
    log: TaskLog | None = None
    reader: OutputReader | None = None
    position: int = -1
    is_unreadable: bool = False


class SetFollower:
    """Yields the output of a set until none of its tasks, and none that could still join it, is live."""

    def __init__(
        self,
        connection: Connection,
        stream: str | None,
        tail: int | None,
        attempt: AttemptChoice,
        newcomers: Newcomers | None,
        is_timed: bool = False,
    ) -> None:
        """Notes where the events stand. So it is made before the set is chosen, and nothing falls between."""
        self._connection, self._is_timed = connection, is_timed
        self._stream, self._tail, self._attempt, self._newcomers = stream, tail, attempt, newcomers
        self._follower = Follower(
            connection, latest_event(connection, StartPolicy.AT_FIRST), with_records=True
        )
        self._members: dict[str, _Member] = {}
        self._candidates: set[str] = set()
        self._live: dict[str, Task] = {}  # These are members and candidates.
        self._running: dict[str, Task] = {}  # These are members only.

    def follow(self, tasks: list[Task]) -> Iterator[Printed]:
        self._find_candidates()
        for task in tasks:
            self._members[task.id] = (
                _Member(self._tail, self._attempt, task.live) if _has_started(task) else _Member(None, ALL)
            )
            yield from self._take(task)
        while True:
            # A record may be ahead of the events, and the later ones may tell of a newcomer.
            if not (
                self._live or (self._newcomers and latest_event(self._connection) != self._follower.since)
            ):
                return
            yield from self._round()

    def _find_candidates(self) -> None:
        if not self._newcomers:
            return
        call, group = self._connection.call, self._newcomers.group
        self._candidates.update(call(Select(group, None), StartPolicy.AFTER_CRASH))
        if self._newcomers.statuses:  # Without those, every candidate is a member already.
            live = call(ListTasks(group=group, ended_limit=0), StartPolicy.AFTER_CRASH).live
            self._live.update((task.id, task) for task in live if task.id in self._candidates)

    def _round(self) -> Iterator[Printed]:
        queued = (task for task in self._live.values() if task.status == Status.QUEUED)
        watched: list[tuple[Task, int | None]] = [
            (task, None) for task in itertools.islice(queued, _AWAITED_QUEUED)
        ]
        watched += [(task, self._members[id].position) for id, task in self._running.items()]
        if changes := self._follower.next(watched):
            yield from self._take_changes(changes)
        for task in list(self._running.values()):
            if self._has_grown(task):
                yield Printed(task, self._read(task))

    def _take_changes(self, changes: Changes) -> Iterator[Printed]:
        records = {task.id: task for task in changes.tasks}
        for event in changes.events:
            if event["type"] == "gap":
                raise SupError(Code.LIMIT, "the reader fell too far behind the tasks; follow them anew")
            if task := records.get(event["id"] or ""):
                self._admit(task, event)
        for id in [
            *changes.removed,
            *(event["id"] or "" for event in changes.events if event["type"] == "removed"),
        ]:
            if id in self._live:
                self._running.pop(id, None)
                yield Printed(replace(self._live.pop(id), status=Status.KILLED), iter(()))
        for task in changes.tasks:
            yield from self._take(task)

    def _admit(self, task: Task, event: Event) -> None:
        """Lets a task join by its status at the event, which a short task may have left again by now."""
        if not self._newcomers or task.id in self._members:
            return
        group, statuses = self._newcomers
        if event["type"] == "created" and (task.group or DEFAULT_GROUP) == group and not task.is_auxiliary:
            self._candidates.add(task.id)
        status = event.get("status", "")
        states = {status, event.get("activity")}
        if task.id in self._candidates and (not statuses or not states.isdisjoint(map(str.lower, statuses))):
            is_new = event["type"] == "created"
            self._members[task.id] = _Member(
                None if status in LIVE else self._tail, ALL if is_new else self._attempt
            )

    def _take(self, task: Task) -> Iterator[Printed]:
        member = self._members.get(task.id)
        is_read = member is not None and not member.is_unreadable and _has_started(task)
        for tasks, belongs in (
            (self._live, task.live and (member is not None or task.id in self._candidates)),
            (self._running, is_read and task.live and task.status != Status.QUEUED),
        ):
            if belongs:
                tasks[task.id] = task
            else:
                tasks.pop(task.id, None)
        if is_read:
            yield Printed(task, self._read(task))

    def _has_grown(self, task: Task) -> bool:
        member = self._members[task.id]
        return member.log is None or member.log.end_position() != member.position

    def _read(self, task: Task) -> Iterator[Chunk]:
        member = self._members[task.id]
        try:
            if member.log:
                member.log.update(task)
            else:
                member.log = TaskLog(self._connection, task, member.attempt)
            if not member.reader:
                member.reader = member.log.read(self._stream, None, member.tail, is_timed=self._is_timed)
                if words := member.log.choice_words():
                    yield remark(words)
            # The position is taken first, so that what is written during the read ends the next wait.
            member.position = member.log.end_position()
            yield from member.log.by_attempts(member.reader.more)
            member.log.check_readable()
            member.log.stored.held = None  # The logs of a large set must not add up in memory.
            is_news, member.is_end_news = member.is_end_news, task.live
            if is_news and (words := death_words(task)):
                yield remark(words)
        except SupError:
            # Its worker would answer each wait at once.
            member.is_unreadable = True
            self._running.pop(task.id, None)
            raise


def _has_started(task: Task) -> bool:
    return task.status != Status.QUEUED or task.attempt > 1 or task.awaits_restart
