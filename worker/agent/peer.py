"""Exchanges JSON-RPC messages with one agent process."""

import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

from sup.protocol import jsonrpc
from sup.protocol.codec import Json, as_object, as_text, at_path
from sup.protocol.jsonrpc import LINE_LIMIT, LineSplitter, LineTooLong, RpcError, RpcRequest, RpcResponse
from sup.protocol.units import format_size
from sup.worker.system.pipes import Writer

Message = RpcRequest | RpcResponse

_START = re.compile(r'\{\s*"(?:jsonrpc|id|method|params|result|error)"')
# Each false start may be read to the end of its line, so their number bounds the cost of a line.
_MOST_FALSE_STARTS = 4
_LARGEST_INDENTED = 1024 * 1024
_AUTH_REQUIRED = (-32000, 401)

_Result = TypeVar("_Result")
# Steps yield the method and parameters of each call, and are sent its result or thrown its error.
Steps = Generator[tuple[str, Json], Json, _Result]


class Framing:
    """Sorts lines into messages and stray output.

    It copes with other text on a message's line, such as an escape sequence, with several messages on one line,
    with a message that is indented over many lines, and with bytes that are not UTF-8.
    """

    def __init__(self) -> None:
        self._indented = bytearray()

    def read(self, line: bytes) -> Iterator[Message | bytes]:
        """Yields the line's messages, and as bytes whatever else it holds."""
        if self._indented and (line[:1].isspace() or line.startswith(b"}")):
            self._indented += line + b"\n"
            if line.startswith(b"}") or len(self._indented) > _LARGEST_INDENTED:
                yield from self.flush()
            return
        yield from self.flush()
        if line.strip() == b"{":
            self._indented += line + b"\n"
        else:
            yield from _split(line)

    def flush(self) -> Iterator[Message | bytes]:
        """Yields what has been kept as the beginning of an indented message."""
        text, self._indented = bytes(self._indented).removesuffix(b"\n"), bytearray()
        if text:
            yield from _split(text)


def _split(line: bytes) -> Iterator[Message | bytes]:
    # Looking for a brace first saves decoding a flood of plain text.
    if b"{" not in line:
        yield line + b"\n"
        return
    text = line.decode(errors="replace")
    taken = position = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (start := _next_start(text, position)) is not None:
        try:
            value, position = jsonrpc.load_from(text, start)
            message = jsonrpc.classify(value)
        except RpcError:
            false_starts, position = false_starts + 1, max(position, start + 1)
            continue
        # JSON in the middle of a line may be a log's, unless it names the protocol.
        if start == 0 or "jsonrpc" in value:
            yield from _stray(text[taken:start])
            yield message
            taken = position
    yield from _stray(text[taken:]) if taken else [line + b"\n"]


def _next_start(text: str, position: int) -> int | None:
    if position == 0 and text.startswith("{"):
        return 0
    found = _START.search(text, position)
    return found.start() if found else None


def _stray(text: str) -> Iterator[bytes]:
    """Yields the text around a message, unless that is only a byte order mark or the marks of a batch."""
    if text.strip(" \t\r\n\ufeff[],"):
        yield text.encode() + b"\n"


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
