"""Keeps a conversation with the model in the task's directory, so that it can be resumed."""

import contextlib
import json
import os
import re

from sup.protocol.home import Home
from sup.protocol.jsonrpc import RpcError
from sup.protocol.jsonvalues import Json
from sup.protocol.task import task_number
from sup.protocol.wire import new_id

INTERRUPTED = "Interrupted by the user."
_NOT_FOUND = -32002


def _path(number: int, session_id: str) -> str:
    """Names a conversation's file. Task number 0 stands for an agent that something other than sup has started."""
    return os.path.join(Home().task_directory(number), f"conversation.{session_id}")


class Conversation:
    """Holds a session's messages, and appends each to its file."""

    def __init__(self, session_id: str | None, cwd: str, has_tools: bool) -> None:
        number = task_number(os.environ.get("SUP_TASK", "")) or 0
        self.id = session_id or f"{number}-{new_id()}"
        self.cwd = cwd
        self.has_tools = has_tools
        self.messages: list[Json] = []
        self._path = _path(number, self.id)
        if session_id:
            self._load(session_id)

    def _load(self, session_id: str) -> None:
        origin = re.fullmatch(r"([0-9]+)-[0-9a-f]+", session_id)
        places = [self._path, _path(int(origin[1]), session_id)] if origin else []
        source = next(filter(os.path.exists, places), None)
        if source is None:
            raise RpcError(_NOT_FOUND, "there is no such conversation; it was deleted with its task")
        with open(source, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # A kill may have cut the line short.
                    self.messages.append(json.loads(line))
        if source != self._path:
            self._store(self.messages)

    def add(self, message: Json) -> None:
        self.messages.append(message)
        self._store([message])

    def close_calls(self) -> None:
        """Gives each unanswered tool call a result, because endpoints refuse a conversation that lacks one."""
        answered = set()
        for message in reversed(self.messages):
            if message["role"] != "tool":
                for call in message.get("tool_calls", []):
                    if call["id"] not in answered:
                        self.add({"role": "tool", "tool_call_id": call["id"], "content": INTERRUPTED})
                return
            answered.add(message["tool_call_id"])

    def _store(self, messages: list[Json]) -> None:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "w") as file:
            # The newline comes first, so that a line that was cut short does not spoil the next.
            file.writelines("\n" + json.dumps(message) for message in messages)
