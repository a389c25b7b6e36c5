"""The supervisor's socket: checks requests, runs their handlers, parks those that wait, sends replies.

A handler that must wait is a generator. It yields the topics that it waits for, or none to give
the loop a turn, and returns its result.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable
from types import GeneratorType
from typing import Any, NamedTuple, TypeVar

import zmq

from sup.protocol import VERSION, wire
from sup.protocol.codec import conforms
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.worker.system.diagnostics import warn
from sup.worker.system.loop import Callback, Loop, Timer

T = TypeVar("T")
Waiting = Generator[Iterable[Hashable], None, T]

_MESSAGES_PER_TURN = 100
# An upgrade must be able to see and stop a supervisor of any version.
_ANY_VERSION = ("daemon.status", "daemon.stop")
_ENVELOPE = {
    "op": str,
    "id": str | None,
    "args": dict | None,
    "caller": str | None,
    "config": str | None,
    "timeout": float | None,
}


class Envelope(NamedTuple):
    peer: bytes
    id: str | None
    caller: str | None = None
    config: str | None = None


class _Parked:
    def __init__(self, envelope: Envelope, steps: Waiting[Any]) -> None:
        self.envelope, self.steps = envelope, steps
        self.topics: Iterable[Hashable] = ()
        self.expiry: Timer | None = None


def check_arguments(op: str, function: Callable[..., Any], arguments: Json, skip: int = 1) -> Json:
    """Checks them against the function's annotations, past its first `skip`. One left out is None."""
    hints = dict([*function.__annotations__.items()][skip:-1])
    for key in arguments.keys() - hints.keys():
        raise SupError(Code.BAD_MESSAGE, f"{op} has no argument {key[:40]!r}")
    for key, hint in hints.items():
        if not conforms(arguments.setdefault(key, None), hint):
            raise SupError(Code.INVALID, f"{op}: {key} must be {getattr(hint, '__name__', hint)}")
    return arguments


class Switchboard:
    def __init__(self, loop: Loop, socket_path: str) -> None:
        self._loop = loop
        self._socket = wire.router()
        self._endpoint = wire.endpoint(socket_path)
        self._handlers: dict[str, Callable[..., Any]] = {}
        self._make_call: Callable[[Envelope], object] = lambda envelope: envelope
        self._outbox: list[tuple[bytes, bytes, Callback | None]] = []
        self._parked: dict[Hashable, dict[_Parked, None]] = defaultdict(dict)
        self._calls: set[_Parked] = set()
        self._next_turn: list[_Parked] = []
        self._sweep_at = 64
        self._again = Timer(loop, self._receive)
        self._continue = Timer(loop, self._continue_calls)
        self.bind()
        loop.on_readable(self._socket.fileno(), self._receive)

    def bind(self) -> None:
        self._socket.bind(self._endpoint)

    def serve(self, handlers: dict[str, Callable[..., Any]], make_call: Callable[[Envelope], object]) -> None:
        self._handlers = handlers
        self._make_call = make_call

    def post(self, peer: bytes, message: Json, undelivered: Callback | None = None) -> None:
        """Held back until `send_posted`, which follows the commit of what the message announces."""
        self._outbox.append((peer, wire.encode(message), undelivered))

    def send_early(self, peer: bytes, message: Json) -> bool:
        """Before the commit, unless it would overtake what is posted. False if it was not sent."""
        return not self._outbox and self._send(peer, wire.encode(message))

    def send_posted(self) -> None:
        outbox, self._outbox = self._outbox, []
        for peer, data, undelivered in outbox:
            if not self._send(peer, data) and undelivered:
                undelivered()
        if len(self._calls) >= self._sweep_at:
            self._drop_abandoned_calls()
        # The descriptor signals edges only, and a send can swallow one.
        if wire.has_message(self._socket):
            self._again.set_within(0)

    def close(self) -> None:
        self._socket.close(linger=500)
        self._socket.context.term()

    def wake(self, topics: Iterable[Hashable]) -> None:
        for parked in {parked: None for topic in topics for parked in self._parked.get(topic, ())}:
            self._unpark(parked)
            self._step(parked)

    def _send(self, peer: bytes, data: bytes) -> bool:
        try:
            self._socket.send(peer, zmq.DONTWAIT | zmq.SNDMORE)
            self._socket.send(data, zmq.DONTWAIT)
        except zmq.ZMQError:
            return False  # gone, or not reading
        return True

    def _receive(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if not wire.has_message(self._socket):
                return
            peer, *frames = self._socket.recv_multipart()
            envelope = Envelope(peer, None)
            try:
                message = wire.decode(frames[0] if len(frames) == 1 else b"")
                if isinstance(message.get("id"), str):
                    envelope = Envelope(peer, message["id"])
                handler, arguments = self._check(message)
                envelope = Envelope(peer, envelope.id, message.get("caller"), message.get("config"))
                result = handler(self._make_call(envelope), **arguments)
            except Exception as error:
                self._fail(envelope, error)
                continue
            if isinstance(result, GeneratorType):
                self._begin(_Parked(envelope, result), message.get("timeout"))
            elif envelope.id is not None:
                self.post(peer, {"id": envelope.id, "result": result})

    def _check(self, message: Json) -> tuple[Callable[..., Any], Json]:
        if message.get("v") != wire.WIRE_VERSION and message.get("op") not in _ANY_VERSION:
            raise SupError(
                Code.VERSION,
                f"the running supervisor (sup {VERSION}) speaks message version {wire.WIRE_VERSION}, not "
                f"{str(message.get('v'))[:20]}; run `sup daemon stop` (tasks run on), and try again",
            )
        for key, hint in _ENVELOPE.items():
            if not conforms(message.get(key), hint):
                raise SupError(Code.BAD_MESSAGE, f"the message's {key} is missing or of the wrong type")
        op, arguments = message["op"], message.get("args") or {}
        if op not in self._handlers:
            raise SupError(Code.BAD_MESSAGE, f"unknown operation {op[:40]!r}")
        identifier = message.get("id") or ""
        if not op.startswith("worker.") and not (0 < len(identifier) <= 64 and identifier.isascii()):
            raise SupError(Code.BAD_MESSAGE, "a request needs an id of at most 64 ASCII characters")
        return self._handlers[op], check_arguments(op, self._handlers[op], arguments)

    def _begin(self, parked: _Parked, timeout: float | None) -> None:
        def expire() -> None:
            if parked in self._calls:
                self._unpark(parked)
                self._fail(parked.envelope, SupError(Code.TIMEOUT, "the wait timed out"))

        if timeout is not None:
            parked.expiry = self._loop.later(timeout, expire)
        self._step(parked)

    def _step(self, parked: _Parked) -> None:
        try:
            parked.topics = set(next(parked.steps))
        except StopIteration as finished:
            self.post(parked.envelope.peer, {"id": parked.envelope.id, "result": finished.value})
        except Exception as error:
            self._fail(parked.envelope, error)
        else:
            if not parked.topics:
                self._next_turn.append(parked)
                self._continue.set_within(0)
                return
            self._calls.add(parked)
            for topic in parked.topics:
                self._parked[topic][parked] = None
            return
        if parked.expiry:
            parked.expiry.discard()

    def _continue_calls(self) -> None:
        due, self._next_turn = self._next_turn, []
        for parked in due:
            self._step(parked)

    def _unpark(self, parked: _Parked) -> None:
        self._calls.remove(parked)
        for topic in parked.topics:
            del self._parked[topic][parked]
            if not self._parked[topic]:
                del self._parked[topic]

    def _drop_abandoned_calls(self) -> None:
        """A socket does not say when a client has gone, but it refuses a message to one."""
        for parked in list(self._calls):
            if not self._send(parked.envelope.peer, wire.encode({})):
                self._unpark(parked)
        self._sweep_at = max(64, 2 * len(self._calls))

    def _fail(self, envelope: Envelope, error: Exception) -> None:
        if not isinstance(error, SupError):
            warn("".join(traceback.format_exception(error)))
            error = SupError(Code.INTERNAL, f"the supervisor failed: {error!r}; supervisor.log has details")
        task = error.task.to_dict() if error.task else None
        self.post(envelope.peer, {"id": envelope.id, "error": error.to_dict() | {"task": task}})
