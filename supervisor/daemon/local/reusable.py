"""Holds the workers that have ended a task in this turn of the loop, and have offered to run another."""

from functools import partial

from sup.protocol.messages import orders
from sup.supervisor.daemon.local.spares import Spare
from sup.supervisor.daemon.server import Server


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
