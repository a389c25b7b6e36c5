"""Keeps a conversation with the model in the task's directory, so that it can be resumed."""

import contextlib
import json
import os
import re
from collections.abc import Iterator

from sup.protocol.files import Directory, replace_file
from sup.protocol.home import Home
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.jsonvalues import Json, as_object
from sup.protocol.task import task_number
from sup.protocol.wire import new_id

_NOT_FOUND = -32002


def _path(number: int, session_id: str) -> str:
    """Names a conversation's file. Task number 0 stands for an agent that something other than sup has started."""
    return os.path.join(Home().task_directory(number), f"conversation.{session_id}")


class StoredConversation:
    """Holds a session's messages, and keeps its file the same."""

    def __init__(self, session_id: str | None, cwd: str, has_tools: bool) -> None:
        number = task_number(os.environ.get("SUP_TASK", "")) or 0
        self.id = session_id or f"{number}-{new_id()}"
        self.cwd = cwd
        self.has_tools = has_tools
        self.messages: list[Json] = []
        self._path = _path(number, self.id)
        self.replace(self._load(session_id) if session_id else [])

    def add(self, message: Json) -> None:
        with (
            self._storing(),
            Directory(os.path.dirname(self._path)).open(os.path.basename(self._path), "ab") as file,
        ):
            file.write(_as_lines([message]))
        self.messages = [*self.messages, message]

    def replace(self, messages: list[Json]) -> None:
        with self._storing():
            replace_file(self._path, _as_lines(messages))
        self.messages = messages

    def _load(self, session_id: str) -> list[Json]:
        origin = re.fullmatch(r"([0-9]+)-[0-9a-f]+", session_id)
        places = [self._path, _path(int(origin[1]), session_id)] if origin else []
        source = next(filter(os.path.exists, places), None)
        if source is None:
            raise RpcError(
                _NOT_FOUND,
                "there is no such conversation; it never had a prompt, or was deleted with its task",
            )
        messages = []
        with open(source, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # A kill may have cut the line short.
                    messages.append(as_object(json.loads(line)))
        return [message for message in messages if "role" in message]

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            yield
        except OSError as error:
            raise RpcError(INTERNAL_ERROR, f"cannot store the conversation: {error}") from error


def _as_lines(messages: list[Json]) -> bytes:
    # The newline comes first, so that a line that was cut short does not spoil the next.
    return "".join("\n" + json.dumps(message) for message in messages).encode()
