"""Frames the messages between sup's processes, and is the one place that makes their sockets."""

import json
import os
from dataclasses import dataclass
from typing import Any

import zmq

from sup.protocol import codec
from sup.protocol.errors import Code, Fault, SupError

WIRE_VERSION = 1
MESSAGE_LIMIT = 16 * 1024 * 1024

Socket = zmq.Socket[bytes]


@dataclass(kw_only=True)
class Envelope:
    """Carries a client's request or a worker's message to the supervisor. `op` decides the type of `args`."""

    op: str
    args: Any = None
    id: str | None = None  # A request that is sent again keeps its id, so that it acts once.
    caller: str | None = None  # This is the token of the task that the client runs in.
    config: str | None = None  # This is the path of the client's settings file.
    timeout: float | None = None


@dataclass
class ReplyEnvelope:
    """Carries the reply to the request with the same id. The request decides the type of `result`."""

    id: str | None
    result: Any
    error: Fault | None = None


def new_id() -> str:
    return os.urandom(12).hex()


def encode(message: object) -> bytes:
    """Writes a dataclass or a dict as one frame, with the message version."""
    fields = message if isinstance(message, dict) else codec.as_dict(message)
    return codec.encode({"v": WIRE_VERSION} | fields).encode("ascii")


def decode(data: bytes) -> dict[str, Any]:
    """Parses one frame. The receiver looks at its version `v`, and then has the codec give it a type."""
    try:
        message: Any = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise SupError(Code.BAD_MESSAGE, f"the message is not JSON: {error}") from error
    if not isinstance(message, dict):
        raise SupError(Code.BAD_MESSAGE, "the message is not a JSON object")
    return message


def _socket(kind: zmq.SocketType) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.set(zmq.LINGER, 0)
    # A stopped peer must not cost the connection, so the handshake has no time limit.
    socket.set(zmq.HANDSHAKE_IVL, 0)
    return socket


def router() -> Socket:
    """Makes the supervisor's socket."""
    socket = _socket(zmq.ROUTER)
    socket.set(zmq.ROUTER_MANDATORY, 1)
    socket.set(zmq.BACKLOG, 4096)
    # These bound what a peer that floods, or has stopped reading, can make the supervisor hold.
    socket.set(zmq.MAXMSGSIZE, MESSAGE_LIMIT)
    socket.set(zmq.SNDHWM, 64)
    socket.set(zmq.RCVHWM, 64)
    return socket


def dealer() -> Socket:
    """Makes the socket of a client or a worker."""
    socket = _socket(zmq.DEALER)
    # ZeroMQ may retry slowly, since clients reconnect by themselves and a new supervisor signals its workers.
    socket.set(zmq.RECONNECT_IVL, 1000)
    socket.set(zmq.RECONNECT_IVL_MAX, 600_000)
    return socket


def endpoint(socket_path: str) -> str:
    return "ipc://" + socket_path


def has_message(socket: Socket) -> bool:
    return bool(int(socket.get(zmq.EVENTS)) & zmq.POLLIN)
