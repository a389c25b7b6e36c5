"""Keeps the supervisor in touch with one worker, for as long as that worker owes it something."""

import signal
import time
from abc import ABC, abstractmethod

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.home import Home
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Report
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Server
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Callback, Loop, Timer

_FIRST_RETRY = 0.5
_SLOWEST_RETRY = 4.0
# A worker may take this long to answer an order to stop, and this long past the grace period to end its
# tree. Then the supervisor ends both.
_ANSWER_PATIENCE = 10.0
_STOP_PATIENCE = 30.0
_PINGS_TO_MISS = 3
_ORDERS_IN_FLIGHT = 16


class WorkerLink:
    """Stands for a live worker. It takes that worker's reports, and by itself sends and signals nothing."""

    def __init__(self, row: Row, worker: Identity) -> None:
        self.worker = worker
        self._row = row
        self._report_count = 0
        # This holds only for a worker that this supervisor gave the task, while nobody may yet signal it for that.
        self.may_reuse = False

    @property
    def is_up_to_date(self) -> bool:
        """Says whether the row has all that the worker can be expected to tell."""
        return True

    def obstacle(self) -> SupError | None:
        """Says why an order would not be carried out now."""
        return None

    def accepts(self, peer: bytes, report: Report) -> bool:
        """Takes note of a report, unless it is an earlier worker's or was overtaken on another connection."""
        if report.worker != self.worker or report.count <= self._report_count:
            return False
        self._report_count = report.count
        return True

    def note_answer(self) -> None:
        """Notes that the worker has answered something."""

    def post(self, message: orders.Order | orders.Notice) -> bool:
        """Sends a message once, and says whether the worker could be reached."""
        return False

    def deliver(self) -> None:
        """Sees to the row's orders."""

    def check_on(self) -> None:
        """Makes sure that the worker is at work. It is called every few seconds while the task is awaited."""

    def close(self) -> None:
        """Gives up the link's timers."""


class ForeignLink(WorkerLink):
    """Stands for a worker that serves another directory, and so may not even be sent a signal from here.

    Its own supervisor may give it another task, of which nothing tells this one. `look` is called to find that out.
    """

    def __init__(self, loop: Loop, home: Home, row: Row, worker: Identity, look: Callback) -> None:
        super().__init__(row, worker)
        self._home = home
        self._look = look
        self._timer = Timer(loop, self._look_again)
        self._timer.set(_FIRST_RETRY)

    def _look_again(self) -> None:
        self._timer.set(_FIRST_RETRY)
        self._look()

    def close(self) -> None:
        self._timer.cancel()

    def obstacle(self) -> SupError:
        return SupError(
            Code.FOREIGN_HOME,
            f"the worker of {TASK} does not serve this home's files, which were copied, moved to "
            f"another disk or deleted; use the home that started it, "
            f"or end it with {self._home.advice(f'kill {self.worker.pid}')}",
            self._row.task,
        )


class OwnLink(WorkerLink, ABC):
    """Checks on a worker of this home by a timer, and kills one that does not carry out a stop."""

    def __init__(self, loop: Loop, row: Row, worker: Identity) -> None:
        super().__init__(row, worker)
        self._timer = Timer(loop, self._check)
        self._interval = _FIRST_RETRY
        self._stopping_for = 0.0
        self._stop_checked_at: float | None = None

    @abstractmethod
    def _retry(self) -> None:
        """Does what may get an answer from the worker, and sets the timer again if one is still owed."""

    def _ignores_stop(self) -> bool:
        stop = self._row.state.stop
        return stop is not None and self._stopping_for > stop.grace + _STOP_PATIENCE

    def send_signals(self, *signals: int) -> None:
        """Signals the worker. A signal names no task, and may be acted on late, so the worker gets no other."""
        self.may_reuse = False
        self.worker.send(*signals)

    def check_now(self) -> None:
        self._timer.set(0)

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if self._row.state.stop:
            now = time.monotonic()
            # Time in which the supervisor itself stood still does not count against the worker.
            self._stopping_for += min(now - (self._stop_checked_at or now), self._interval)
            self._stop_checked_at = now
        if self._ignores_stop():
            self.send_signals(signal.SIGKILL)
        else:
            self._retry()


class SocketLink(OwnLink):
    """Sends a worker its orders, and sends them again whenever it has connected anew."""

    def __init__(self, loop: Loop, server: Server, row: Row, worker: Identity) -> None:
        super().__init__(loop, row, worker)
        self._server = server
        self._peer: bytes | None = None
        self._sent: set[str] = set()
        self._missed_pings = 0
        self._is_heard_while_stopping = False

    @property
    def is_up_to_date(self) -> bool:
        return self._report_count > 0

    def obstacle(self) -> SupError | None:
        if self._missed_pings <= _PINGS_TO_MISS:
            return None
        message = f"the worker of {TASK} (pid {self.worker.pid}) does not answer; `sup kill {TASK}` ends both"
        return SupError(Code.UNAVAILABLE, message, self._row.task)

    def assign(self, peer: bytes, start: orders.Start) -> None:
        self._peer, self.may_reuse = peer, True
        # A spare that cannot be given its task would wait for ever.
        self._server.post(peer, start, lambda: self.send_signals(signal.SIGKILL))
        self.deliver()
        self._timer.set_within(_FIRST_RETRY)

    def accepts(self, peer: bytes, report: Report) -> bool:
        if not super().accepts(peer, report):
            return False
        self.note_answer()
        self._interval = _FIRST_RETRY
        if peer != self._peer:
            self._peer = peer
            self._sent.clear()
            self.deliver()
        return True

    def note_answer(self) -> None:
        self._missed_pings = 0
        self._is_heard_while_stopping = self._row.state.stop is not None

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

    def check_on(self) -> None:
        if self._missed_pings:
            self.send_signals(signal.SIGCONT)
        # One ping is enough for a worker that is stuck, and more would fill the socket's queue.
        if self._missed_pings <= _PINGS_TO_MISS:
            self.post(orders.Ping())
        self._missed_pings += 1

    def _ignores_stop(self) -> bool:
        is_unanswered = not self._is_heard_while_stopping and self._stopping_for > _ANSWER_PATIENCE
        return is_unanswered or super()._ignores_stop()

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
        self.send_signals(signal.SIGCONT)
        if not self._peer:
            self.send_signals(signal.SIGUSR1)
            if self._stopping_for > _ANSWER_PATIENCE / 2:
                # A worker that cannot find the socket, as after a move of the home, still takes this signal.
                self.send_signals(signal.SIGTERM)
        self._interval = min(self._interval * 2, _SLOWEST_RETRY)
        self._timer.set(self._interval)
