"""Sends each of this supervisor's own tasks to the host that runs it: this machine, or its Slurm cluster."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sup.protocol.errors import SupError
from sup.protocol.home import Home
from sup.protocol.messages import orders
from sup.protocol.messages.queries import ProcessInfo
from sup.supervisor.daemon.host import Host
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop

if TYPE_CHECKING:
    from sup.supervisor.daemon.slurm.host import SlurmHost


class OwnHosts:
    """Implements `Host`. The files of a Slurm job lie in this home too, so the local host looks after them."""

    def __init__(self, loop: Loop, home: Home, table: Table, local: Host) -> None:
        self._loop, self._home, self._table, self._local = loop, home, table, local
        self._slurm: SlurmHost | None = None

    def _slurm_host(self) -> "SlurmHost":
        # Most homes have no Slurm job, and this would slow the start of each supervisor.
        from sup.supervisor.daemon.slurm.host import SlurmHost

        self._slurm = self._slurm or SlurmHost(self._loop, self._home, self._table)
        return self._slurm

    def _host_of(self, row: Row) -> "Host | SlurmHost":
        return self._slurm_host() if row.spec.is_for_slurm else self._local

    def recover(self, is_new_place: bool) -> None:
        self._local.recover(is_new_place)
        for row in list(self._table.active.values()):
            if row.has_processes and row.spec.is_for_slurm:
                self._slurm_host().recover(row, is_new_place)

    @property
    def is_up_to_date(self) -> bool:
        return self._local.is_up_to_date

    def launch(self, row: Row) -> None:
        self._host_of(row).launch(row)

    def start_launched(self) -> None:
        self._local.start_launched()
        if self._slurm:
            self._slurm.start_launched()

    def deliver(self, row: Row) -> None:
        self._host_of(row).deliver(row)

    def post(self, row: Row, message: orders.Keys | orders.Watch) -> bool:
        return self._host_of(row).post(row, message)

    def obstacle(self, row: Row) -> SupError | None:
        return self._host_of(row).obstacle(row)

    def stop(self, row: Row, grace: float) -> None:
        self._host_of(row).stop(row, grace)

    def check_on(self, rows: Iterable[Row]) -> None:
        self._local.check_on(rows)

    def processes(self, rows: Iterable[Row], with_commands: bool) -> dict[str, list[ProcessInfo]]:
        return self._local.processes(rows, with_commands)

    def shortfalls(self, row: Row) -> list[str]:
        return self._local.shortfalls(row)

    def free_numbers(self, first: int) -> Iterator[int]:
        return self._local.free_numbers(first)

    def check_files(self, row: Row) -> None:
        self._local.check_files(row)

    def last_output(self, row: Row, lines: int, size: int) -> str:
        return self._local.last_output(row, lines, size)

    def delete(self, row: Row) -> None:
        self._local.delete(row)
