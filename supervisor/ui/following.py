"""Threads that wait for the supervisor's news, and hand it to the window."""

import contextlib
import threading
from collections.abc import Callable

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.task import Task
from sup.supervisor import Client
from sup.supervisor.client.log.scrollback import event_batches, latest_event, log_changes, record_of

ENDED_TASKS = 1000
_RETRY_PAUSE = 2.0

News = list[tuple[Json, Task | None]]  # events, each with its task's record, which is None once removed


class _Follower(threading.Thread):
    def __init__(self, home: str) -> None:
        super().__init__(daemon=True)
        self._client = Client(home)
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        self._client.close()


class LogFollower(_Follower):
    """Calls back when the log has grown, at most once a `pause`."""

    def __init__(self, home: str, task: Task, pause: float, on_growth: Callable[[], object]) -> None:
        super().__init__(home)
        self.task, self.pause, self._on_growth = task, pause, on_growth
        self.start()

    def run(self) -> None:
        # The table's follower reports a lasting fault, and a new record makes a new one of these.
        with self._client, contextlib.suppress(SupError):
            changes = log_changes(self._client.connection, self.task)
            while not self._stopping.wait(self.pause) and next(changes, True) is None:
                self._on_growth()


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
        self.wanted = wanted  # ids to report however long ago they ended
        self._on_table, self._on_news, self._on_error = on_table, on_news, on_error
        self.start()

    def run(self) -> None:
        with self._client:
            while not self._stopping.is_set():
                try:
                    self._follow()
                except SupError as error:
                    if not self._stopping.is_set():
                        self._on_error(error)
                    if error.code == Code.NOT_FOUND:
                        return  # the home was deleted, and trying again would make it anew
                    self._stopping.wait(_RETRY_PAUSE)

    def _follow(self) -> None:
        connection = self._client.connection
        since = latest_event(connection)  # before the listing, so that nothing falls between the two
        tasks = self._client.listing(None, ENDED_TASKS).tasks
        missing = set(self.wanted) - {task.id for task in tasks}
        self._on_table(tasks + [task for id in missing if (task := record_of(connection, id))])
        for events in event_batches(connection, since):
            if events and events[0]["type"] == "gap":
                return
            records = {id: record_of(connection, id) for id in {event["id"] for event in events or []}}
            self._on_news(None if events is None else [(event, records[event["id"]]) for event in events])
