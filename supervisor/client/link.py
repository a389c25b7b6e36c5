"""Carries the requests of many threads over one socket, and hands each thread its reply."""

import os
import select
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import zmq

from sup.protocol import codec, wire
from sup.protocol.home import Home
from sup.protocol.seats import take_seat

# The socket, its connection, its seat, the two ends of its monitor and the two ends of the pipe take one each.
_DESCRIPTORS = 7
_LEAST_TIME_BETWEEN_PINGS = 2.0


@dataclass(eq=False)
class _Pending:
    reply: dict[str, Any] | None = None
    warning: str | None = None
    woken: threading.Event = field(default_factory=threading.Event)


class SharedSocket:
    """Holds one socket, and a monitor that tells when the process at its other end has gone.

    It has no thread of its own. One of the waiting threads is the reader, which sleeps on the sockets'
    descriptors and wakes the others. The sockets themselves are used only under the lock, and never block.
    """

    def __init__(self, home: Home, is_shared: bool, is_wait: bool) -> None:
        home.check_socket_directory()
        wire.check_resources(_DESCRIPTORS)
        self._seat = take_seat(home.socket, is_wait)
        self.is_shared = is_shared
        self.is_down = False
        self.was_refused = False  # Nobody was listening, so nothing that was sent can have arrived.
        self.heard_at = self._pinged_at = 0.0
        self._lock = threading.RLock()
        self._pending: dict[str, _Pending] = {}
        self._reader: _Pending | None = None
        self._socket = wire.dealer()
        self._socket.set(zmq.SNDHWM, 0)
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED)
        self._woken, self._waking = os.pipe()
        os.set_blocking(self._waking, False)
        self._poller = select.poll()
        for descriptor in (self._socket.fileno(), self._monitor.fileno(), self._woken):
            self._poller.register(descriptor, select.POLLIN)
        self._socket.connect(wire.endpoint(home.socket))

    def send(self, request_id: str, data: bytes) -> bool:
        """Sends a request, unless the link is down or full. The caller must `finish` it in either case."""
        with self._lock:
            self._pending[request_id] = _Pending()
            if len(self._pending) > (wire.REQUESTS_PER_SOCKET if self.is_shared else 1):
                del self._pending[request_id]
                return False
            self._receive()
            if self.is_down:
                return False
            self._send(data)
            return True

    def ping(self) -> None:
        """Asks for a sign of life, which will show in `heard_at`."""
        with self._lock:
            now = time.monotonic()
            is_due = self._pinged_at <= self.heard_at and now - self._pinged_at > _LEAST_TIME_BETWEEN_PINGS
            if is_due and not self.is_down:
                self._pinged_at = now
                self._send(wire.encode(wire.Envelope(op=wire.PING, id=wire.new_id())))

    def reply_to(self, request_id: str, until: float) -> dict[str, Any] | None:
        """Waits for the reply. Gives None once the link is down, or the monotonic time has come."""
        pending = self._pending[request_id]
        while True:
            with self._lock:
                self._receive(awake=pending)
                left = until - time.monotonic()
                if pending.reply is not None or self.is_down or left <= 0:
                    return pending.reply
                self._reader = self._reader or pending
                pending.woken.clear()
            if self._reader is not pending:
                pending.woken.wait(left)
            elif self._woken in dict(self._poller.poll(left * 1000)):
                os.read(self._woken, 4096)

    def warning_about(self, request_id: str) -> str | None:
        """Gives the supervisor's reason why the request may wait for long, if it has sent one."""
        return self._pending[request_id].warning

    def finish(self, request_id: str) -> None:
        """Forgets a request, whether or not it was answered."""
        with self._lock:
            if (pending := self._pending.pop(request_id, None)) is None:
                return
            if self._reader in (pending, None):
                self._reader = None
                if heir := next((other for other in self._pending.values() if other.reply is None), None):
                    heir.woken.set()
            # Closing the socket is the only way to make the supervisor drop a wait that was given up.
            if not self._pending and (self.is_down or pending.reply is None):
                self.close()

    def close(self) -> None:
        """Ends every wait. The sockets are closed when the last request is finished."""
        with self._lock:
            self._go_down()
            if not self._pending and not self._socket.closed:
                self._socket.disable_monitor()
                self._monitor.close(linger=0)
                self._socket.close()
                os.close(self._woken)
                os.close(self._waking)
                if self._seat is not None:
                    os.close(self._seat)

    def _send(self, data: bytes) -> None:
        self._socket.send(data)
        self._receive()  # The descriptor signals edges only, and a send can swallow one.

    def _receive(self, awake: _Pending | None = None) -> None:
        if self.is_down:
            return
        # The monitor comes first, so that a reply which the supervisor sent before it left is still read.
        has_gone = wire.has_message(self._monitor)
        while wire.has_message(self._socket):
            reply = wire.decode(self._socket.recv())
            self.heard_at = time.monotonic()
            if pending := self._pending.get(str(reply.get("id"))):
                pending.reply = reply
                if pending is not awake:
                    self._wake(pending)
            elif pending := self._pending.get(str(reply.get("about"))):
                pending.warning = codec.decode(wire.WaitWarning, reply).warning
        if has_gone:
            # pyzmq's own parser of events would import asyncio.
            event = int.from_bytes(self._monitor.recv()[:2], sys.byteorder)
            self.was_refused = event == zmq.EVENT_CLOSED
            self._go_down()

    def _go_down(self) -> None:
        if not self.is_down:
            self.is_down = True
            for pending in self._pending.values():
                self._wake(pending)

    def _wake(self, pending: _Pending) -> None:
        if pending is self._reader:
            os.write(self._waking, b"x")
        else:
            pending.woken.set()
