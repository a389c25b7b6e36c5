"""Finds the messages in the lines of an agent's stdout, also where the agent does not keep to one a line."""

import re
from collections.abc import Iterator

from sup.protocol import jsonrpc
from sup.protocol.jsonrpc import RpcError, RpcRequest, RpcResponse

Message = RpcRequest | RpcResponse

_START = re.compile(r'\{\s*"(?:jsonrpc|id|method|params|result|error)"')
# Each false start may be read to the end of its line, so their number bounds the cost of a line.
_MOST_FALSE_STARTS = 4
_LARGEST_INDENTED = 1024 * 1024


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
