"""Makes streamed requests to an OpenAI-compatible chat endpoint."""

import contextlib
import http.client
import json
import os
import socket
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.jsonvalues import Json, as_object, as_text, at_path

_AUTH_REQUIRED = -32000
_TRIES = 5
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
            raise RpcError(_AUTH_REQUIRED, "no endpoint is set")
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
    """Streams one reply. Another thread may `cancel` it, which closes the connection and so stops the server."""

    def __init__(self, endpoint: Endpoint, cancelled: threading.Event) -> None:
        self._endpoint = endpoint
        self._cancelled = cancelled
        self._socket: socket.socket | None = None

    def cancel(self) -> None:
        if connection := self._socket:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def chunks(self, messages: list[Json], tools: list[Json]) -> Iterator[Json]:
        body = {
            "messages": messages,
            "tools": tools,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        model = {"model": self._endpoint.model} if self._endpoint.model else {}
        try:
            if response := self._open(json.dumps(body | model).encode()):
                with response:
                    yield from _events(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if not self._cancelled.is_set():
                cause = getattr(error, "reason", None) or error
                raise RpcError(INTERNAL_ERROR, f"no answer from {self._endpoint.url}: {cause}") from error
        finally:
            self._release()

    def _open(self, body: bytes) -> Any:
        request = urllib.request.Request(self._endpoint.url, body, {"Content-Type": "application/json"})
        if self._endpoint.key:
            request.add_unredirected_header("Authorization", f"Bearer {self._endpoint.key}")
        for tries in range(1, _TRIES + 1):
            try:
                return self._opener().open(request, timeout=_SILENCE)
            except urllib.error.HTTPError as error:
                wait = _retry_wait(error.headers.get("Retry-After"), tries)
                if (
                    tries == _TRIES
                    or wait > _LONGEST_RETRY_WAIT
                    or not (error.code == 429 or error.code >= 500)
                ):
                    raise _refusal(error) from error
                error.close()
                self._release()
                if self._cancelled.wait(wait):
                    break
        return None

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
    for line in lines:
        if line.startswith(b"data:") and (data := line[5:].strip()):
            if data == b"[DONE]":
                yield {"done": True}
                return
            chunk = as_object(json.loads(data))
            if chunk.get("error"):
                raise RpcError(
                    INTERNAL_ERROR, f"the model failed: {at_path(chunk, 'error.message') or chunk['error']}"
                )
            yield chunk


def _retry_wait(header: str | None, tries: int) -> float:
    with contextlib.suppress(TypeError, ValueError):
        return max(0, float(header or ""))
    with contextlib.suppress(TypeError, ValueError):
        return max(0, parsedate_to_datetime(header or "").timestamp() - time.time())
    return 2.0 ** (tries - 2)


def _refusal(error: urllib.error.HTTPError) -> RpcError:
    text = error.read(4096).decode(errors="replace")
    with contextlib.suppress(ValueError):
        text = as_text(at_path(json.loads(text), "error.message")) or text
    code = _AUTH_REQUIRED if error.code == 401 else INTERNAL_ERROR
    return RpcError(code, f"{error.url} answered {error.code}: {text.strip()[:500]}")
