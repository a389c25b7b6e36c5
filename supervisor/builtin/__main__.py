"""Speaks the agent's side of the Agent Client Protocol on stdin and stdout."""

import itertools
import os
import queue
import threading
import traceback

from sup.protocol import VERSION, jsonrpc
from sup.protocol.codec import Json, as_objects, as_text, at_path
from sup.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RpcError,
    RpcRequest,
    RpcResponse,
)
from sup.supervisor.builtin.conversation import StoredConversation
from sup.supervisor.builtin.model import Endpoint
from sup.supervisor.builtin.turn import ModelTurn, User
from sup.supervisor.tools.server import receive_messages, send_message

_GREETING = {
    "protocolVersion": 1,
    "agentInfo": {"name": "sup-builtin", "version": VERSION},
    "agentCapabilities": {
        "sessionCapabilities": {"resume": {}},
        "promptCapabilities": {"image": True, "embeddedContext": True},
    },
}


class Agent:
    """Answers the worker's messages, and runs each turn in a thread of its own."""

    def __init__(self) -> None:
        self._conversations: dict[str, StoredConversation] = {}
        self._turns: dict[str, ModelTurn] = {}
        self._takes_notices = False
        self._ids = itertools.count(1)
        self._awaited: dict[object, queue.SimpleQueue[RpcResponse]] = {}

    def receive(self, message: RpcRequest | RpcResponse) -> None:
        if isinstance(message, RpcResponse):
            if answers := self._awaited.pop(message.id, None):
                answers.put(message)
            return
        session_id = as_text(message.params.get("sessionId"))
        if message.id is None:
            if message.method == "session/cancel" and (turn := self._turns.get(session_id)):
                turn.cancel()
        elif message.method == "initialize":
            self._takes_notices = at_path(message.params, "clientCapabilities.session.notices") is not None
            send_message(jsonrpc.result(message.id, _GREETING))
        elif message.method in ("session/new", "session/resume"):
            Endpoint.from_environment()  # A missing endpoint is reported now, before anybody writes a prompt.
            has_tools = any(
                server.get("name") == "sup" for server in as_objects(message.params.get("mcpServers"))
            )
            conversation = StoredConversation(
                session_id or None, as_text(message.params.get("cwd")), has_tools
            )
            self._conversations[conversation.id] = conversation
            send_message(jsonrpc.result(message.id, {"sessionId": conversation.id}))
        elif message.method == "session/prompt":
            self._begin_turn(message.id, session_id, as_objects(message.params.get("prompt")))
        else:
            raise RpcError(METHOD_NOT_FOUND, "Method not found")

    def _begin_turn(self, identifier: str | int, session_id: str, prompt: list[Json]) -> None:
        if session_id not in self._conversations or session_id in self._turns:
            raise RpcError(INVALID_PARAMS, "there is no such session, or it is in the middle of a turn")

        def run() -> None:
            try:
                response = jsonrpc.result(identifier, turn.run(prompt))
            except RpcError as error:
                response = jsonrpc.failure(identifier, error)
            except Exception as error:
                traceback.print_exc()
                response = jsonrpc.failure(identifier, RpcError(INTERNAL_ERROR, repr(error)))
            del self._turns[session_id]
            send_message(response)

        user = User(session_id, self._takes_notices, self._notify, self._ask)
        turn = self._turns[session_id] = ModelTurn(
            self._conversations[session_id], user, Endpoint.from_environment()
        )
        threading.Thread(target=run, daemon=True).start()

    def _notify(self, method: str, params: Json) -> None:
        send_message(jsonrpc.request(None, method, params))

    def _ask(self, method: str, params: Json) -> object:
        question = next(self._ids)
        answers = self._awaited[question] = queue.SimpleQueue()
        send_message(jsonrpc.request(question, method, params))
        return answers.get().result


def main() -> None:
    agent = Agent()
    for value in receive_messages():
        message = None
        try:
            agent.receive(message := jsonrpc.classify(value))
        except RpcError as error:
            send_message(jsonrpc.failure(message and message.id, error))
    os._exit(0)


if __name__ == "__main__":
    main()
