"""Messages between sup's processes, and the one place that makes their sockets."""

import json
import os
from typing import Any, TypeVar

import zmq
from zmq.backend import Context as BareContext
from zmq.backend import Socket as BareSocket

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json, to_json

WIRE_VERSION = 1
MESSAGE_LIMIT = 16 * 1024 * 1024

_DECODER = json.JSONDecoder()

Socket = zmq.Socket[bytes]


def new_id() -> str:
    return os.urandom(12).hex()


def encode(message: Json) -> bytes:
    return to_json({"v": WIRE_VERSION} | message)


def decode(data: bytes) -> Json:
    try:
        message: Any = _DECODER.decode(data.decode())
    except (ValueError, RecursionError) as error:
        raise SupError(Code.BAD_MESSAGE, f"the message is not JSON: {error}") from error
    if not isinstance(message, dict):
        raise SupError(Code.BAD_MESSAGE, "the message is not a JSON object")
    return message


# Plain numbers: looking an enum member up writes to pages that a forked worker would otherwise share.
_EVENTS, _READABLE, _DEALER = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.DEALER)
DESCRIPTOR, AT_ONCE, MORE_FOLLOWS = int(zmq.FD), int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
# A stopped peer must not cost the connection, so the handshake has no time limit.
_COMMON = {int(zmq.LINGER): 0, int(zmq.HANDSHAKE_IVL): 0}
# The queues bound what a peer that floods, or has stopped reading, can make the supervisor hold.
_ROUTER_OPTIONS = _COMMON | {
    int(zmq.MAXMSGSIZE): MESSAGE_LIMIT,
    int(zmq.ROUTER_MANDATORY): 1,
    int(zmq.BACKLOG): 4096,
    int(zmq.SNDHWM): 64,
    int(zmq.RCVHWM): 64,
}
# Slow on purpose: clients reconnect by themselves, and a new supervisor signals its workers.
_DEALER_OPTIONS = _COMMON | {int(zmq.RECONNECT_IVL): 1000, int(zmq.RECONNECT_IVL_MAX): 600_000}

_S = TypeVar("_S", bound=BareSocket)


def _configured(socket: _S, options: dict[int, int]) -> _S:
    for option, value in options.items():
        socket.set(option, value)
    return socket


def router() -> Socket:
    return _configured(zmq.Context.instance().socket(zmq.ROUTER), _ROUTER_OPTIONS)


def dealer() -> Socket:
    return _configured(zmq.Context.instance().socket(zmq.DEALER), _DEALER_OPTIONS)


def bare_dealer(context: BareContext) -> BareSocket:
    """For a worker: without pyzmq's Python layer, each costs less memory."""
    return _configured(BareSocket(context, _DEALER), _DEALER_OPTIONS)


def endpoint(socket_path: str) -> str:
    return "ipc://" + socket_path


def has_message(socket: BareSocket) -> bool:
    return bool(int(socket.get(_EVENTS)) & _READABLE)
