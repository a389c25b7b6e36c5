"""Makes streamed requests to an OpenAI-compatible chat endpoint."""

import contextlib
import http.client
import itertools
import json
import os
import socket
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from sup.protocol import VERSION
from sup.protocol.codec import Json, as_object, as_objects
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.supervisor.builtin.answer import AUTH_REQUIRED, ConnectionLost, ModelError, has_substance, read_error

# Some gateways refuse the User-Agent that urllib sends by default.
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"sup/{VERSION}"}
_HANG_UPS = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError, http.client.IncompleteRead)
_TRIES = 5
_TRIES_WHEN_LIMITED = 8  # Their waits add up to over a minute, which is what most rate limits count by.
_LONGEST_RETRY_WAIT = 300
_SILENCE = 600
_LONGEST_LINE = 16 * 1024 * 1024


class Endpoint(NamedTuple):
    """Says which model to ask, where, and with which key."""

    url: str
    key: str | None
    model: str | None

    @classmethod
    def from_environment(cls) -> "Endpoint":
        base, key, model = (
            os.environ.get(f"OPENAI_{name}", "").strip() for name in ("BASE_URL", "API_KEY", "MODEL")
        )
        if not base and not key:
            raise RpcError(AUTH_REQUIRED, "no endpoint is set")
        if not base and not model:
            raise RpcError(INTERNAL_ERROR, "no model is set; give --model, or set model in [agents.builtin]")
        if base and not base.lower().startswith(("http://", "https://")):
            raise RpcError(INTERNAL_ERROR, "OPENAI_BASE_URL must begin with http:// or https://")
        return cls(
            (base or "https://api.openai.com/v1").rstrip("/") + "/chat/completions",
            key or None,
            model or None,
        )


class Completion:
    """Streams one answer. Another thread may `cancel` it, which closes the connection and so stops the server."""

    def __init__(self, endpoint: Endpoint, cancelled: threading.Event) -> None:
        self._endpoint = endpoint
        self._cancelled = cancelled
        self._socket: socket.socket | None = None

    def cancel(self) -> None:
        if connection := self._socket:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def open(self, messages: list[Json], tools: list[Json]) -> Iterator[Json] | None:
        """Asks until the answer begins, and returns its chunks, or None if it was cancelled before that."""
        body = {
            "messages": messages,
            "tools": tools,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | ({"model": self._endpoint.model} if self._endpoint.model else {})
        tries = 0
        while not self._cancelled.is_set():
            tries += 1
            try:
                return self._begin(json.dumps(body).encode())
            except ModelError as error:
                if self._cancelled.is_set():
                    break
                if (wait := retry_wait(error, tries)) is None:
                    raise
                self._cancelled.wait(wait)
        return None

    def _begin(self, body: bytes) -> Iterator[Json]:
        """Waits for the answer to begin, since many servers answer 200 and then send their error as an event."""
        chunks, first = self._chunks(body), []
        for chunk in chunks:
            first.append(chunk)
            if has_substance(chunk):
                return itertools.chain(first, chunks)
        raise ConnectionLost(f"the answer from {self._endpoint.url} broke off before it began")

    def _chunks(self, body: bytes) -> Iterator[Json]:
        url = self._endpoint.url
        try:
            with self._post(body) as response:
                yield from _events(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, _HANG_UPS):
                raise ConnectionLost(f"the connection to {url} broke off: {cause}") from error
            raise ModelError(f"no answer from {url}: {cause}") from error
        finally:
            self._release()

    def _post(self, body: bytes) -> Any:
        request = urllib.request.Request(self._endpoint.url, body, _HEADERS)
        if self._endpoint.key:
            request.add_unredirected_header("Authorization", f"Bearer {self._endpoint.key}")
        try:
            return self._opener().open(request, timeout=_SILENCE)
        except urllib.error.HTTPError as response:
            with response:
                text = response.read(_LONGEST_LINE).decode(errors="replace")
            error = read_error(f"{response.url} answered {response.code}", text, response.code)
            error.retry_after = response.headers.get("Retry-After")
            error.data = {"code": error.details.get("code"), "retry_after": error.retry_after}
            raise error from response

    def _opener(self) -> urllib.request.OpenerDirector:
        """Builds an opener that keeps a copy of its socket, for `cancel` to shut down."""
        completion = self

        def cancellable(kind: Any) -> Any:
            class Connection(kind):  # type: ignore[misc]
                def connect(self) -> None:
                    super().connect()
                    completion._release()
                    completion._socket = socket.socket(fileno=os.dup(self.sock.fileno()))
                    completion._socket.settimeout(_SILENCE)
                    if completion._cancelled.is_set():
                        completion.cancel()

            return Connection

        class Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            def do_open(self, http_class: Any, req: Any, **arguments: Any) -> Any:
                return super().do_open(cancellable(http_class), req, **arguments)

        return urllib.request.build_opener(Handler)

    def _release(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


def _events(response: Any) -> Iterator[Json]:
    if response.headers.get_content_type() == "application/json":
        # The server chose not to stream.
        lines: Iterator[bytes] = iter([b"data:" + response.read(_LONGEST_LINE)])
    else:
        lines = iter(lambda: response.readline(_LONGEST_LINE), b"")
    is_error = False
    for line in lines:
        field, _, data = (part.strip() for part in line.decode(errors="replace").partition(":"))
        if field == "event":
            is_error = data == "error"
        elif field == "error" or (field == "data" and is_error):
            raise read_error("the model failed", data)
        elif field == "data" and data == "[DONE]":
            yield {"done": True}
            return
        elif field == "data" and data:
            chunk = as_object(json.loads(data))
            for part in (chunk, *as_objects(chunk.get("choices"))):
                if part.get("error") or part.get("object") == "error":
                    raise read_error("the model failed", part)
            yield chunk


def retry_wait(error: ModelError, tries: int) -> float | None:
    """Gives the seconds to wait before the next try, or None if there should be none."""
    if not error.is_transient or tries >= (_TRIES_WHEN_LIMITED if error.status == 429 else _TRIES):
        return None
    wait = 2.0 ** (tries - 2)
    with contextlib.suppress(ValueError):
        wait = float(error.retry_after or "")
    with contextlib.suppress(ValueError):
        wait = parsedate_to_datetime(error.retry_after or "").timestamp() - time.time()
    return max(0, wait) if wait <= _LONGEST_RETRY_WAIT else None
