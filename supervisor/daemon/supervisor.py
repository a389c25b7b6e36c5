"""Joins the supervisor's parts, and sets the order of work in each turn of its loop."""

import os
import resource
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import assert_never

from sup.protocol.errors import SupError
from sup.protocol.home import Home, Owner
from sup.protocol.hosts import FIRST_OWN_NUMBER
from sup.protocol.messages.control import Kill
from sup.protocol.messages.daemon import DaemonStatus, GetDaemonStatus, StopDaemon
from sup.protocol.messages.reports import WorkerMessage
from sup.protocol.seats import Seats
from sup.protocol.task import Role, Status, Task
from sup.protocol.text import shortened
from sup.protocol.why import new_worker_step
from sup.protocol.wire import Envelope
from sup.supervisor.daemon import auxiliaries, budgets
from sup.supervisor.daemon.awaited_workers import AwaitedWorkers
from sup.supervisor.daemon.batches import Batches
from sup.supervisor.daemon.children import tell_parent
from sup.supervisor.daemon.gpu_watch import GpuWatch, pool_for
from sup.supervisor.daemon.handlers.call import Call, Parts, Runners
from sup.supervisor.daemon.handlers.routing import dispatch
from sup.supervisor.daemon.home_lock import HomeLock, HomeWatch
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.delays import Clock
from sup.supervisor.daemon.model.groups import Groups
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.model.state import Need
from sup.supervisor.daemon.names import stop_replaced, take_names
from sup.supervisor.daemon.notifier import Notifier
from sup.supervisor.daemon.runners.far.runner import FarHosts
from sup.supervisor.daemon.runners.local.recovery import check_recoverable, has_live_old_worker
from sup.supervisor.daemon.runners.local.runner import LocalRunner
from sup.supervisor.daemon.runners.local.spares import Spares
from sup.supervisor.daemon.runners.slurm.runner import SlurmRunner
from sup.supervisor.daemon.server import Server
from sup.supervisor.daemon.status import daemon_status
from sup.supervisor.daemon.stopping import finish_stopping, go_on_stopping, stop_foreground
from sup.supervisor.daemon.store.database import Database
from sup.supervisor.daemon.store.home_place import HomePlace
from sup.supervisor.daemon.store.table import Consequences, Table
from sup.supervisor.daemon.tallies import share_tally
from sup.worker.forkserver import ForkServer
from sup.worker.system.identity import BOOT
from sup.worker.system.loop import Loop, Timer, warn

# A fault this soon after a crash is taken for one that another start would not cure.
_PROBATION = 60.0
_MOST_FAULTS = 100
# Requests are held back for at most this long, while workers report and orphans are ended.
_RECOVERY_PATIENCE = 3.0
_WITHOUT_DATABASE = (GetDaemonStatus.op, StopDaemon.op, Kill.op)


class Faults:
    """Exits on a fault, since the work that it cut short is lost, and a new supervisor takes all work up again.

    If the fault comes back, the supervisor goes on serving what it can, and warns the user. If every turn fails
    it can serve nothing, so it exits after all, and clients report that it keeps dying.
    """

    def __init__(self, loop: Loop, home: Home, follows_crash: bool) -> None:
        self._home = home
        # Until this time a fault is only noted, and does not end the supervisor.
        self._bears_until = time.monotonic() + (_PROBATION if follows_crash else 0)
        self._borne = 0
        self._latest: str | None = None
        # The next turn sends the replies that the fault held up.
        self._next_turn = Timer(loop)
        loop.on_fault = self.hear

    def hear(self, fault: Exception) -> None:
        if time.monotonic() >= self._bears_until or self._borne >= _MOST_FAULTS:
            warn("exiting after that fault; another supervisor takes over")
            os._exit(1)
        self._borne += 1
        self._latest = shortened(repr(fault), 200)
        self._next_turn.set_within(0)

    def warnings(self) -> list[str]:
        if self._latest is None:
            return []
        return [
            f"the supervisor failed at part of its work with {self._latest}; {self._home.log} has details. "
            f"If a task is stuck, run {self._home.advice('sup daemon stop')} (tasks run on), and try again"
        ]


class Supervisor:
    """Runs one loop. Each turn takes messages in, settles their effects, commits, and only then sends."""

    def __init__(
        self,
        home: Home,
        lock: HomeLock,
        previous: Owner,
        fork_server: ForkServer,
        new_fork_server: Callable[[], ForkServer],
    ) -> None:
        self._home = home
        self._lock = lock
        self._is_stopping = False
        self._loop = loop = Loop()
        # A migration can take long. Meanwhile the last owner's host stays on record, for the check below.
        lock.write_owner(
            replace(
                lock.owner,
                host=previous.host or lock.owner.host,
                init_start=previous.init_start,
                is_starting=True,
            )
        )
        try:
            self._database = Database(home.database)
            self._place = HomePlace(self._database, home.path)
            self._table = table = Table(loop, self._database, BOOT)
            groups = Groups(table.groups.all())
            check_recoverable(home, table.active.values(), previous)
        except SupError:
            lock.write_owner(previous)
            raise
        if lock.owner.has_namesake_of(previous):
            # A container that is started again often has the same `BOOT`.
            for row in list(table.active.values()):
                table.apply(row, facts.BootEnded())
            table.commit()
        lock.write_owner(lock.owner)
        seats = Seats(home.socket, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        self._server = Server(loop, home.socket, self)
        self._spares = Spares(loop, fork_server, new_fork_server)
        self._local = LocalRunner(loop, home, table, self._server, self._spares, seats)
        follows_crash = bool(previous.pid) and not previous.stopped
        if is_mirrored := os.path.exists(home.mirror_mark):
            table.last_reserved, table.events.are_mirrored = FIRST_OWN_NUMBER - 1, True
            if follows_crash:
                # The mirror would pass over a new event with a number that it has had, and miss a task's end.
                table.events.leave_gap()
                table.sync_with_turn()
        self._notifier = Notifier(loop, table, home.log)
        self._faults = Faults(loop, home, follows_crash)
        self._scheduler = Scheduler(
            table,
            groups,
            table.boot,
            Clock(time.time, time.monotonic),
            partial(auxiliaries.add_setup, table, home),
            pool_for,
        )
        self._gpu_watch = GpuWatch(loop, table, self._scheduler.gpus)
        self._batches = Batches(loop, table, self._scheduler)
        self._far_hosts = FarHosts(loop, home, table, self._scheduler)
        self._runners = Runners(self._local, SlurmRunner(loop, home, table), self._far_hosts)
        self._awaited_workers = AwaitedWorkers(loop, self._server, table, self._scheduler, self._runners)
        self._alarm = Timer(loop)
        self._parts = Parts(
            home,
            table,
            self._scheduler,
            self._runners,
            is_mirrored,
            self._batches,
            self._status,
            self._warnings,
            self._stop,
        )
        HomeWatch(loop, home, self._server.bind, self._leave_if_home_is_gone)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.on_signal(number, self._stop)
        loop.on_signal(signal.SIGHUP, lambda: None)
        loop.after_turn = self._finish_turn

    def upgrade_notices(self) -> list[str]:
        """Lists the tasks whose workers are of another release. A host is upgraded at its next connection."""

        def has_old_worker(row: Row) -> bool:
            if row.far:
                # A pending Slurm job there names the Python of the build that submitted it.
                return row.is_live and (row.status != Status.QUEUED or row.task.job_id is not None)
            return row.holds_slot and has_live_old_worker(self._home, row)

        rows = [row for row in self._table.active.values() if not row.is_auxiliary and has_old_worker(row)]
        return [
            "these tasks run on with a worker of the earlier release, which takes no input, answer, check or pause: "
            f"{', '.join(ids)}. For each, {new_worker_step('ID', is_kept)}"
            for is_kept in (False, True)
            if (ids := [row.id for row in rows if row.is_kept == is_kept])
        ]

    def run(self) -> None:
        for runner in self._runners:
            runner.recover(self._place.is_new)
        if self._place.is_new:
            for row in list(self._table.active.values()):
                if row.status == Status.QUEUED and not (row.far or row.is_pending):
                    self._table.apply(row, facts.HomeMoved())
        self._place.remember()
        # A crash may have come between a task's commit and its taking of a name.
        for row in list(self._table.active.values()):
            stop_replaced(self._table, row)
        take_names(self._table, None)
        self._notifier.recover()
        finish_stopping(self._loop, self._table, self._scheduler)
        self._schedule()
        self._alarm.set(0)
        self._loop.later(_RECOVERY_PATIENCE, self._server.open)
        self._loop.run()

    def handle(self, envelope: Envelope, notices: list[str]) -> object:
        self._leave_if_home_is_gone()
        if envelope.op not in _WITHOUT_DATABASE:
            self._database.check_whole()
        return dispatch(Call(self._parts, envelope, notices), envelope)

    def hear(self, peer: bytes, message: WorkerMessage) -> None:
        self._local.hear(peer, message)

    def hear_of_old_caller(self, token: str) -> None:
        if agent := Call(self._parts, Envelope(op="", caller=token), []).agent:
            self._table.apply(agent, facts.Needs(Need.TOOL))

    def note_shown(self, task: Task) -> None:
        self._local.note_shown(task)

    def settle(self) -> None:
        """Carries out the effects of all changes so far, and of the changes that those lead to."""
        pending = self._table.consequences
        while pending or self._scheduler.has_news:
            while pending:
                self._follow_up(pending.popleft())
            self._scheduler.run()

    def _schedule(self) -> None:
        """Settles, and runs the scheduler at least once, since a time may have come."""
        if not self._table.consequences:
            self._scheduler.run()
        self.settle()

    def _follow_up(self, consequences: Consequences) -> None:
        try:
            for effect in consequences.effects:
                self._carry_out(consequences.row, effect)
            for event in consequences.events:
                self._notifier.hear(consequences.row, event)
            self._batches.hear(consequences.row)
        except Exception as fault:
            # A fault that concerns one task must not keep the others' effects and replies waiting.
            warn(traceback.format_exc())
            self._faults.hear(fault)

    def _carry_out(self, row: Row, effect: effects.Effect) -> None:
        match effect:
            case effects.Launch():
                self._runners.of(row).launch(row)
                if not row.is_agent:
                    share_tally(self._table, row)
            case effects.Deliver():
                self._runners.of(row).deliver(row)
            case effects.Stop(grace):
                self._runners.of(row).stop(row, grace)
            case effects.Enqueue():
                self._scheduler.enqueue(row)
            case effects.Withdraw(status):
                self._scheduler.withdraw(row, status)
                auxiliaries.stop_auxiliaries(self._table, row)
                if not row.is_agent:
                    share_tally(self._table, row)
                if row.after:
                    go_on_stopping(self._table, self._scheduler.running_rows, row)
            case effects.WakeDependents():
                self._scheduler.wake_dependents(row)
            case effects.NoteRateLimit():
                self._scheduler.note_rate_limit(row)
            case effects.TakeName():
                if row.name:
                    stop_replaced(self._table, row)
                    take_names(self._table, range(row.number, row.number + 1))
            case effects.StartCheck(check_id, line):
                # The report that asks for a check may also be the one that tells of the agent's end.
                if row.activity and not row.state.stop:
                    auxiliaries.start_check(
                        self._table, self._home, self._scheduler, row, row, line, check_id
                    )
            case effects.StopCheck():
                auxiliaries.stop_auxiliaries(self._table, row)
            case effects.TellParent() if row.spec.role == Role.CHECK:
                auxiliaries.tell_result(self._table, self._home, row)
            case effects.TellParent():
                tell_parent(self._table, row)
            case effects.Charge(spent):
                budgets.charge(self._table, self._scheduler.running_rows, row, spent)
            case effects.ShareTally():
                share_tally(self._table, row)
            case effects.StopForeground():
                stop_foreground(self._table, row)
            case _:
                assert_never(effect)

    def _finish_turn(self) -> None:
        """Stores what has changed, and then announces it."""
        self._leave_if_home_is_gone()
        self._scheduler.take_from_backlog()
        self._schedule()
        # Requests wait for the recovery, since the first may ask for a task whose fate is not known yet.
        if not self._server.is_open and self._local.is_up_to_date:
            self._server.open()
            self._schedule()
        while True:
            topics, self._table.changed_topics = self._table.changed_topics, set()
            if self._server.wake(topics) or self._table.consequences:
                self._schedule()
            self._far_hosts.prepare()
            self.settle()
            self._notifier.take_due()
            if self._table.commit():
                for runner in self._runners:
                    runner.flush()
            if not self._table.changed_topics:
                break
        self._local.dismiss_unneeded()
        self._server.send_posted()
        self._notifier.run_taken()
        if self._is_stopping:
            self._lock.write_owner(replace(self._lock.owner, stopped=True))
            self._spares.dismiss()
            self._far_hosts.close()
            self._table.commit()  # This keeps the time at which each host was last heard.
            self._server.close()
            os._exit(0)
        if (delay := self._scheduler.seconds_until_due()) is not None:
            self._alarm.set_within(delay)
        self._gpu_watch.ask_if_due()
        self._awaited_workers.arm()
        self._local.order_spares()

    def _status(self) -> DaemonStatus:
        fork_server = self._spares.server
        live_tasks = sum(row.is_live and not row.is_auxiliary for row in self._table.active.values())
        status = daemon_status(
            self._home, self._lock.owner, fork_server.pid if fork_server else None, live_tasks
        )
        status["warnings"] = self._warnings()
        return status

    def _warnings(self) -> list[str]:
        return self._faults.warnings() + self._notifier.warnings()

    def _stop(self) -> None:
        self._is_stopping = True

    def _leave_if_home_is_gone(self) -> None:
        """Exits as in a crash, because what it would find at the home's old path is not true of the home."""
        if self._lock.is_in_place() or self._lock.put_back():
            return
        warn(f"{self._home.path} was deleted or moved; exiting")
        self._spares.dismiss()
        self._far_hosts.close()
        os._exit(0)
