"""Holds the hosts of this home. Without any, it costs nothing."""

from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home
from sup.protocol.lifecycle import Status
from sup.protocol.spelling import suggestion
from sup.protocol.text import shortened
from sup.supervisor.daemon.far.host import FarHost
from sup.supervisor.daemon.far.log_copy import LogCopy
from sup.supervisor.daemon.far.outbox import Outbox
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.runners import Runner
from sup.supervisor.daemon.store.hosts import StoredHost
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop


class FarHosts(Runner):
    """Finds a host by its name or by one of its rows, and gives each its share of the supervisor's turn."""

    def __init__(self, loop: Loop, home: Home, table: Table, scheduler: Scheduler) -> None:
        self._loop = loop
        self._home = home
        self._table = table
        self._scheduler = scheduler
        self.by_name: dict[str, FarHost] = {}
        self._outboxes: dict[str, Outbox] = {}
        for stored in table.hosts.all():
            self.add(stored)

    def add(self, stored: StoredHost) -> FarHost:
        host = self.by_name[stored.name] = FarHost(self._loop, self._home, self._table, stored)
        self._outboxes[stored.name] = Outbox(self._loop, self._table, self._scheduler, host)
        return host

    def remove(self, host: FarHost) -> None:
        host.close()
        del self.by_name[host.name], self._outboxes[host.name]

    def named(self, name: str) -> FarHost:
        if host := self.by_name.get(name):
            return host
        shown = shortened(name, 60)
        raise SupError(
            Code.NOT_FOUND,
            f"there is no host {shown!r}; {suggestion(shown, self.by_name)}`sup host add` adds one",
        )

    def with_group(self, name: str) -> list[str]:
        return [host.name for host in self.by_name.values() if host.group(name)]

    def holder_of(self, row: Row) -> FarHost | None:
        """Gives the host that has the task, unless it has none yet, or that host or its home is gone."""
        host = self.by_name.get(row.spec.host or "")
        return host if host and host.mirror.holds(row) else None

    def obstacle(self, row: Row) -> SupError | None:
        host = self.by_name.get(row.spec.host or "")
        return host.unreachable() if host and not host.is_connected and row.is_active else None

    def recover(self, is_new_place: bool) -> None:
        """Has nothing to do, since each link begins with all that its host has to tell."""

    def launch(self, row: Row) -> None:
        self.deliver(row)

    def deliver(self, row: Row) -> None:
        if outbox := self._outboxes.get(row.spec.host or ""):
            outbox.note(row)

    def stop(self, row: Row, grace: float) -> None:
        self.deliver(row)

    def watch_log(self, row: Row, position: int) -> bool:
        # A queued task may have the output of earlier attempts, which is no news.
        return row.status == Status.QUEUED or LogCopy(self._home, row).end <= position

    def prepare(self) -> None:
        for outbox in self._outboxes.values():
            outbox.prepare()

    def flush(self) -> None:
        for outbox in self._outboxes.values():
            outbox.flush()

    def close(self) -> None:
        for host in self.by_name.values():
            host.close()
