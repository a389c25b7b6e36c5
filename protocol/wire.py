"""Frames the messages between sup's processes, and is the one place that makes their sockets."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import zmq

from sup.protocol import USES_LINUX, VERSION, codec
from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.task import Task
from sup.protocol.units import format_size

# Processes of two releases share files and signals, and never messages. So any message may change in any release.
WIRE_VERSION = VERSION
# The first limit is on a request's text. The second is on its frame, in which a byte of text can take six.
REQUEST_LIMIT = 16 * 1024 * 1024
MESSAGE_LIMIT = 4 * REQUEST_LIMIT
REQUESTS_PER_SOCKET = 500
# The server answers this operation by itself, with nothing but a sign of life.
PING = "ping"
_CONTEXT_THREADS = 2
_CONTEXT_DESCRIPTORS = 5
# Arithmetic on pyzmq's own flags builds an enum each time, which costs more than the call that needs it.
READABLE, WRITABLE = int(zmq.POLLIN), int(zmq.POLLOUT)

Socket = zmq.Socket[bytes]

_process_with_context: int | None = None


@dataclass(kw_only=True)
class Envelope:
    """Carries a client's request or a worker's message to the supervisor. `op` decides the type of `args`."""

    op: str
    args: Any = None
    id: str | None = None  # A request that is sent again keeps its id, so that it acts once.
    caller: str | None = None  # This is the token of the task that the client runs in.
    config: str | None = None  # This is the path of the client's settings file.
    timeout: float | None = None
    directory: str | None = None  # This tells whether a name may mean another project's task.


@dataclass
class ReplyEnvelope:
    """Carries the reply to the request with the same id. The request decides the type of `result`."""

    id: str | None
    result: Any
    error: Fault | None = None
    notices: list[str] | None = None  # The client passes these on to its user.


@dataclass
class WaitWarning:
    """Tells a client why the request with the id `about` may wait for long. Its reply is still to come."""

    about: str | None
    warning: str


def new_id() -> str:
    return os.urandom(12).hex()


def encode(message: object) -> bytes:
    """Writes a dataclass or a dict as one frame, with the message version."""
    fields = message if isinstance(message, dict) else codec.as_dict(message)
    return codec.encode({"v": WIRE_VERSION} | fields).encode("ascii")


def encode_reply(reply: ReplyEnvelope, on_record: Callable[[Task], None]) -> Iterator[str]:
    """Writes a reply's frame piece by piece, and shows each record in it to the callback."""

    def lay_out(part: object) -> codec.Json:
        if isinstance(part, Task):
            on_record(part)
        return codec.as_dict(part)

    rest = {"v": WIRE_VERSION} | codec.as_dict(reply)
    del rest["result"]
    yield "".join(codec.encode_in_pieces(rest, lay_out)).removesuffix("}") + ',"result":'
    yield from codec.encode_in_pieces(reply.result, lay_out)
    yield "}"


def encode_request(envelope: Envelope) -> bytes:
    """Writes a client's request, or refuses it, since ZeroMQ would drop one that is too large in silence."""
    data = encode(envelope)
    if len(data) > REQUEST_LIMIT and (len(data) > MESSAGE_LIMIT or _size_of(decode(data)) > REQUEST_LIMIT):
        raise SupError(
            Code.TOO_LARGE,
            f"the request is over the limit of {format_size(REQUEST_LIMIT)}; send less at a time",
        )
    return data


def text_size(text: str) -> int:
    """Counts bytes of UTF-8, as stated limits do. What stands for a byte that was not UTF-8 counts as one."""
    return len(text.replace("\ufffd", "?").encode("utf-8", "replace"))


def _size_of(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_size_of, [*value, *value.values()]))
    return sum(map(_size_of, value)) if isinstance(value, list) else text_size(str(value))


def decode(data: bytes) -> dict[str, Any]:
    """Parses one frame. The receiver looks at its version `v`, and then has the codec give it a type."""
    try:
        message: Any = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise SupError(Code.BAD_MESSAGE, f"the message is not JSON: {error}") from error
    if not isinstance(message, dict):
        raise SupError(Code.BAD_MESSAGE, "the message is not a JSON object")
    return message


def check_resources(descriptors: int) -> None:
    """Raises unless so many descriptors can be had, and what a first socket needs besides.

    ZeroMQ aborts the process when it cannot make its threads or their descriptors.
    """
    global _process_with_context
    is_first = _process_with_context != os.getpid()
    _check_descriptors(descriptors + _CONTEXT_DESCRIPTORS * is_first)
    if is_first:
        _check_threads(_CONTEXT_THREADS)
    _process_with_context = os.getpid()


def _check_descriptors(count: int) -> None:
    with contextlib.ExitStack() as opened:
        try:
            for _ in range(count):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            raise SupError(
                Code.UNAVAILABLE,
                f"cannot open the {count} file descriptors that a socket needs ({error.strerror}); "
                "close some, or raise `ulimit -n`",
            ) from error


def _check_threads(count: int) -> None:
    over = threading.Event()
    threads = [threading.Thread(target=over.wait) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
    except RuntimeError as error:
        raise SupError(
            Code.UNAVAILABLE,
            f"cannot start the {count} threads that a socket needs, as it is out of processes or memory; "
            "end some processes with `kill`, or raise `ulimit -u` or `ulimit -v`",
        ) from error
    finally:
        over.set()
    for thread in threads:
        thread.join()
        # The kernel goes on counting a thread for a moment after Python has seen it end.
        while USES_LINUX and os.path.exists(f"/proc/self/task/{thread.native_id}"):
            time.sleep(0)


def _socket(kind: zmq.SocketType) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.set(zmq.LINGER, 0)
    # A stopped peer must not cost the connection, so the handshake has no time limit.
    socket.set(zmq.HANDSHAKE_IVL, 0)
    return socket


def router() -> Socket:
    """Makes the supervisor's socket."""
    check_resources(descriptors=2)
    socket = _socket(zmq.ROUTER)
    socket.set(zmq.ROUTER_MANDATORY, 1)
    socket.set(zmq.BACKLOG, 4096)
    # These bound what a peer that floods, or has stopped reading, can make the supervisor hold.
    socket.set(zmq.MAXMSGSIZE, MESSAGE_LIMIT)
    socket.set(zmq.RCVHWM, 64)
    # A reply past this is dropped. A client's waits may all end at once, each behind a probe or two.
    socket.set(zmq.SNDHWM, 6 * REQUESTS_PER_SOCKET)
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
    return bool(int(socket.get(zmq.EVENTS)) & READABLE)
