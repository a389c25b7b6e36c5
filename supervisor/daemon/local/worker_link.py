"""Keeps the supervisor in touch with one worker, for as long as that worker owes it something."""

import signal
import time
from abc import ABC, abstractmethod

from sup.protocol import orders
from sup.protocol.errors import Code, Fault
from sup.protocol.lifecycle import Status
from sup.protocol.reports import Answer, Report
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Running
from sup.supervisor.daemon.server import Server
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer

_FIRST_RETRY = 0.5
_SLOWEST_RETRY = 8.0
# A worker may take this long past the grace period to end its tree, before the supervisor does it.
_STOP_PATIENCE = 30.0
_ORDERS_IN_FLIGHT = 16
_OTHER_RELEASE = "it was started by another release of sup, and can only be waited for or killed"


class WorkerLink(ABC):
    """Checks on a worker by a timer, and kills one that does not carry out a stop."""

    def __init__(self, loop: Loop, row: Row, worker: Identity) -> None:
        self.worker = worker
        self._row = row
        self._timer = Timer(loop, self._check)
        self._stop_deadline: float | None = None

    @abstractmethod
    def deliver(self) -> None:
        """Sees to the row's orders."""

    @abstractmethod
    def _retry(self) -> None:
        """Does what may get an answer from the worker, and sets the timer again if one is still owed."""

    def check_now(self) -> None:
        self._timer.set(0)

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        stop = self._row.state.stop
        if stop and self._stop_deadline is None:
            self._stop_deadline = time.monotonic() + stop.grace + _STOP_PATIENCE
        if self._stop_deadline is not None and time.monotonic() > self._stop_deadline:
            self.worker.send(signal.SIGKILL)
        else:
            self._retry()


class SocketLink(WorkerLink):
    """Sends a worker its orders, and sends them again whenever it has connected anew."""

    def __init__(self, loop: Loop, server: Server, row: Row, worker: Identity) -> None:
        super().__init__(loop, row, worker)
        self._server = server
        self._peer: bytes | None = None
        self._report_count = 0
        self._sent: set[str] = set()
        self._interval = _FIRST_RETRY

    def assign(self, peer: bytes, start: orders.Start) -> None:
        self._peer = peer
        # A spare that cannot be given its task would wait for ever.
        self._server.post(peer, start, lambda: self.worker.send(signal.SIGKILL))
        self.deliver()
        self._timer.set_within(_FIRST_RETRY)

    def accepts(self, peer: bytes, report: Report) -> bool:
        """Takes note of a report, unless it is an earlier worker's or was overtaken on another connection."""
        if report.worker != self.worker or report.count <= self._report_count:
            return False
        self._report_count, self._interval = report.count, _FIRST_RETRY
        if peer != self._peer:
            self._peer = peer
            self._sent.clear()
            self.deliver()
        return True

    def post(self, message: orders.Order | orders.Notice) -> bool:
        if self._peer:
            self._server.post(self._peer, message, self._lose_peer)
        return self._peer is not None

    def deliver(self) -> None:
        pending = self._row.state.orders[:_ORDERS_IN_FLIGHT]
        for order in pending:
            if order.id not in self._sent and not self._send_stop_early(order):
                self.post(order)
        self._sent = {order.id for order in pending}
        if pending:
            self._timer.set_within(_FIRST_RETRY)

    def _send_stop_early(self, order: orders.Order) -> bool:
        """Sends a stop before it is stored, since twice is as good as once and the exit record tells of it."""
        return (
            isinstance(order, orders.Stop)
            and self._peer is not None
            and self._server.send_early(self._peer, order)
        )

    def _lose_peer(self) -> None:
        self._peer = None
        self._timer.set_within(_FIRST_RETRY)

    def _retry(self) -> None:
        state = self._row.state
        if self._peer and self._report_count and not state.orders and not state.stop:
            return
        # The worker may be stopped, or may not know that this supervisor exists.
        self.worker.send(signal.SIGCONT)
        if not self._peer:
            self.worker.send(signal.SIGUSR1)
        self._interval = min(self._interval * 2, _SLOWEST_RETRY)
        self._timer.set(self._interval)


class FileLink(WorkerLink):
    """Follows a worker of another message version through its files, and stops it with SIGTERM."""

    def __init__(self, loop: Loop, table: Table, row: Row, worker: Identity, files: TaskFiles) -> None:
        super().__init__(loop, row, worker)
        self._table = table
        self._files = files

    def deliver(self) -> None:
        self.check_now()

    def _retry(self) -> None:
        row = self._row
        self._timer.set(_FIRST_RETRY)
        if isinstance(row.state.phase, Running) and (record := self._files.read_record()):
            self._table.apply(row, facts.Reported(record))
        # A task that is queued again must lose its leftovers first.
        if row.state.stop or row.status == Status.QUEUED:
            self.worker.send(signal.SIGTERM, signal.SIGCONT)
        for order in row.state.orders:
            self._table.apply(
                row, facts.Answered(order.id, Answer(error=Fault(Code.VERSION, _OTHER_RELEASE)))
            )
        # The log may have grown.
        self._table.changed_topics.add(row)
