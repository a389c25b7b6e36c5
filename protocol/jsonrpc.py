"""Builds and parses JSON-RPC 2.0 with one message a line, as ACP and MCP both use it. It does no I/O."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from sup.protocol.codec import Json, as_object, as_text

LINE_LIMIT = 64 * 1024 * 1024
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
_DEEPEST = 200

RpcId = str | int


class RpcError(Exception):
    """Holds the error of a response, whether it was received or is to be sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class LineTooLong(Exception):
    """Says that a line passed the limit, and was dropped."""


class RpcRequest(NamedTuple):
    id: RpcId | None  # A notification has no id.
    method: str
    params: Json


class RpcResponse(NamedTuple):
    id: RpcId
    result: Any
    error: RpcError | None


class LineSplitter:
    """Splits a stream into lines, in time that is linear however the stream is cut."""

    def __init__(self, limit: int = LINE_LIMIT) -> None:
        self._limit = limit
        self._unfinished = bytearray()
        self._is_skipping = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yields the lines that the data completes, and then raises if it dropped one for its length."""
        *whole, rest = data.split(b"\n")
        overflowed = False
        for part in whole:
            overflowed |= self._overflows_with(part)
            if (line := self.take_rest()).strip():
                yield line
        if self._overflows_with(rest) or overflowed:
            raise LineTooLong

    def take_rest(self) -> bytes:
        """Removes and returns the line that has no newline yet."""
        rest, self._unfinished, self._is_skipping = bytes(self._unfinished), bytearray(), False
        return rest

    def _overflows_with(self, part: bytes) -> bool:
        if self._is_skipping:
            return False
        if len(self._unfinished) + len(part) > self._limit:
            self._unfinished, self._is_skipping = bytearray(), True
        else:
            self._unfinished += part
        return self._is_skipping


def _finite(text: str) -> float | None:
    """Reads `NaN` and `1e999` as None, because they could not be written as JSON again."""
    return number if math.isfinite(number := float(text)) else None


def load(line: bytes) -> Any:
    """Parses one line, or raises the error with which to answer it."""
    try:
        value = json.loads(line, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise RpcError(PARSE_ERROR, f"not JSON: {error}") from error
    _check_depth(value, line.count(b"{") + line.count(b"["))
    return value


_LENIENT = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, strict=False)


def load_from(text: str, start: int) -> tuple[Any, int]:
    """Parses the value that begins at `start`, and says where it ends. Its strings may hold raw tabs."""
    try:
        value, end = _LENIENT.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise RpcError(PARSE_ERROR, f"not JSON: {error}") from error
    _check_depth(value, text.count("{", start, end) + text.count("[", start, end))
    return value, end


def _check_depth(value: object, brackets: int) -> None:
    # What is taken in must be safe to store and to read again from any depth of the stack.
    if brackets > _DEEPEST and _is_too_deep(value):
        raise RpcError(PARSE_ERROR, f"nested more than {_DEEPEST} deep")


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_DEEPEST - 1):
        nested = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        )
        level = [child for children in nested for child in children]
    return bool(level)


def classify(value: object) -> RpcRequest | RpcResponse:
    """Tells a request from a response, or raises if the value is neither."""
    message = as_object(value)
    identifier = message.get("id")
    if isinstance(identifier, str | int | None):
        if isinstance(message.get("method"), str):
            return RpcRequest(identifier, message["method"], as_object(message.get("params")))
        if identifier is not None and message.get("error") is not None:
            fault = as_object(message["error"])
            code = fault["code"] if isinstance(fault.get("code"), int) else INTERNAL_ERROR
            return RpcResponse(
                identifier, None, RpcError(code, as_text(fault.get("message")), fault.get("data"))
            )
        if identifier is not None and "result" in message:
            return RpcResponse(identifier, message["result"], None)
    raise RpcError(INVALID_REQUEST, "not a JSON-RPC message")


def request(identifier: RpcId | None, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params} | (
        {} if identifier is None else {"id": identifier}
    )


def result(identifier: RpcId, value: object) -> Json:
    return {"jsonrpc": "2.0", "id": identifier, "result": value}


def failure(identifier: RpcId | None, error: RpcError) -> Json:
    fault = {"code": error.code, "message": str(error)} | ({} if error.data is None else {"data": error.data})
    return {"jsonrpc": "2.0", "id": identifier, "error": fault}


def encode(message: Json | list[Json]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode("ascii") + b"\n"
