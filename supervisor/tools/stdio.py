"""Uses this process's stdin and stdout as a JSON-RPC connection, for any number of threads."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from sup.protocol import jsonrpc
from sup.protocol.jsonrpc import INVALID_REQUEST, LINE_LIMIT, Lines, LineTooLong, RpcError
from sup.protocol.jsonvalues import Json
from sup.protocol.units import format_size

_writing = threading.Lock()


def send_message(message: Json | list[Json]) -> None:
    data = memoryview(jsonrpc.encode(message))
    with _writing, contextlib.suppress(BrokenPipeError):  # The end of stdin follows, and ends this process.
        while data:
            data = data[os.write(1, data) :]


def receive_messages() -> Iterator[Any]:
    """Yields each line as a JSON value, until the end of stdin. A line that is not JSON is answered here."""
    lines = Lines()
    while data := os.read(0, 65536):
        try:
            for line in lines.feed(data):
                try:
                    yield jsonrpc.load(line)
                except RpcError as error:
                    send_message(jsonrpc.failure(None, error))
        except LineTooLong:
            send_message(
                jsonrpc.failure(
                    None, RpcError(INVALID_REQUEST, f"a message may have {format_size(LINE_LIMIT)}")
                )
            )
