"""Exchanges JSON-RPC messages with one agent process."""

import itertools
from collections.abc import Callable, Iterable
from typing import TypeVar

from sup.protocol import jsonrpc
from sup.protocol.jsonrpc import LINE_LIMIT, LineSplitter, LineTooLong, RpcError, RpcRequest, RpcResponse
from sup.protocol.jsonvalues import Json, as_object, as_text, at_path
from sup.protocol.units import format_size
from sup.worker.agent.choosing import Steps
from sup.worker.agent.framing import Framing, Message
from sup.worker.system.pipes import Writer

_AUTH_REQUIRED = (-32000, 401)

_Result = TypeVar("_Result")


def needs_login(error: RpcError) -> bool:
    return error.code in _AUTH_REQUIRED


def explain(error: RpcError) -> str:
    """Words an agent's error, with the details that many agents put in its data."""
    details = (
        as_text(error.data)
        or as_text(at_path(error.data, "details"))
        or as_text(at_path(error.data, "message"))
    )
    message = str(error) or f"error {error.code}"
    return f"{message}: {details}" if details and details not in message else message


class Peer:
    """Matches responses to calls, and hands on the agent's own calls and the lines that are no messages.

    `on_breach` is told when the agent passes a limit on the size of its messages or of its unread input.
    """

    def __init__(
        self,
        writer: Writer,
        on_call: Callable[[RpcRequest], None],
        on_stray_output: Callable[[bytes], None],
        on_breach: Callable[[str], None],
    ) -> None:
        self._writer = writer
        self._on_call = on_call
        self._on_stray_output = on_stray_output
        self._on_breach = on_breach
        self._lines = LineSplitter()
        self._framing = Framing()
        self._ids = itertools.count(1)
        self._awaited: dict[str, Callable[[RpcResponse], None]] = {}

    def call(self, method: str, params: Json, on_response: Callable[[RpcResponse], None]) -> None:
        identifier = next(self._ids)
        self._awaited[str(identifier)] = on_response
        self.send(jsonrpc.request(identifier, method, params))

    def run(self, steps: Steps[_Result], done: Callable[[_Result], None]) -> None:
        """Makes the calls that the steps ask for, each after the response to the last."""

        def advance(response: RpcResponse | None) -> None:
            try:
                if response is None:
                    method, params = next(steps)
                elif response.error:
                    method, params = steps.throw(response.error)
                else:
                    method, params = steps.send(as_object(response.result))
            except StopIteration as finished:
                done(finished.value)
            else:
                self.call(method, params, advance)

        advance(None)

    def send(self, message: Json) -> None:
        if self._writer.backlog > LINE_LIMIT:
            self._on_breach(f"the agent has left {format_size(LINE_LIMIT)} of its input unread")
        else:
            self._writer.write(jsonrpc.encode(message))

    def forget_calls(self) -> None:
        self._awaited.clear()

    def feed(self, data: memoryview) -> None:
        try:
            for line in self._lines.feed(bytes(data)):
                self._dispatch(self._framing.read(line))
        except LineTooLong:
            self._on_breach(f"the agent sent a message over the limit of {format_size(LINE_LIMIT)}")

    def flush(self) -> None:
        """Handles the last line of an agent that has exited, which may lack its newline."""
        if rest := self._lines.take_rest():
            self._dispatch(self._framing.read(rest))
        self._dispatch(self._framing.flush())

    def _dispatch(self, parts: Iterable[Message | bytes]) -> None:
        for part in parts:
            if isinstance(part, bytes):
                self._on_stray_output(part)
            elif isinstance(part, RpcRequest):
                self._on_call(part)
            # Some agents answer with the id as a string.
            elif on_response := self._awaited.pop(str(part.id), None):
                on_response(part)
