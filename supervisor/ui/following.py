"""Waits in threads for the supervisor's news, and hands it to the window."""

import contextlib
import threading
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.events import Event
from sup.protocol.task import Task
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.following import Follower, latest_event
from sup.supervisor.client.log.task_log import TaskLog

ENDED_TASKS = 1000
_RETRY_PAUSE = 2.0
# A batch makes hundreds of events a second, which cost less when they come together.
_PAUSE_IN_A_GROUP = 0.05


class TaskEvent(NamedTuple):
    """Pairs an event about a task with the task's present record, which is None once it is removed."""

    id: str
    event: Event
    task: Task | None


News = list[TaskEvent]


class _Follower(threading.Thread):
    """Waits with a client of its own, which `stop` closes to end the wait."""

    def __init__(self, home: str) -> None:
        super().__init__(daemon=True)
        self._connection = Connection(home)
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        self._connection.close()


class LogFollower(_Follower):
    """Calls back when the log has grown, at most once a `pause`."""

    def __init__(self, home: str, task: Task, pause: float, on_growth: Callable[[], object]) -> None:
        super().__init__(home)
        self.task, self.pause, self._on_growth = task, pause, on_growth
        self.log_end = task.log_end  # No event tells of a change to this.
        self.start()

    def run(self) -> None:
        # The table's follower reports a lasting fault, and a new record makes a new one of these.
        with self._connection, contextlib.suppress(SupError):
            if self._stopping.wait(self.pause):
                return
            log = TaskLog(self._connection, self.task)
            for _ in log.changes(with_leftovers=True):
                self.log_end = log.task.log_end
                self._on_growth()
                if self._stopping.wait(self.pause):
                    return


class TableFollower(_Follower):
    """Reports the table, and then its news. News of None says that the supervisor was stopped."""

    def __init__(
        self,
        home: str,
        wanted: list[str],
        on_table: Callable[[list[Task]], object],
        on_news: Callable[[News | None], object],
        on_error: Callable[[SupError], object],
    ) -> None:
        super().__init__(home)
        self.wanted = wanted  # These ids are reported however long ago their tasks ended.
        self._on_table, self._on_news, self._on_error = on_table, on_news, on_error
        self.start()

    def run(self) -> None:
        with self._connection:
            while not self._stopping.is_set():
                try:
                    self._follow()
                except SupError as error:
                    if not self._stopping.is_set():
                        self._on_error(error)
                    if error.code == Code.NOT_FOUND:
                        return  # The home was deleted, and trying again would make it anew.
                    self._stopping.wait(_RETRY_PAUSE)

    def _follow(self) -> None:
        """Reports the table and then its news, until missed events or a host's new state call for the table again."""
        # This comes before the listing, so that nothing falls between the two.
        follower = Follower(self._connection, latest_event(self._connection), with_records=True)
        tasks = queries.listing(self._connection, None, ENDED_TASKS).tasks
        missing = set(self.wanted) - {task.id for task in tasks}
        self._on_table(tasks + [task for id in missing if (task := queries.find(self._connection, id))])
        while True:
            if (batch := follower.next()) is None:
                self._on_news(None)
            elif any(event["type"] in ("gap", "host") for event in batch.events):
                return
            else:
                # An event about a group has no id, and concerns no task's record.
                about_tasks = [(event["id"], event) for event in batch.events if event["id"] is not None]
                records = {task.id: task for task in batch.tasks}
                self._on_news([TaskEvent(id, event, records.get(id)) for id, event in about_tasks])
                if any(task.group for task in batch.tasks):
                    self._stopping.wait(_PAUSE_IN_A_GROUP)
