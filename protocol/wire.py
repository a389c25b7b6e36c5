"""Messages between sup's processes, and the one place that makes their sockets."""

import json
import os
from typing import Any

import zmq

from sup.protocol.errors import Code, SupError
from sup.protocol.shapes import Json

WIRE_VERSION = 1
MESSAGE_LIMIT = 16 * 1024 * 1024

Socket = zmq.Socket[bytes]


def new_id() -> str:
    return os.urandom(12).hex()


def encode(message: Json) -> bytes:
    # ASCII escapes carry the lone surrogates that stand for bytes which are not UTF-8.
    return json.dumps({"v": WIRE_VERSION} | message, separators=(",", ":")).encode("ascii")


def decode(data: bytes) -> Json:
    try:
        message: Any = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SupError(Code.BAD_MESSAGE, f"the message is not JSON: {error}") from error
    if not isinstance(message, dict):
        raise SupError(Code.BAD_MESSAGE, "the message is not a JSON object")
    return message


def _socket(kind: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.setsockopt(zmq.LINGER, 0)
    # A stopped peer must not cost the connection.
    socket.setsockopt(zmq.HANDSHAKE_IVL, 0)
    return socket


def router() -> Socket:
    socket = _socket(zmq.ROUTER)
    socket.setsockopt(zmq.MAXMSGSIZE, MESSAGE_LIMIT)
    socket.setsockopt(zmq.ROUTER_MANDATORY, 1)
    socket.setsockopt(zmq.BACKLOG, 4096)
    # Bounds what a peer that floods, or has stopped reading, can make the supervisor hold.
    socket.setsockopt(zmq.SNDHWM, 64)
    socket.setsockopt(zmq.RCVHWM, 64)
    return socket


def dealer() -> Socket:
    socket = _socket(zmq.DEALER)
    # Slow on purpose: clients reconnect by themselves, and a new supervisor signals its workers.
    socket.setsockopt(zmq.RECONNECT_IVL, 1000)
    socket.setsockopt(zmq.RECONNECT_IVL_MAX, 600_000)
    return socket


def endpoint(socket_path: str) -> str:
    return "ipc://" + socket_path


def has_message(socket: Socket) -> bool:
    return bool(socket.getsockopt(zmq.EVENTS) & _READABLE)  # type: ignore[operator]


_READABLE = int(zmq.POLLIN)
