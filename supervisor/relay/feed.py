"""Sends the mirror each change to the far table, behind the output that came before that change."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sup.protocol.codec import Json
from sup.protocol.home import Home
from sup.protocol.hosts import FIRST_OWN_NUMBER
from sup.protocol.messages import far
from sup.protocol.messages.far import DescribeHome, NewsBatch, ReadNews, TaskNews
from sup.protocol.messages.groups import GroupSettings, ListGroups
from sup.protocol.task import Status, Task, task_number
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.following import Follower
from sup.supervisor.relay.outlet import LogSender, Outlet

_PAGE = 500
# The loop looks this often whether a thread has caught up with a flood, and so has left the log to it again.
_LOOK_AFTER_FLOOD = 0.05


@dataclass
class _FedTask:
    """Holds what is under way for one task."""

    log: LogSender
    news: TaskNews
    events: list[Json] = field(default_factory=list)
    first_unsent: int | None = None
    updates_taken: int = 0
    updates_sent: int = 0
    is_copying: bool = False  # A thread is sending a flood of its output.

    @property
    def is_held(self) -> bool:
        """Says whether the task's updates wait for the copy of a long log, which those of other tasks need not."""
        return self.updates_sent < self.updates_taken

    @property
    def is_busy(self) -> bool:
        return self.is_held or self.is_copying


def _number_of(id: str | None) -> int:
    return task_number(id or "") or 0


def _may_print(task: Task) -> bool:
    return task.status in (Status.RUNNING, Status.PAUSED) or task.leftovers > 0


class Feed:
    """Follows the far supervisor's events, and the log of each task that can print."""

    def __init__(self, connection: Connection, home: Home, outlet: Outlet) -> None:
        self._call = connection.call
        self._connection = connection
        self._home = home
        self._outlet = outlet
        self._lock = threading.Condition()
        self._followed: dict[int, _FedTask] = {}
        self._seq = self._cursor_sent = 0
        # The mirror has handed these over on this link, so they need no introduction.
        self.handed_over: set[int] = set()

    def run(self, hello: far.RelayHello) -> None:
        with self._lock:
            facts = self._call(DescribeHome())
            is_same = hello.home_id == facts.id
            self._seq = self._cursor_sent = min(hello.cursor, facts.seq) if is_same else 0
            known = set(facts.numbers)
            missing = [number for number in hello.active if number not in known] if is_same else []
            highest = max((number for number in known if number < FIRST_OWN_NUMBER), default=0)
            self._outlet.send(far.RelayWelcome(facts.id, self._seq, highest, missing))
            self._send_groups()
            self.catch_up()
            # A cursor past the end shows a table that was replaced by an older one, so any row may differ.
            self._refresh(facts.numbers if is_same and hello.cursor > facts.seq else facts.with_processes)
        follower = Follower(self._connection, self._seq, types=[], policy=StartPolicy.ALWAYS)
        while True:
            self._follow(follower)

    def _follow(self, follower: Follower) -> None:
        """Waits for events or output, and sends what has come."""
        with self._lock:
            follower.since = self._seq
            printing = {number: each for number, each in self._followed.items() if _may_print(each.news.task)}
            watched = [
                (each.news.task, None if each.is_busy else each.log.position) for each in printing.values()
            ]
        is_any_busy = any(position is None for _, position in watched)
        changes = follower.next(watched, time.monotonic() + _LOOK_AFTER_FLOOD if is_any_busy else None)
        assert changes
        with self._lock:
            if changes.seq != self._seq or changes.tasks:
                self._send_news([_number_of(task.id) for task in changes.tasks])
            for number in map(_number_of, changes.removed):
                self._followed.pop(number, None)
            for number, each in printing.items():
                if (
                    not each.is_busy
                    and each.log.has_more
                    and not each.log.send_if_little(each.news.task.attempt)
                ):
                    each.is_copying = True
                    self._outlet.start(self._copy_flood, number, each)

    def take_sizes(self, message: far.Sizes) -> None:
        if followed := self._followed.get(message.number):
            followed.log.sizes.put(message.sizes)

    def catch_up(self, about: Sequence[int] = ()) -> None:
        """Sends all that has happened so far, and waits for the tasks in `about` if their logs hold that up."""
        with self._lock:
            self._send_news(about)
            for followed in filter(None, map(self._followed.get, about)):
                wanted = followed.updates_taken
                while followed.updates_sent < wanted:
                    self._lock.wait()

    def _send_news(self, about: Sequence[int]) -> None:
        while (batch := self._send_next()).has_more:
            pass
        if batch.is_behind:
            self._refresh(list(about))
        self._send_cursor()

    def _send_next(self) -> NewsBatch:
        """Sends one batch of events."""
        batch = self._call(ReadNews(self._seq, []))
        if any(event["type"] == "gap" for event in batch.events):
            self._refresh(self._call(DescribeHome()).numbers)
            # The batch's records are now older than those that were sent, and could take a task's end back.
            batch = self._call(ReadNews(self._seq, []))
        by_task: dict[int, list[Json]] = defaultdict(list)
        for event in batch.events:
            by_task[_number_of(event["id"])].append(event)
        if by_task[0]:
            self._send_groups()
        self._introduce(batch.tasks)
        for news in batch.tasks:
            self._take(news, by_task[_number_of(news.task.id)])
        self._seq = batch.seq
        return batch

    def _refresh(self, numbers: list[int]) -> None:
        for start in range(0, len(numbers), _PAGE):
            page = self._call(ReadNews(None, numbers[start : start + _PAGE])).tasks
            self._introduce(page)
            for news in page:
                self._take(news, [])

    def _introduce(self, tasks: list[TaskNews]) -> None:
        """Comes before the updates of all these tasks, since one may name another, as a task does its setup."""
        for news in tasks:
            if news.spec and (number := _number_of(news.task.id)) not in self.handed_over:
                self._outlet.send(
                    far.Found(number, news.token, news.spec, task_number(news.task.parent or ""))
                )

    def _send_groups(self) -> None:
        groups = self._call(ListGroups())
        self._outlet.send(
            far.HostGroups(
                [
                    GroupSettings(name=each["name"], parallel=each["parallel"], paused=each["paused"])
                    for each in groups
                ]
            )
        )

    def _take(self, news: TaskNews, events: list[Json]) -> None:
        number = _number_of(news.task.id)
        news = replace(news, spec=None)
        if not (followed := self._followed.get(number)):
            is_new = any(event["type"] == "started" and event["attempt"] == 1 for event in events)
            log = LogSender(
                self._outlet, number, self._home.task_directory(number), is_new and number in self.handed_over
            )
            followed = self._followed[number] = _FedTask(log, news)
        followed.news = news
        followed.events += events
        was_held = followed.is_held
        followed.updates_taken += 1
        if not was_held and followed.log.send_if_little(news.task.attempt):
            self._outlet.send(far.TaskUpdate(news, followed.events))
            followed.events, followed.updates_sent = [], followed.updates_taken
        else:
            if followed.first_unsent is None:
                # A refresh has no events, but the next link must repeat it too if this one breaks first.
                followed.first_unsent = events[0]["seq"] if events else self._seq + 1
            if not was_held:
                self._outlet.start(self._send_behind_log, number, followed)
        self._forget_if_done(number, followed)

    def _send_behind_log(self, number: int, followed: _FedTask) -> None:
        while True:
            with self._lock:
                news, events, followed.events = followed.news, followed.events, []
                taken = followed.updates_taken
            followed.log.send(news.task.attempt)
            with self._lock:
                self._outlet.send(far.TaskUpdate(news, events))
                followed.updates_sent = taken
                if followed.events:
                    followed.first_unsent = followed.events[0]["seq"]
                elif not followed.is_held:
                    followed.first_unsent = None
                self._send_cursor()
                self._forget_if_done(number, followed)
                self._lock.notify_all()
                if not followed.is_held:
                    return

    def _copy_flood(self, number: int, followed: _FedTask) -> None:
        while followed.log.has_more:
            followed.log.send(followed.news.task.attempt)
        with self._lock:
            followed.is_copying = False
            self._forget_if_done(number, followed)

    def _forget_if_done(self, number: int, followed: _FedTask) -> None:
        if not (followed.is_busy or _may_print(followed.news.task)):
            self._followed.pop(number, None)

    def _send_cursor(self) -> None:
        unsent = [each.first_unsent - 1 for each in self._followed.values() if each.first_unsent is not None]
        if (cursor := min([self._seq, *unsent])) != self._cursor_sent:
            self._outlet.send(far.EventCursor(cursor))
            self._cursor_sent = cursor
