"""Looks after the workers that requests are waiting for, so that none of those waits is silent for ever."""

import time

from sup.protocol.why import Cause
from sup.supervisor.daemon.handlers.call import Runners
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.server import Server
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop, Timer

_INTERVAL = 3.0
# A task that waits for one of these may never go on by itself.
_NEEDING_THE_USER = (
    Cause.REBOOT,
    Cause.MOVED_HOME,
    Cause.PAUSED_GROUP,
    Cause.GPUS_BUSY,
    Cause.GPUS_RULED_OUT,
    Cause.GPUS_UNKNOWN,
    Cause.SLURM_SILENT,
)


class AwaitedWorkers:
    """Has the host check on awaited tasks every few seconds. While nothing is awaited, it does not run."""

    def __init__(
        self, loop: Loop, server: Server, table: Table, scheduler: Scheduler, runners: Runners
    ) -> None:
        self._server = server
        self._table = table
        self._scheduler = scheduler
        self._runners = runners
        self._timer = Timer(loop, self._check)
        # This outlasts the gap between two waits, or a loop of short waits would never come to a check.
        self._next_check = float("-inf")
        self._checks = 0

    def arm(self) -> None:
        if not any(isinstance(topic, Row) for topic in self._server.awaited_topics):
            self._timer.cancel()
        elif self._timer.deadline is None:
            now = time.monotonic()
            if self._next_check <= now:
                self._next_check, self._checks = now + _INTERVAL, 0
            self._timer.set(self._next_check - now)

    def _check(self) -> None:
        self._next_check = time.monotonic() + _INTERVAL
        self._checks += 1
        # The probes get ever rarer, since they pile up in the queue of a client that is stopped.
        if self._checks.bit_count() == 1:
            self._server.drop_abandoned_requests()
        awaited = [topic for topic in self._server.awaited_topics if isinstance(topic, Row)]
        involved = self._scheduler.with_blockers(awaited)
        self._runners.local.check_on(involved)
        obstacles = {row: error for row in involved if (error := self._runners.of(row).obstacle(row))}
        for row in involved:
            # Only the first in line is told what is the matter with the GPUs.
            stuck = (self._scheduler.gpus.asker or row) if row.waits_for(Cause.GPUS) else row
            if stuck.task.cause in _NEEDING_THE_USER:
                for waiter in (
                    each for each in awaited if row in self._scheduler.precedence.with_dependencies([each])
                ):
                    self._server.warn_waiters(waiter, f"{stuck.id} is {stuck.task.detail}")
                break
        for row in awaited if obstacles else ():
            if error := next(filter(None, map(obstacles.get, self._scheduler.with_blockers([row]))), None):
                self._server.warn_waiters(row, error.message)
                # A request that needs the worker gives up when it is woken, and a wait goes on.
                self._table.changed_topics.add(row)
