"""Serves the tools over the Model Context Protocol, with or without its handshake, as JSON-RPC on stdin and stdout."""

import contextlib
import os
import resource
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from sup.protocol import VERSION, jsonrpc
from sup.protocol.codec import Json, as_object, as_text
from sup.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LINE_LIMIT,
    METHOD_NOT_FOUND,
    LineSplitter,
    LineTooLong,
    RpcError,
    RpcId,
    RpcRequest,
)
from sup.protocol.messages.tools import OWN_SHELL_VARIABLE
from sup.protocol.units import format_size
from sup.supervisor.tools import replies
from sup.supervisor.tools.catalog import INSTRUCTIONS, OWN_SHELL_INSTRUCTIONS, OWN_SHELL_TOOLS, TOOLS
from sup.supervisor.tools.toolbox import ToolRun

_writing = threading.Lock()
_WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_WITHOUT_HANDSHAKE = ("2026-07-28",)
_VERSIONS = [*_WITHOUT_HANDSHAKE, *_WITH_HANDSHAKE]
_UNSUPPORTED_VERSION = -32022
_META = "io.modelcontextprotocol/"
_SERVER = {"name": "sup", "version": VERSION}
_HAS_OWN_SHELL = OWN_SHELL_VARIABLE in os.environ
_OFFER = {
    "capabilities": {"tools": {}},
    "instructions": OWN_SHELL_INSTRUCTIONS if _HAS_OWN_SHELL else INSTRUCTIONS,
}
_CACHING = {"ttlMs": 3_600_000, "cacheScope": "private" if _HAS_OWN_SHELL else "public"}
# A call takes up to nine descriptors. The limit is not raised, because tasks would inherit that.
_MOST_CALLS = min(100, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 16) // 9)
_EXIT_PATIENCE = 0.5

# This is called with the response, or with None for a message that gets none.
Respond = Callable[[Json | None], None]


def send_message(message: Json | list[Json]) -> None:
    """Writes a whole message to stdout, from any thread."""
    data = memoryview(jsonrpc.encode(message))
    with _writing, contextlib.suppress(BrokenPipeError):  # The end of stdin follows, and ends this process.
        while data:
            data = data[os.write(1, data) :]


def receive_messages() -> Iterator[Any]:
    """Yields each line as a JSON value, until the end of stdin. A line that is not JSON is answered here."""
    lines = LineSplitter()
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


class McpServer:
    """Answers one client's messages, and runs each tool call in a thread of its own."""

    def __init__(self) -> None:
        self._calls: dict[RpcId, tuple[ToolRun, threading.Thread]] = {}
        self._consents: dict[str, str] = {}

    def receive(self, value: object) -> None:
        if not isinstance(value, list) or not value:
            self._handle(value, lambda response: send_message(response) if response else None)
            return
        responses: list[Json | None] = []
        gathering = threading.Lock()

        def gather(response: Json | None) -> None:
            with gathering:
                responses.append(response)
                if len(responses) == len(value) and any(responses):
                    send_message([response for response in responses if response])

        for item in value:
            self._handle(item, gather)

    def leave(self) -> NoReturn:
        """Exits, once quick calls have had a moment to answer. What the others started runs on."""
        deadline = threading.Timer(_EXIT_PATIENCE, os._exit, [0])
        deadline.start()
        for _, thread in list(self._calls.values()):
            thread.join()
        os._exit(0)

    def _handle(self, value: object, respond: Respond) -> None:
        identifier = None
        try:
            request = jsonrpc.classify(value)
            if not isinstance(request, RpcRequest) or request.id is None:
                if isinstance(request, RpcRequest) and request.method == "notifications/cancelled":
                    self._cancel(request.params.get("requestId"))
                return respond(None)
            identifier = request.id
            envelope = _envelope_for(request)
            if request.method == "tools/call":
                return self._call(identifier, request.params, envelope, respond)
            return respond(jsonrpc.result(identifier, _answer(request, bool(envelope)) | envelope))
        except RpcError as error:
            return respond(jsonrpc.failure(identifier, error))

    def _cancel(self, identifier: object) -> None:
        if isinstance(identifier, str | int) and (running := self._calls.get(identifier)):
            running[0].cancel()

    def _call(self, identifier: RpcId, params: Json, envelope: Json, respond: Respond) -> None:
        name = as_text(params.get("name"))
        if name not in TOOLS:
            raise RpcError(INVALID_PARAMS, f"Unknown tool: {name[:80]}; there are {', '.join(TOOLS)}")

        def as_result(reply: replies.ToolReply) -> Json:
            content = {"content": [{"type": "text", "text": reply.text}], "isError": reply.is_error}
            return jsonrpc.result(
                identifier, content | ({"structuredContent": reply.facts} if reply.facts else {}) | envelope
            )

        if len(self._calls) >= _MOST_CALLS:
            respond(as_result(replies.refusal(f"{_MOST_CALLS} calls are under way; wait for some to return")))
            return
        call = ToolRun(self._consents)

        def run() -> None:
            try:
                response = as_result(call.run(name, as_object(params.get("arguments"))))
            except Exception as error:
                traceback.print_exc()
                response = jsonrpc.failure(identifier, RpcError(INTERNAL_ERROR, repr(error)))
            respond(None if call.is_cancelled else response)
            self._calls.pop(identifier, None)

        thread = threading.Thread(target=run, daemon=True)
        self._calls[identifier] = call, thread
        thread.start()


def _envelope_for(request: RpcRequest) -> Json:
    """Gives the keys that every result carries in the revisions that name their version in each request."""
    version = as_object(request.params.get("_meta")).get(_META + "protocolVersion")
    if request.method != "server/discover" and (version is None or version in _WITH_HANDSHAKE):
        return {}
    if version is not None and version not in _VERSIONS:
        versions = {"supported": _VERSIONS, "requested": version}
        raise RpcError(_UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
    return {"resultType": "complete", "_meta": {_META + "serverInfo": _SERVER}}


def _answer(request: RpcRequest, is_cacheable: bool) -> Json:
    match request.method:
        case "initialize":
            asked = request.params.get("protocolVersion")
            version = asked if asked in _WITH_HANDSHAKE else _WITH_HANDSHAKE[0]
            return _OFFER | {"protocolVersion": version, "serverInfo": _SERVER}
        case "server/discover":
            return _OFFER | _CACHING | {"supportedVersions": _VERSIONS}
        case "ping":
            return {}
        case "tools/list":
            if request.params.get("cursor"):
                raise RpcError(INVALID_PARAMS, "Invalid cursor: the list of tools has only one page")
            tools = [
                {
                    "name": name,
                    "description": tool.description,
                    "inputSchema": tool.schema,
                    "annotations": {"readOnlyHint": tool.is_read_only},
                }
                for name, tool in (OWN_SHELL_TOOLS if _HAS_OWN_SHELL else TOOLS).items()
            ]
            return {"tools": tools} | (_CACHING if is_cacheable else {})
    raise RpcError(METHOD_NOT_FOUND, "Method not found")


def serve() -> NoReturn:
    server = McpServer()
    for value in receive_messages():
        server.receive(value)
    server.leave()
