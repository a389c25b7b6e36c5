"""The supervisor's line to one worker: stored requests are sent until they are answered."""

import signal
import time

from sup.protocol.jsonvalues import Json
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Switchboard
from sup.worker.system.identity import ExitWatch, Identity
from sup.worker.system.loop import Callback, Loop, Timer

_FIRST_PROD = 0.5
_SLOWEST_PROD = 8.0
# How long past the grace period a worker may take to end its tree, before the supervisor does.
_STOP_PATIENCE = 30.0
_IN_FLIGHT = 16


class Contact:
    def __init__(
        self, loop: Loop, switchboard: Switchboard, row: Row, worker: Identity, on_exit: Callback
    ) -> None:
        self._switchboard = switchboard
        self._row = row
        self.worker = worker
        self.peer: bytes | None = None
        self.report_count = 0
        # Set for a worker of another release, which we know only by its files and by SIGTERM.
        self.read_files: Callback | None = None
        self._sent: set[str] = set()
        self._stop_deadline: float | None = None
        self._interval = _FIRST_PROD
        self._timer = Timer(loop, self._prod)
        self._watch = ExitWatch(loop, worker, on_exit)

    def close(self) -> None:
        self._timer.cancel()
        self._watch.cancel()

    def summon(self) -> None:
        self._timer.set(0)

    def assign(self, peer: bytes, order: Json) -> None:
        self.peer = peer
        # A spare that cannot be given its task would wait for ever.
        self._switchboard.post(peer, order, lambda: self.worker.send(signal.SIGKILL))
        self.deliver()
        self._timer.set_within(_FIRST_PROD)

    def heard_from(self, peer: bytes) -> None:
        self._interval = _FIRST_PROD
        if peer != self.peer:
            self.peer = peer
            self._sent.clear()
            self.deliver()

    def post(self, message: Json) -> None:
        if self.peer:
            self._switchboard.post(self.peer, message, self._lose_peer)

    def deliver(self) -> None:
        requests = self._row.requests[:_IN_FLIGHT]
        for request in requests:
            if request["id"] in self._sent:
                continue
            # A stop need not wait to be stored: twice is as good as once, and the exit record tells of it.
            if not (
                request["op"] == "stop" and self.peer and self._switchboard.send_early(self.peer, request)
            ):
                self.post(request)
        self._sent = {request["id"] for request in requests}
        if requests:
            self._timer.set_within(0 if self.read_files else _FIRST_PROD)

    def _lose_peer(self) -> None:
        self.peer = None
        self._timer.set_within(_FIRST_PROD)

    def _prod(self) -> None:
        """For as long as the worker owes us something: it may be stopped, or not know that we exist."""
        stop = self._row.stop
        if self.peer and self.report_count and not self._row.requests and not stop:
            return
        if stop and self._stop_deadline is None:
            self._stop_deadline = time.monotonic() + stop["grace"] + _STOP_PATIENCE
        if self._stop_deadline is not None and time.monotonic() > self._stop_deadline:
            self.worker.send(signal.SIGKILL)
        elif self.read_files:
            self.worker.send(*[signal.SIGTERM, signal.SIGCONT] if stop else [])
            self._timer.set(_FIRST_PROD)
            self.read_files()
        else:
            self.worker.send(signal.SIGCONT, *[] if self.peer else [signal.SIGUSR1])
            self._interval = min(self._interval * 2, _SLOWEST_PROD)
            self._timer.set(self._interval)
