"""Gives tasks to workers on this machine, hears from those, and follows up when one is gone."""

import contextlib
import os
import signal
import time
from collections import Counter
from collections.abc import Iterable
from typing import assert_never

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.home import Home
from sup.protocol.messages import orders, reports
from sup.protocol.messages.queries import ProcessInfo
from sup.protocol.messages.reports import Ending
from sup.protocol.seats import Seats
from sup.protocol.task import Reason, Task, task_number
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Starting
from sup.supervisor.daemon.runners import Runner, start_notice
from sup.supervisor.daemon.runners.local import directories, recovery
from sup.supervisor.daemon.runners.local.directories import is_old
from sup.supervisor.daemon.runners.local.old_worker import OldWorkerLink
from sup.supervisor.daemon.runners.local.orphans import Sweeper, describe_processes, tree_of
from sup.supervisor.daemon.runners.local.recovery import catch_up, catch_up_all
from sup.supervisor.daemon.runners.local.spares import ReusableWorkers, Spare, Spares
from sup.supervisor.daemon.runners.local.worker_link import ForeignLink, OwnLink, SocketLink, WorkerLink
from sup.supervisor.daemon.server import Server
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.identity import ExitWatch, Identity
from sup.worker.system.loop import Loop, Timer, warn
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import describe_survivors

# One is for its connection, and one tells of its exit.
_DESCRIPTORS_OF_WORKER = 2
_LAUNCH_TRIES = 5
_LOOK_AGAIN = 0.05
_LOOKS_BEFORE_FAULT = 100
_LOOK_AGAIN_AFTER_FAULT = 2.0
# For this long after a SIGCONT, news of a worker's death may be as old as the stop before it.
_STALE_NEWS = 5.0
_RAN_ELSEWHERE = "lost when its home was copied, moved or restored, or its files were deleted"


class LocalRunner(Runner):
    """Runs tasks in forked workers.

    A task that it has is in one of three places: it waits for a spare worker, it has a link to its worker,
    or its orphans are being swept. It is in none while its files cannot yet say what became of it.
    """

    def __init__(
        self, loop: Loop, home: Home, table: Table, server: Server, spares: Spares, seats: Seats
    ) -> None:
        self._loop = loop
        self._home = home
        self._table = table
        self._server = server
        self._spares = spares
        self._seats = seats
        # This is set while clients have the descriptors that a task needs.
        self._crowded = Timer(loop)
        self._unassigned: dict[Row, None] = {}
        self._reusable = ReusableWorkers(server)
        self._tries: Counter[Row] = Counter()
        self._links: dict[Row, WorkerLink] = {}
        self._watches: dict[Row, ExitWatch] = {}
        self._unreadable: dict[Row, str] = {}
        self._recovering: list[Row] = []
        self._sweeper = Sweeper(loop)
        self._continued_at = float("-inf")
        # This does not go through the loop, which may tell of a worker's death first.
        signal.signal(signal.SIGCONT, self._note_continued)

    def launch(self, row: Row) -> None:
        self._unassigned[row] = None

    def deliver(self, row: Row) -> None:
        if link := self._links.get(row):
            link.deliver()

    def watch_log(self, row: Row, position: int) -> bool:
        if link := self._links.get(row):
            link.post(orders.Watch(position))
        return True

    def pass_keys(self, row: Row, keys: orders.Keys) -> bool:
        """Says whether the worker could be reached."""
        return row in self._links and self._links[row].post(keys)

    def obstacle(self, row: Row) -> SupError | None:
        if cause := self._unreadable.get(row):
            return SupError(Code.STORAGE, cause, row.task)
        if row in self._unassigned and (failure := self._table.failure):
            return SupError(Code.UNAVAILABLE, f"{TASK} cannot start yet: {failure}", row.task)
        if row in self._unassigned and self._crowded.deadline is not None:
            cause = self._lack_of_descriptors("clients")
            return SupError(Code.UNAVAILABLE, f"{TASK} cannot start yet: {cause}", row.task)
        if not row.is_active:
            return directories.worker_in_the_way(self._home, row)
        return self._links[row].obstacle() if row in self._links else None

    def check_on(self, rows: Iterable[Row]) -> None:
        """Wakes the tasks' workers if they are stopped, and finds out whether they are stuck."""
        for row in rows:
            if link := self._links.get(row):
                link.check_on()
                if isinstance(row.state.phase, Starting) and link.obstacle():
                    self._replace_if_unclaimed(row, link)

    def _replace_if_unclaimed(self, row: Row, link: WorkerLink) -> None:
        """Ends a worker that got stuck before it took the start mark, so that another gets the task."""
        with contextlib.suppress(OSError, SupError):
            if recovery.files_of(self._home, row).read_mark() is None and isinstance(link, SocketLink):
                link.send_signals(signal.SIGKILL)

    def stop(self, row: Row, grace: float) -> None:
        self._sweeper.shorten(row, grace)
        if row in self._unassigned:
            self._abandon_stopped(row)

    def processes(self, rows: Iterable[Row], with_commands: bool) -> dict[str, list[ProcessInfo]]:
        found = describe_processes(self._home, rows, with_commands)
        parents = {process.parent for processes in found.values() for process in processes}
        for link in self._links.values():
            link.may_reuse &= link.worker.pid not in parents
        return found

    def note_shown(self, task: Task) -> None:
        """Gives the task's worker no other task, since a client knows its pid and may signal it at any time."""
        row = self._table.active.get(task_number(task.id) or 0) if task.worker_pid else None
        if row and (link := self._links.get(row)):
            link.may_reuse = False

    # Starting

    def flush(self) -> None:
        failure = self._spares.take_failure()
        while self._unassigned:
            row = next(iter(self._unassigned))
            if not self._seats.has_room_for((len(self._links) + 1) * _DESCRIPTORS_OF_WORKER):
                self._abandon(row, Ending(Reason.START_FAILED, self._lack_of_descriptors("tasks")))
            elif not self._keep_descriptors(len(self._links) + 1):
                # Nothing tells of a client that leaves.
                self._table.changed_topics.update(self._unassigned if self._crowded.deadline is None else ())
                self._crowded.set_within(_LOOK_AGAIN_AFTER_FAULT)
                return
            elif self._reusable.has_one or self._spares.has_one:
                self._assign(row)
            elif failure:
                self._abandon(row, Ending(Reason.START_FAILED, failure))
                failure = None
            else:
                break
        self._crowded.cancel()

    def _lack_of_descriptors(self, users: str) -> str:
        cause = f"the supervisor is out of file descriptors ({self._seats.limit})"
        return f"{cause}; end some {users}, or raise `ulimit -Hn`"

    def dismiss_unneeded(self) -> None:
        self._reusable.dismiss()
        self._keep_descriptors(len(self._links) + bool(self._unassigned))

    def _keep_descriptors(self, workers: int) -> bool:
        return self._seats.keep_back(workers * _DESCRIPTORS_OF_WORKER)

    def order_spares(self) -> None:
        self._spares.replenish(len(self._unassigned))

    def _assign(self, row: Row) -> None:
        is_reused = self._reusable.has_one
        try:
            directories.take_directory(self._home, row)
            start = start_notice(self._home, self._table, row, may_report_late=is_reused)
        except OSError as error:
            remedy = f"{self._home.tasks} must be yours to write, with some free space"
            detail = f"cannot prepare the task: {error.filename}: {error.strerror}; {remedy}"
            self._abandon(row, Ending(Reason.START_FAILED, detail))
            return
        except SupError as error:
            self._abandon(row, Ending(Reason.START_FAILED, error.message))
            return
        # A reusable worker may have tired of waiting, which must not count against the task.
        self._tries[row] += not is_reused
        spare = (self._reusable if is_reused else self._spares).take()
        del self._unassigned[row]
        link = SocketLink(self._loop, self._server, row, spare.worker)
        self._follow(row, link, spare.watch)
        link.assign(spare.peer, start)

    def _abandon_stopped(self, row: Row) -> None:
        assert row.state.stop
        self._abandon(
            row, Ending(Reason.REQUESTED, Why(Cause.KILLED, (row.state.stop.by,), " before it started"))
        )

    def _abandon(self, row: Row, ending: Ending) -> None:
        self._unassigned.pop(row, None)
        if recovery.bar_from_starting(self._home, row):
            self._release(row, facts.NeverStarted(ending))
        else:
            self._reconcile(row)

    # Hearing from workers

    def hear(self, peer: bytes, message: reports.WorkerMessage) -> None:
        match message:
            case reports.SpareReady(worker):
                self._spares.connected(Identity(*worker), peer)
            case reports.StateChanged(report):
                self._hear_report(peer, report)
            case reports.OrderAnswered(token, order_id, answer):
                if (row := self._table.holder_of(token)) and row in self._links:
                    self._links[row].note_answer()
                    if order_id != orders.Ping.id:
                        self._table.apply(row, facts.Answered(order_id, answer))
                        self.deliver(row)
            case reports.LogGrew(token):
                if row := self._table.holder_of(token):
                    self._table.changed_topics.add(row)
            case _:
                assert_never(message)

    def _hear_report(self, peer: bytes, report: reports.Report) -> None:
        row = self._table.holder_of(report.token)
        link = self._links.get(row) if row else None
        if not (row and link and link.accepts(peer, report)):
            if report.final:
                self._server.post(peer, orders.Goodbye())
            return
        self._table.apply(row, facts.Reported(report))
        if report.final:
            # Orders travel in one line, so those for this task reach the worker before the next `Start` does.
            if report.is_reusable and link.may_reuse:
                self._reusable.add(Spare(link.worker, peer, self._watches.pop(row)))
            else:
                self._server.post(peer, orders.Goodbye())
            self._release(row, facts.Gone(report.leftovers, tuple(report.survivors)))
        elif report.agent and report.agent.announcements:
            link.post(orders.Acknowledge(report.agent.announcements[-1].number))

    # Following up

    def recover(self, is_new_place: bool) -> None:
        overtaken = catch_up_all(self._home, self._table)
        launched = [
            row for row in self._table.active.values() if row.has_processes and not row.spec.is_for_slurm
        ]
        self._recovering = recovery.in_order_of_ending(self._home, launched)
        for row in self._recovering:
            self._reconcile(row)
            if (is_new_place or row in overtaken) and row in self._unassigned:
                # Another home, or a later state of this one, has started or cancelled it.
                del self._unassigned[row]
                self._release(row, facts.Gone(cause=_RAN_ELSEWHERE))

    @property
    def is_up_to_date(self) -> bool:
        """Says whether the rows that were recovered show what their tasks are doing now."""
        self._recovering = [row for row in self._recovering if not self._is_known(row)]
        return not self._recovering

    def _is_known(self, row: Row) -> bool:
        if link := self._links.get(row):
            return link.is_up_to_date
        return not row.has_processes or row in self._unassigned or row in self._unreadable

    def _note_continued(self, *_: object) -> None:
        self._continued_at = time.monotonic()

    def _follow(self, row: Row, link: WorkerLink, watch: ExitWatch | None = None) -> None:
        def on_exit() -> None:
            self._drop_link(row)
            now = system.clock()
            is_fresh = time.monotonic() > self._continued_at + _STALE_NEWS
            if isinstance(link, ForeignLink):
                self._release(row, facts.Gone(cause=_RAN_ELSEWHERE))
            else:
                self._reconcile(row, died_at=now if is_fresh else None)

        self._links[row] = link
        self._watches[row] = watch or ExitWatch(self._loop, link.worker, on_exit)
        self._watches[row].callback = on_exit

    def _drop_link(self, row: Row) -> None:
        if link := self._links.pop(row, None):
            link.close()
        if watch := self._watches.pop(row, None):
            watch.cancel()

    def _reconcile(self, row: Row, died_at: float | None = None, looks: int = 0) -> None:
        """Acts on what the task's files say. `died_at` is when its worker was seen to die, if it was."""
        try:
            catch_up(self._home, self._table, row)
            found = recovery.inspect(self._home, row)
        except OSError as error:
            path = os.path.join(self._home.task_directory(row.number), error.filename or "")
            self._note_unreadable(row, f"{path}: {error.strerror}; mend that, and sup goes on by itself")
        except SupError as error:
            self._note_unreadable(row, error.message)
        else:
            if found:
                self._unreadable.pop(row, None)
                self._act_on(row, found, died_at)
            elif looks < _LOOKS_BEFORE_FAULT and row not in self._unreadable:
                self._loop.later(_LOOK_AGAIN, lambda: self._reconcile(row, died_at, looks + 1))
            else:
                self._note_unreadable(row, directories.unknown_holder(self._home.task_directory(row.number)))

    def _note_unreadable(self, row: Row, cause: str) -> None:
        """Leaves the row as it is, since a file that cannot be read is no outcome, and looks again later."""
        message = f"cannot tell what became of {row.id}: {cause}"
        if message != self._unreadable.get(row):
            warn(message)
            self._unreadable[row] = message
            self._table.changed_topics.add(row)
        self._loop.later(_LOOK_AGAIN_AFTER_FAULT, lambda: self._reconcile(row))

    def _act_on(self, row: Row, found: recovery.Findings, died_at: float | None) -> None:
        mark, record = found.mark, found.record
        if mark and mark.worker:
            self._table.apply(row, facts.Claimed(mark.worker, mark.main, mark.started_at))
        if is_old(mark):
            self._table.apply(row, facts.FoundOld())
        if record:
            self._table.apply(row, facts.Reported(record))
        if found.live_worker and found.is_elsewhere:
            self._follow_foreign(row, found.live_worker, mark)
        elif found.live_worker:
            self._adopt(row, found.live_worker, mark)
        elif found.is_elsewhere:
            self._release(row, facts.Gone(cause=_RAN_ELSEWHERE))
        elif record and not record.leftovers:
            self._release(row, facts.Gone())
        elif found.may_have_run:
            self._sweep(row, found, died_at)
        elif row.state.stop:
            self._abandon_stopped(row)
        elif self._tries[row] >= _LAUNCH_TRIES:
            self._abandon(row, Ending(Reason.START_FAILED, "its workers died before they could start it"))
        else:
            self.launch(row)

    def _follow_foreign(self, row: Row, worker: Identity, mark: reports.Mark | None) -> None:
        def look() -> None:
            if recovery.has_left(worker, row, mark):
                self._release(row, facts.Gone(cause=_RAN_ELSEWHERE))

        self._follow(row, ForeignLink(self._loop, self._home, row, worker, look))

    def _adopt(self, row: Row, worker: Identity, mark: reports.Mark | None) -> None:
        link: OwnLink
        if is_old(mark):
            link = OldWorkerLink(self._loop, self._home, self._table, self._sweeper, row, worker)
        else:
            link = SocketLink(self._loop, self._server, row, worker)
        self._follow(row, link)
        link.check_now()

    def _sweep(self, row: Row, found: recovery.Findings, died_at: float | None) -> None:
        def swept(survivors: list[Process]) -> None:
            names = tuple(describe_survivors(survivors))
            self._release(row, facts.Gone(len(survivors), names, cause, lasted))

        cause = "lost, because its exit record is damaged" if found.has_damaged_record else None
        lasted = system.clock() - found.mark.main.start if found.mark and found.mark.main else 0.0
        tree = tree_of(self._home, row)
        if tree is None:
            swept([])
            return
        tree.has_worker = False
        tree.session_serial = found.mark.session_serial if found.mark else None
        if found.record:
            tree.session_held_at = found.record.session_held_at
        elif died_at is not None:
            # The worker had not reaped the main process, so that held its pid until the worker died.
            tree.session_held_at = died_at
        self._sweeper.sweep(row, tree, swept)

    def _release(self, row: Row, fact: facts.Gone | facts.NeverStarted) -> None:
        self._sweeper.cancel(row)
        self._drop_link(row)
        self._tries.pop(row, None)
        self._table.apply(row, fact)
        self._home.trim_log()  # A task that restarts for ever may cause some with each attempt.
