"""The supervisor's parts, and the order of work in each turn of its loop."""

import contextlib
import os
import signal
from collections.abc import Callable

from sup.protocol.home import Home, Owner
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor.daemon.child_updates import Kinship
from sup.supervisor.daemon.home_lock import HomeLock, HomeWatch
from sup.supervisor.daemon.local.forkserver import ForkServer
from sup.supervisor.daemon.local.host import Crew
from sup.supervisor.daemon.local.spares import Spares
from sup.supervisor.daemon.model.groups import Groups
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.notifier import Notifier
from sup.supervisor.daemon.server import Switchboard
from sup.supervisor.daemon.store.database import Database
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.diagnostics import warn
from sup.worker.system.identity import BOOT
from sup.worker.system.loop import Loop


class Supervisor:
    def __init__(
        self,
        home: Home,
        lock: HomeLock,
        previous: Owner,
        server: ForkServer,
        restart: Callable[[], ForkServer],
    ) -> None:
        self.home = home
        self.lock = lock
        self.loop = Loop()
        database = Database(home.database)
        self.table = Table(self.loop, database)
        self._refuse_foreign_tasks(previous)
        for row in self.table.active.values():
            with contextlib.suppress(OSError):  # refuses a newer format
                TaskFiles(home.task_directory(row.number), row.task.attempt).read_mark()
        lock.write_note(stopped=False)
        self.switchboard = Switchboard(self.loop, home.socket)
        self.spares = Spares(self.loop, server, restart)
        self.crew = Crew(self.loop, home, self.table, self.switchboard, self.spares)
        self._notifier = Notifier(self.loop, self.table)
        self.kinship = Kinship(self.table, self.crew)
        self.scheduler = Scheduler(self.loop, self.table, self.crew, Groups(database))
        self.crew.on_release = self.scheduler.released
        self.table.listeners += [self.scheduler.hear, self._notifier.hear, self.kinship.hear]
        self._is_stopping = False
        HomeWatch(self.loop, home, lock, self.switchboard.bind, self._abandon_home)
        for number in (signal.SIGTERM, signal.SIGINT):
            self.loop.on_signal(number, self.stop)
        self.loop.on_signal(signal.SIGHUP, lambda: None)
        self.loop.on_signal(signal.SIGCHLD, self._reap)
        self.loop.after_turn = self._finish_turn

    def run(self) -> None:
        # Before any request is read: the first may ask for a task whose fate is not known yet.
        self.scheduler.recover()
        self.crew.recover()
        self.loop.later(0, self.scheduler.run)
        self.loop.run()

    def stop(self) -> None:
        self._is_stopping = True

    def _refuse_foreign_tasks(self, previous: Owner) -> None:
        """Tasks that run where we cannot see their processes would be declared lost."""
        for row in self.table.active.values():
            if row.realm and row.realm != BOOT:
                with TaskFiles(
                    self.home.task_directory(row.number), row.task.attempt
                ).inspection() as is_held:
                    # Locks may not reach across hosts, so there a running row is evidence enough.
                    other_boot = row.realm.partition(" ")[0] != BOOT.partition(" ")[0]
                    if is_held or other_boot and previous.host not in ("", self.lock.note["host"]):
                        raise self.home.foreign_error(previous)

    def _finish_turn(self) -> None:
        """Store, then announce."""
        while True:
            self.scheduler.run()
            topics, self.table.changed_topics = self.table.changed_topics, set()
            self.switchboard.wake(topics)
            self.scheduler.run()
            self.crew.assign_workers(self.table.commit())
            if not self.table.changed_topics:
                break
        self.switchboard.send_posted()
        if self._is_stopping:
            self.lock.write_note(stopped=True)
            self.spares.dismiss()
            self.switchboard.close()
            os._exit(0)
        self.crew.order_spares()
        self._notifier.run_due()

    def _abandon_home(self) -> None:
        warn(f"{self.home.path} was deleted; exiting")
        self.spares.dismiss()
        os._exit(0)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                self._notifier.reaped(pid)
