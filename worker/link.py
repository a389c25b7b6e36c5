"""Keeps a worker in touch with its home's supervisor, also after the home has been moved."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import zmq

from sup.protocol import codec, wire
from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.home import Home
from sup.protocol.messages.orders import Notice, Order, Start
from sup.protocol.messages.reports import WorkerMessage
from sup.worker.system.loop import Loop, Timer, warn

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


class SupervisorLink:
    """Holds the worker's socket. Sending never waits, and what cannot be sent yet may give way to later news.

    A connection that is lost is not made again until `connect` is called. ZeroMQ would try the same path for
    ever, and by then that may belong to another home.
    """

    def __init__(self, loop: Loop, socket_path: str, on_message: Callable[[Incoming], None]) -> None:
        self._loop = loop
        self._on_message = on_message
        self._check = Timer(loop, self._serve)
        self._unsent: dict[str, bytes] = {}  # This holds the latest message of each kind, in order.
        self._open(socket_path)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def connect(self, socket_path: str) -> None:
        """Drops the present connection, and makes one try at a new one."""
        self._loop.forget(self._socket.fileno())
        self._socket.close()
        self._open(socket_path)

    def send(self, message: WorkerMessage) -> None:
        self._unsent.pop(message.op, None)
        self._unsent[message.op] = wire.encode(wire.Envelope(op=message.op, args=message))
        self._flush()
        # The descriptor signals edges only, and a send can swallow one.
        self._check.set_within(0)

    def _open(self, socket_path: str) -> None:
        self._socket = wire.dealer()
        self._socket.set(zmq.RECONNECT_IVL, -1)
        # With this, a send fails until there is a connection, and so the message is kept for the next one.
        self._socket.set(zmq.IMMEDIATE, 1)
        self._socket.connect(wire.endpoint(socket_path))
        self._loop.on_readable(self._socket.fileno(), self._serve)
        self._check.set_within(0)

    def _flush(self) -> None:
        with contextlib.suppress(zmq.Again):
            for op, frame in list(self._unsent.items()):
                self._socket.send(frame, zmq.DONTWAIT)
                del self._unsent[op]

    def _serve(self) -> None:
        while True:
            events = int(self._socket.get(zmq.EVENTS))
            if self._unsent and events & wire.WRITABLE:
                self._flush()
            elif events & wire.READABLE:
                self._check.set_within(0)  # Should the handler raise, the other messages are still read.
                if message := _read(self._socket.recv()):
                    self._on_message(message)
            else:
                self._check.cancel()  # The socket has just been looked at, so its next change is signalled.
                return


def _read(frame: bytes) -> Incoming | None:
    try:
        fields = wire.decode(frame)
    except SupError as error:
        warn(f"a worker ignored a message: {error.message}")
        return None
    return typed_message(fields) if fields.get("v") == wire.WIRE_VERSION and "op" in fields else None


def typed_message(fields: dict[str, Any]) -> Incoming | None:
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


class Whereabouts:
    """Holds the home and the task's directory open, and finds out where they are now."""

    def __init__(self, home: str, task: Directory) -> None:
        self._task = task
        self._home = Directory(home)
        self._home.hold()

    def home(self) -> Home | None:
        """Gives the home that has the task's directory, or else the first home, or None if both are deleted."""
        with contextlib.suppress(OSError):
            path = self._task.present_path()
            home = Home(os.path.dirname(os.path.dirname(path)))
            if path == os.path.join(home.tasks, os.path.basename(self._task.path)):
                return home
        with contextlib.suppress(OSError):
            return Home(self._home.present_path())
        return None

    def close(self) -> None:
        self._home.release()
