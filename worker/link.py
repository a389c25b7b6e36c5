"""Connects a worker to the supervisor, and gives each message that arrives its type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import zmq

from sup.protocol import codec, wire
from sup.protocol.orders import Notice, Order, Start
from sup.protocol.reports import WorkerMessage
from sup.worker.system.diagnostics import warn
from sup.worker.system.loop import Loop, Timer

_read_message = codec.reader(Order | Notice)
# To record a failed start needs only the task's directory and identity. These stand in for the rest.
_NOTHING_TO_RUN = {
    "spec": {"command": [], "cwd": "/"},
    "environment": {},
    "started_by": "",
    "starts_afresh": True,
    "awaited_children": [],
}


@dataclass
class UnreadableOrder:
    """Stands for an order that does not fit its type. It must be answered, or it would be sent for ever."""

    id: str
    cause: str


@dataclass
class UnreadableStart:
    """Stands for a `Start` that does not fit its type. `order` names the attempt, if that much could be read."""

    order: Start | None
    cause: str


Incoming = Order | Notice | UnreadableOrder | UnreadableStart


class Link:
    """Holds the worker's socket. Sending never waits, and may fail."""

    def __init__(self, loop: Loop, socket_path: str, on_message: Callable[[Incoming], None]) -> None:
        self._loop = loop
        self._endpoint = wire.endpoint(socket_path)
        self._on_message = on_message
        self._check = Timer(loop, self._receive)
        self._connect()

    def reconnect(self) -> None:
        self._disconnect()
        self._connect()

    def send(self, message: WorkerMessage) -> bool:
        """Returns False if the socket's queue is full."""
        try:
            self._socket.send(wire.encode(wire.Envelope(op=message.op, args=message)), zmq.DONTWAIT)
        except zmq.Again:
            return False
        finally:
            # The descriptor signals edges only, and a send can swallow one.
            self._check.set_within(0)
        return True

    def _connect(self) -> None:
        self._socket = wire.dealer()
        self._socket.connect(self._endpoint)
        self._loop.on_readable(self._socket.fileno(), self._receive)

    def _disconnect(self) -> None:
        self._loop.forget(self._socket.fileno())
        self._socket.close()

    def _receive(self) -> None:
        while wire.has_message(self._socket):
            self._check.set_within(0)  # Should the handler raise, the other messages are still read.
            fields = wire.decode(self._socket.recv())
            if fields.get("v") == wire.WIRE_VERSION and "op" in fields and (message := _typed(fields)):
                self._on_message(message)


def _typed(fields: dict[str, Any]) -> Incoming | None:
    message: Incoming | None = None
    try:
        message = _read_message(fields)
    except codec.ShapeError as error:
        cause = f"its worker cannot read the supervisor's {fields['op']!r} message: {error}"
        warn(cause)
        if fields["op"] == "start":
            bare = fields | _NOTHING_TO_RUN
            message = UnreadableStart(
                codec.decode(Start, bare) if codec.conforms(bare, Start) else None, cause
            )
        elif isinstance(fields.get("id"), str):
            message = UnreadableOrder(fields["id"], cause)
    return message
