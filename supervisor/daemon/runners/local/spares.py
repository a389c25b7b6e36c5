"""Keeps the fork server alive, and workers forked and connected ahead of need."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sup.protocol.messages import orders
from sup.supervisor.daemon.server import Server
from sup.worker.forkserver import ANSWER, FORK, ForkServer, back_off, deaths_after
from sup.worker.system.identity import ExitWatch, Identity
from sup.worker.system.loop import Callback, Loop, Timer, explain_shortage, warn

_WAKE_AFTER = 0.5
_FIRST_PATIENCE = 3.0
_MOST_PATIENCE = 60.0
_MOST_FORKING = 8
# While tasks come in quick succession, a second spare gets ready as the first is used.
_BURST = 1.0
_DEATHS_BEFORE_GIVING_UP = 3
# A task takes about this long to start. A fork in that time would compete with it for a processor.
_HEAD_START = 0.003


class Watchdog:
    """Continues a silent process in case it was stopped, and calls `give_up` if that does not help.

    Its patience doubles with each of the `earlier_failures`, so that a machine which is only slow gets there.
    """

    def __init__(self, loop: Loop, process: Identity, earlier_failures: int, give_up: Callback) -> None:
        self._loop = loop
        self._process = process
        self._patience = min(_FIRST_PATIENCE * 2.0 ** min(earlier_failures, 10), _MOST_PATIENCE)
        self._give_up = give_up
        self._timer: Timer = loop.later(_WAKE_AFTER, self._wake)

    def cancel(self) -> None:
        self._timer.cancel()

    def _wake(self) -> None:
        self._process.send(signal.SIGCONT)
        self._timer = self._loop.later(self._patience, self._look_last)

    def _look_last(self) -> None:
        # The supervisor may have been held up itself, and must first read what has arrived meanwhile.
        self._timer = self._loop.later(_WAKE_AFTER, self._give_up)


class Spare(NamedTuple):
    worker: Identity
    peer: bytes
    watch: ExitWatch  # Whoever has the worker gives this its callback.


class Spares:
    """Orders workers from the fork server, and hands out those that have connected."""

    def __init__(self, loop: Loop, server: ForkServer, restart: Callable[[], ForkServer]) -> None:
        self._loop = loop
        self._restart = restart
        self._restart_timer = Timer(loop, self._restart_server)
        self._head_start = Timer(loop)
        self._server_deaths = 0
        self._ordered = 0
        self._server_watchdog: Watchdog | None = None
        # Each spare has one of these until it has connected.
        self._watchdogs: dict[Identity, Watchdog] = {}
        self._stuck_in_a_row = 0
        # Every spare is watched, whether or not it has connected.
        self._watches: dict[Identity, ExitWatch] = {}
        self._ready: dict[Identity, bytes] = {}
        # These connected before the fork server's answer was read.
        self._early: dict[Identity, bytes] = {}
        self._spare_deaths = 0
        self._taken_at = [float("-inf")] * 2
        self._failure: str | None = None
        self._is_short = False
        self._attach(server)

    def connected(self, worker: Identity, peer: bytes) -> None:
        if worker in self._watches:
            self._ready[worker] = peer
            self._call_off_watchdog(worker)
            self._spare_deaths, self._stuck_in_a_row, self._is_short = 0, 0, False
        elif self._ordered:
            self._early[worker] = peer

    @property
    def has_one(self) -> bool:
        return bool(self._ready)

    def take(self) -> Spare:
        worker = next(iter(self._ready))
        self._taken_at = [self._taken_at[1], time.monotonic()]
        self._head_start.set_within(_HEAD_START)
        return Spare(worker, self._ready.pop(worker), self._watches.pop(worker))

    def take_failure(self) -> str | None:
        """Says why a worker could not be had, once for each that could not."""
        failure, self._failure = self._failure, None
        return failure

    def replenish(self, needed: int) -> None:
        if self._head_start.deadline is not None and not needed:
            return
        reserve = 0 if self._is_short else 2 if time.monotonic() - self._taken_at[0] < _BURST else 1
        missing = min(needed + reserve, _MOST_FORKING) - self._ordered - len(self._watches)
        if self.server and missing > 0:
            # If the fork server has died, that is about to be noticed.
            with contextlib.suppress(BrokenPipeError):
                self._ordered += os.write(self.server.commands, FORK * missing)
            self._watch_server()

    def dismiss(self) -> None:
        """Ends the fork server and the spares. They hold no work, and one that is stopped would read no message."""
        for process in (self._server_identity, *self._watches):
            process.send(signal.SIGKILL)

    def _attach(self, server: ForkServer) -> None:
        self.server: ForkServer | None = server
        self._server_identity = Identity.of(server.pid)
        self._server_started = time.monotonic()
        self._loop.on_readable(server.answers, self._read_answers)

    def _watch_server(self) -> None:
        if self._ordered and not self._server_watchdog:
            self._server_watchdog = self._watchdog(
                self._server_identity, "the fork server", self._lose_server
            )

    def _call_off_server_watchdog(self) -> None:
        if self._server_watchdog:
            self._server_watchdog.cancel()
            self._server_watchdog = None

    def _call_off_watchdog(self, worker: Identity) -> None:
        if watchdog := self._watchdogs.pop(worker, None):
            watchdog.cancel()

    def _watchdog(self, process: Identity, name: str, drop: Callback) -> Watchdog:
        def give_up() -> None:
            warn(f"{name} (pid {process.pid}) is stuck")
            self._stuck_in_a_row += 1
            # Its death is not awaited, since a process that is stuck in the kernel does not die.
            process.send(signal.SIGKILL)
            drop()

        return Watchdog(self._loop, process, self._stuck_in_a_row, give_up)

    def _read_answers(self) -> None:
        assert self.server
        data = os.read(self.server.answers, ANSWER.size * 64)
        if not data:
            self._lose_server()
        for pid, start in ANSWER.iter_unpack(data):
            self._ordered -= 1
            if pid < 0:
                self._fail(explain_shortage(OSError(-pid, os.strerror(-pid)), "cannot start a worker"))
            else:
                self._watch(Identity(pid, start))
        self._call_off_server_watchdog()
        self._watch_server()

    def _watch(self, worker: Identity) -> None:
        self._watches[worker] = ExitWatch(self._loop, worker, lambda: self._spare_died(worker))
        self._watchdogs[worker] = self._watchdog(worker, "a spare worker", lambda: self._drop_spare(worker))
        if worker in self._early:
            self.connected(worker, self._early.pop(worker))

    def _drop_spare(self, worker: Identity) -> None:
        self._watches.pop(worker).cancel()
        self._call_off_watchdog(worker)

    def _spare_died(self, worker: Identity) -> None:
        self._drop_spare(worker)
        if self._ready.pop(worker, None) is None:
            self._spare_deaths += 1
            if self._spare_deaths >= _DEATHS_BEFORE_GIVING_UP:
                self._spare_deaths = 0
                self._fail(
                    "cannot start a worker: out of processes or memory; end some tasks, or raise `ulimit -u`"
                )

    def _fail(self, detail: str) -> None:
        self._failure, self._is_short = detail, True

    def _lose_server(self) -> None:
        server = self.server
        assert server
        self.dismiss()
        self._call_off_server_watchdog()
        ExitWatch(self._loop, self._server_identity, lambda: os.waitpid(server.pid, os.WNOHANG))
        for descriptor in (server.answers, server.commands, server.lifeline):
            self._loop.close(descriptor)
        for worker in list(self._watches):
            self._drop_spare(worker)
        self._ready, self._early = {}, {}
        self.server, self._ordered = None, 0
        self._server_deaths = deaths_after(self._server_deaths, self._server_started)
        warn("the fork server died; starting another")
        self._restart_timer.set(back_off(self._server_deaths))

    def _restart_server(self) -> None:
        try:
            self._attach(self._restart())
        except OSError as error:
            self._fail(explain_shortage(error, "cannot start the fork server"))
            self._server_deaths += 1
            self._restart_timer.set(back_off(self._server_deaths))


class ReusableWorkers:
    """Keeps no worker past the turn, so none lingers: each gets a task or its goodbye."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._workers: list[Spare] = []

    @property
    def has_one(self) -> bool:
        return bool(self._workers)

    def add(self, spare: Spare) -> None:
        spare.watch.callback = partial(self._workers.remove, spare)
        self._workers.append(spare)

    def take(self) -> Spare:
        return self._workers.pop()

    def dismiss(self) -> None:
        while self._workers:
            spare = self.take()
            spare.watch.cancel()
            self._server.post(spare.peer, orders.Goodbye())
