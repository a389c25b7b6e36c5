"""Runs tasks on the hosts of this home, by delivering them and their kills. Without a host, it costs nothing."""

import itertools
from collections import defaultdict
from dataclasses import replace

from sup.protocol import codec
from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.home import Home
from sup.protocol.messages.control import Kill
from sup.protocol.messages.far import HandedJob, HandOver
from sup.protocol.messages.reports import Ending
from sup.protocol.task import Reason, Status, task_id
from sup.protocol.text import shortened, suggestion
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.names import take_names
from sup.supervisor.daemon.runners import Runner
from sup.supervisor.daemon.runners.far.host import Exchange, FarHost
from sup.supervisor.daemon.runners.far.mirror import LogCopy
from sup.supervisor.daemon.store.side_tables import StoredHost
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop, Timer

_MOST_JOBS = 200
_MOST_BYTES = 4 * 1024 * 1024
_PAUSE_AFTER_FAULT = 2.0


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


def _is_owed(row: Row) -> bool:
    """Says whether the task has yet to be sent to its host.

    A row whose number differs from the host's was made for a task that began there. Sending it would run that again.
    """
    return row.is_active and row.far is not None and not row.far.record and row.far.number == row.number


class Outbox:
    """Sends each task and kill until the host has confirmed it. The rows are the store, so a crash loses none."""

    def __init__(self, loop: Loop, table: Table, scheduler: Scheduler, host: FarHost) -> None:
        self._table = table
        self._scheduler = scheduler
        self._host = host
        self._link_number = 0
        self._unsent: dict[Row, None] = {}
        self._kills: dict[Row, None] = {}
        self._late_kills: dict[Row, None] = {}  # These were killed during a hand-over.
        self._handing: Exchange | None = None
        self._pause = Timer(loop)

    def note(self, row: Row) -> None:
        """Takes note of a row that may owe the host something."""
        if row.far and row.is_active and self._host.mirror.holds(row):
            if not row.far.record:
                self._unsent[row] = None
                if row.state.stop and self._handing:
                    self._late_kills[row] = None
            elif row.state.stop:
                self._kills[row] = None

    def prepare(self) -> None:
        """Hands over the tasks that wait for nothing here. That is only done while the link is open."""
        host = self._host
        if not host.is_connected:
            return
        if self._link_number != host.links_opened:
            self._link_number, self._unsent, self._kills = host.links_opened, {}, {}
            for row in sorted(host.mirror.active_rows(), key=lambda row: row.number):
                self.note(row)
        if not self._handing and not self._unsent:
            self._scheduler.hand_over(host.name, host.stored.home_id or "", _MOST_JOBS)

    def flush(self) -> None:
        """Sends. It follows each commit, since a task that a crash forgets here must not run there."""
        if (
            not self._host.is_connected
            or self._link_number != self._host.links_opened
            or self._pause.deadline
        ):
            return
        if self._kills:
            self._send_kills()
        if self._late_kills:
            self._overtake_jobs()
        if self._unsent and not self._handing:
            self._send_jobs()

    def _send_jobs(self) -> None:
        rows, jobs, size = [], [], 0
        for row in list(itertools.islice(self._unsent, _MOST_JOBS)):
            if size > _MOST_BYTES:
                break
            del self._unsent[row]
            if _is_owed(row):
                rows.append(row)
                jobs.append(self._job(row))
                size += len(codec.encode(jobs[-1]))

        def done() -> None:
            assert self._handing
            reply, self._handing = self._handing.reply, None
            if reply and reply.error:
                self._try_again(rows)
            elif reply:
                self._take_refusals(rows, reply.result)

        if rows:
            self._handing = self._host.send(new_id(), HandOver(jobs, {}), [], done)

    def _overtake_jobs(self) -> None:
        """Bars killed tasks that are on their way, since the host may take minutes to make their worktrees."""
        rows, self._late_kills = self._late_kills, {}
        for row in rows:
            if _is_owed(row):
                # What it comes after may not be there yet. If this fails, it is sent again in its turn.
                job = self._job(row)
                job.spec = replace(job.spec, after=[])
                self._host.send(new_id(), HandOver([job], {}), [])

    def _job(self, row: Row) -> HandedJob:
        earlier = (self._table.get(self._table.stand_in(row, number)) for number in row.after)
        after = [other.far.id for other in earlier if other and other.far and self._host.mirror.holds(other)]
        spec = replace(current_spec(row), host=None)
        spec = replace(spec, former_after=after or None) if spec.former_after else replace(spec, after=after)
        if row.state.stop:
            spec = replace(spec, replace=False)  # A task that will never run takes nobody's place.
        return HandedJob(row.number, row.origin.token, spec, is_killed=row.state.stop is not None)

    def _take_refusals(self, rows: list[Row], refusals: dict[str, Fault]) -> None:
        for row in rows:
            if (fault := refusals.get(row.id)) and row.far and not row.far.record and row.is_live:
                cause = fault.message
                self._table.apply(
                    row, facts.Refused(Ending(Reason.START_FAILED, f"{self._host.name}: {cause}"))
                )
                # A task that it was to replace runs on, and so keeps the name.
                for holder in self._table.live_named(row.name, row.group) if row.name else ():
                    take_names(self._table, range(holder.number, holder.number + 1))

    def _send_kills(self) -> None:
        # The tasks go in one request, as far as they can, since the host stops a set in its order.
        if any(map(self._scheduler.is_set_aside, self._kills)):
            return
        by_grace: dict[float | None, list[Row]] = defaultdict(list)
        for row in self._kills:
            if (stop := row.state.stop) and row.is_active:
                by_grace[None if stop.grace == row.spec.grace_period else stop.grace].append(row)
        self._kills = {}
        for grace, rows in by_grace.items():
            self._send_kill(rows, grace)

    def _send_kill(self, rows: list[Row], grace: float | None) -> None:
        def done() -> None:
            if not (reply := exchange.reply):
                return  # The next link sends it again.
            if reply.error or any(fault.code != Code.NOT_FOUND for fault in reply.result.errors):
                self._try_again(rows)
                return
            survivors = {killed.task.id: killed.survivors for killed in reply.result.stopped}
            for row in rows:
                self._table.apply(row, facts.StopConfirmed(tuple(survivors.get(row.id, ()))))

        numbers = [row.far.number for row in rows if row.far]
        exchange = self._host.send(new_id(), Kill(list(map(task_id, numbers)), grace), numbers, done)

    def _try_again(self, rows: list[Row]) -> None:
        self._pause.set(_PAUSE_AFTER_FAULT)
        for row in rows:
            self.note(row)
