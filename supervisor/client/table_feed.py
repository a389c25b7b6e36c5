"""Keeps a viewer that stays open up to date with the task table."""

from collections.abc import Iterator

from sup.protocol import requests
from sup.protocol.errors import Code, SupError
from sup.protocol.replies import Changes, GroupStatus
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection, StartPolicy, SupervisorStopped


class TableFeed:
    """Reads events and records. Unlike the client's own methods, it never undoes a `sup daemon stop`."""

    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    def record(self, id: str) -> Task | None:
        """Gives the task's record, or None once it is removed."""
        try:
            return self._call(requests.Get(id), StartPolicy.AFTER_CRASH)
        except SupError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return None

    def groups(self) -> list[GroupStatus]:
        return self._call(requests.ListGroups(), StartPolicy.NEVER)

    def latest_seq(self) -> int:
        return self._call(requests.ReadEvents(since=None, wait=False), StartPolicy.AFTER_CRASH).seq

    def batches(self, since: int) -> Iterator[Changes | None]:
        """Yields events as they come, None when the supervisor is stopped, and a batch once it runs again."""
        is_stopped = False
        while True:
            try:
                request = requests.ReadChanges(since, wait=not is_stopped, positions={})
                batch = self._call(request, StartPolicy.FOLLOWING)
            except SupervisorStopped:
                if not is_stopped:
                    yield None
                is_stopped = True
            else:
                if batch.events or is_stopped:
                    yield batch
                since, is_stopped = batch.seq, False
