"""Exchanges JSON-RPC messages with one agent process."""

import itertools
from collections.abc import Callable

from sup.protocol import jsonrpc
from sup.protocol.jsonrpc import LINE_LIMIT, Lines, LineTooLong, RpcError, RpcId, RpcRequest, RpcResponse
from sup.protocol.jsonvalues import Json, as_text, at_path
from sup.protocol.units import format_size
from sup.worker.system.pipes import Writer

_AUTH_REQUIRED = (-32000, 401)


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
        self._lines = Lines()
        self._ids = itertools.count(1)
        self._awaited: dict[RpcId, Callable[[RpcResponse], None]] = {}

    def call(self, method: str, params: Json, on_response: Callable[[RpcResponse], None]) -> None:
        identifier = next(self._ids)
        self._awaited[identifier] = on_response
        self.send(jsonrpc.request(identifier, method, params))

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
                self._dispatch(line)
        except LineTooLong:
            self._on_breach(f"the agent sent a message over the limit of {format_size(LINE_LIMIT)}")

    def flush(self) -> None:
        """Handles the last line of an agent that has exited, which may lack its newline."""
        if rest := self._lines.take_rest():
            self._dispatch(rest)

    def _dispatch(self, line: bytes) -> None:
        try:
            # Looking for a brace first saves parsing a flood of plain text.
            message = jsonrpc.classify(jsonrpc.load(line)) if b"{" in line[:64] else None
        except RpcError:
            message = None
        if message is None:
            self._on_stray_output(line + b"\n")
        elif isinstance(message, RpcRequest):
            self._on_call(message)
        elif on_response := self._awaited.pop(message.id, None):
            on_response(message)
