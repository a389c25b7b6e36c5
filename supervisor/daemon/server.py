"""Serves the supervisor's socket: runs a handler for each request, parks those that wait, and replies.

A handler that must wait is a generator. It yields the topics that it waits for, or none to give the loop a
turn, and returns its reply.
"""

import traceback
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, NoReturn, Protocol, TypeVar, get_args

import zmq

from sup.protocol import VERSION, codec, wire
from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.messages import orders
from sup.protocol.messages.daemon import GetDaemonStatus, StopDaemon
from sup.protocol.messages.reports import WorkerMessage
from sup.protocol.task import Task
from sup.protocol.text import shortened
from sup.protocol.wire import Envelope, ReplyEnvelope
from sup.supervisor.daemon.slices import Pace, Waiting, in_slices, in_turns
from sup.worker.system.loop import Callback, Loop, Timer, warn

T = TypeVar("T")

OTHER_CODE_REMEDY = "if sup was reinstalled, run `sup daemon stop` (tasks run on), and try again"

_MESSAGES_PER_TURN = 100
_FEWEST_TO_PROBE = 64
_FIRST_PART = zmq.DONTWAIT | zmq.SNDMORE
# An upgrade must be able to see and stop a supervisor of any version.
_ANY_VERSION = (GetDaemonStatus.op, StopDaemon.op)
_WORKER_MESSAGES = {kind.op: kind for kind in get_args(WorkerMessage)}


class Receiver(Protocol):
    """Is what the server hands messages to."""

    def handle(self, envelope: Envelope, notices: list[str]) -> object:
        """Gives the reply to a request, or a generator that ends in it. It may add notices for the user."""

    def hear(self, peer: bytes, message: WorkerMessage) -> None:
        """Takes a worker's message, which gets no reply."""

    def hear_of_old_caller(self, token: str) -> None:
        """Hears that a program inside this task was refused, for being of another release."""

    def note_shown(self, task: Task) -> None:
        """Hears of a record in a reply."""

    def settle(self) -> None:
        """Carries out the effects of earlier changes. It precedes each step of a handler."""


@dataclass(eq=False)
class _Parked:
    peer: bytes
    id: str | None
    steps: Waiting[Any]
    notices: list[str]
    topics: Iterable[Hashable] = ()
    expiry: Timer | None = None
    is_warned: bool = False
    is_overdue: bool = False


class Server:
    """Never waits for a peer, so a client that is slow or has stopped reading delays only itself.

    It hears workers from the start, but holds requests back until `open` is called.
    """

    def __init__(self, loop: Loop, socket_path: str, receiver: Receiver) -> None:
        self._loop = loop
        self._receiver = receiver
        self._socket = wire.router()
        self._endpoint = wire.endpoint(socket_path)
        self._outbox: list[tuple[bytes, bytes, Callback | None]] = []
        self._parked: set[_Parked] = set()
        self._by_topic: dict[Hashable, dict[_Parked, None]] = defaultdict(dict)
        self._next_turn: list[_Parked] = []
        self._probe_at = _FEWEST_TO_PROBE
        self._held: list[tuple[bytes, Envelope]] | None = []
        self._again = Timer(loop, self._receive)
        self._continue = Timer(loop, self._continue_handlers)
        self.bind()
        loop.on_readable(self._socket.fileno(), self._receive)

    def bind(self) -> None:
        self._socket.bind(self._endpoint)

    @property
    def is_open(self) -> bool:
        return self._held is None

    def open(self) -> None:
        held, self._held = self._held or [], None
        for peer, envelope in held:
            try:
                self._dispatch(peer, envelope)
            except Exception as error:
                self._fail(peer, envelope.id, error)

    @property
    def awaited_topics(self) -> Iterable[Hashable]:
        return self._by_topic.keys()

    def warn_waiters(self, topic: Hashable, warning: str) -> None:
        """Tells each request that waits for the topic, once, why it may wait for long."""
        for parked in self._by_topic.get(topic, ()):
            if not parked.is_warned:
                parked.is_warned = True
                self.post(parked.peer, wire.WaitWarning(parked.id, warning))

    def post(
        self,
        peer: bytes,
        message: wire.WaitWarning | orders.Order | orders.Notice,
        undelivered: Callback | None = None,
    ) -> None:
        """Holds a message back until `send_posted`, which follows the commit of what it announces."""
        self._outbox.append((peer, wire.encode(message), undelivered))

    def _reply(self, peer: bytes, reply: ReplyEnvelope) -> None:
        """Posts the reply, which for a long one takes several turns."""

        def encode() -> Waiting[None]:
            pieces = wire.encode_reply(reply, self._receiver.note_shown)
            data = b"".join((yield from in_slices(str.encode, pieces, Pace(fewest=4))))
            self._outbox.append((peer, data, None))

        in_turns(self._loop, encode())

    def send_early(self, peer: bytes, order: orders.Order) -> bool:
        """Sends before the commit, unless that would overtake what is posted, and says whether it did."""
        return not self._outbox and self._send(peer, wire.encode(order))

    def send_posted(self) -> None:
        outbox, self._outbox = self._outbox, []
        for peer, data, undelivered in outbox:
            if not self._send(peer, data) and undelivered:
                undelivered()
        if len(self._parked) >= self._probe_at:
            self.drop_abandoned_requests()
        # The descriptor signals edges only, and a send can swallow one.
        if wire.has_message(self._socket):
            self._again.set_within(0)

    def close(self) -> None:
        self._socket.close(linger=500)
        self._socket.context.term()

    def wake(self, topics: Iterable[Hashable]) -> bool:
        """Lets the requests that wait for the topics go on, and says whether there were any."""
        woken = {parked: None for topic in topics for parked in self._by_topic.get(topic, ())}
        for parked in woken:
            self._unpark(parked)
            self._step(parked)
        return bool(woken)

    def _send(self, peer: bytes, data: bytes) -> bool:
        try:
            self._socket.send(peer, _FIRST_PART)
            self._socket.send(data, zmq.DONTWAIT)
        except zmq.ZMQError:
            # The peer is gone, or is not reading.
            return False
        return True

    def _receive(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if not wire.has_message(self._socket):
                return
            peer, *frames = self._socket.recv_multipart()
            request_id = None
            try:
                message = wire.decode(frames[0] if len(frames) == 1 else b"")
                request_id = message["id"] if isinstance(message.get("id"), str) else None
                if message.get("v") == wire.WIRE_VERSION or message.get("op") in _ANY_VERSION:
                    self._dispatch(peer, _open_envelope(message))
                elif request_id:  # A worker's message has no id, and gets no reply.
                    self._refuse_other_release(message.get("v"), message.get("caller"))
            except Exception as error:
                self._fail(peer, request_id, error)

    def _refuse_other_release(self, version: object, caller: object) -> NoReturn:
        if isinstance(caller, str):
            self._receiver.hear_of_old_caller(caller)
        theirs = f"sup {shortened(version, 20)}" if isinstance(version, str) else "an earlier release"
        raise SupError(
            Code.VERSION,
            f"the supervisor is of sup {VERSION}, and this program uses {theirs}; upgrade the sup that it uses "
            "if you have not, and start it again. If it is the newer one, run `sup daemon stop` (tasks run on)",
        )

    def _dispatch(self, peer: bytes, envelope: Envelope) -> None:
        if kind := _WORKER_MESSAGES.get(envelope.op):
            self._receiver.hear(peer, read_arguments(kind, envelope, strict=False))
            return
        if not (envelope.id and len(envelope.id) <= 64 and envelope.id.isascii()):
            raise SupError(Code.BAD_MESSAGE, "a request needs an id of at most 64 ASCII characters")
        if envelope.op == wire.PING:
            self._reply(peer, ReplyEnvelope(envelope.id, None))
            return
        if self._held is not None and envelope.op not in _ANY_VERSION:
            self._held.append((peer, envelope))
            return
        self._receiver.settle()
        notices: list[str] = []
        result = self._receiver.handle(envelope, notices)
        if isinstance(result, GeneratorType):
            self._begin(_Parked(peer, envelope.id, result, notices), envelope.timeout)
        else:
            self._reply(peer, ReplyEnvelope(envelope.id, result, notices=notices or None))

    def _begin(self, parked: _Parked, timeout: float | None) -> None:
        def expire() -> None:
            # A request that is between two slices may have its answer without a wait.
            parked.is_overdue = True
            if parked in self._parked:
                self._unpark(parked)
                self._park(parked)

        if timeout is not None:
            parked.expiry = self._loop.later(timeout, expire)
        self._step(parked)

    def _step(self, parked: _Parked) -> None:
        self._receiver.settle()
        try:
            parked.topics = set(next(parked.steps))
        except StopIteration as finished:
            self._reply(parked.peer, ReplyEnvelope(parked.id, finished.value, notices=parked.notices or None))
        except Exception as error:
            self._fail(parked.peer, parked.id, error)
        else:
            self._park(parked)
            return
        if parked.expiry:
            parked.expiry.cancel()

    def _park(self, parked: _Parked) -> None:
        if not parked.topics:
            self._next_turn.append(parked)
            self._continue.set_within(0)
        elif parked.is_overdue:
            self._fail(parked.peer, parked.id, SupError(Code.TIMEOUT, "the wait timed out"))
        else:
            self._parked.add(parked)
            for topic in parked.topics:
                self._by_topic[topic][parked] = None

    def _unpark(self, parked: _Parked) -> None:
        self._parked.remove(parked)
        for topic in parked.topics:
            del self._by_topic[topic][parked]
            if not self._by_topic[topic]:
                del self._by_topic[topic]

    def _continue_handlers(self) -> None:
        due, self._next_turn = self._next_turn, []
        for parked in due:
            self._step(parked)

    def drop_abandoned_requests(self) -> None:
        """Probes each waiting client. A socket does not say when one has gone, but refuses a message to it."""
        for parked in list(self._parked):
            if not self._send(parked.peer, wire.encode({})):
                self._unpark(parked)
        self._probe_at = max(_FEWEST_TO_PROBE, 2 * len(self._parked))

    def _fail(self, peer: bytes, request_id: str | None, error: Exception) -> None:
        if not isinstance(error, SupError):
            warn("".join(traceback.format_exception(error)))
            error = SupError(Code.INTERNAL, f"the supervisor failed: {error!r}; supervisor.log has details")
        self._reply(peer, ReplyEnvelope(request_id, None, Fault.of(error)))


def _open_envelope(message: dict[str, Any]) -> Envelope:
    try:
        envelope = codec.decode(Envelope, message)
    except codec.ShapeError as error:
        raise SupError(Code.BAD_MESSAGE, f"the message's {error}") from error
    if not isinstance(envelope.args, dict | None):
        raise SupError(Code.BAD_MESSAGE, "the message's args must be an object")
    return envelope


def read_arguments(kind: type[T], envelope: Envelope, strict: bool) -> T:
    """Gives a message's arguments their type, or raises an error that names the one that is wrong."""
    try:
        return codec.decode(kind, envelope.args or {}, strict=strict)
    except codec.UnknownKeyError as error:
        raise SupError(Code.BAD_MESSAGE, f"{envelope.op}: {error}; {OTHER_CODE_REMEDY}") from error
    except codec.ShapeError as error:
        raise SupError(Code.INVALID, f"{envelope.op}: {error}") from error
