"""Keeps a conversation with the model in the task's directory, and repairs one that an endpoint refuses."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.codec import Json, as_object, as_objects
from sup.protocol.files import Directory, replace_file
from sup.protocol.home import Home
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.task import task_number
from sup.protocol.wire import new_id
from sup.supervisor.builtin.answer import ModelError

_NOT_FOUND = -32002
INTERRUPTED = "Interrupted by the user."
_NO_ANSWER = {"role": "assistant", "content": "[This turn ended before I answered.]"}
_DROPPED = (
    "[This result was dropped, because the context was full. If you need it again, ask for less of it.]"
)
_REFUSED = "[This result was dropped, because the endpoint refused it.]"
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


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


class Repair(NamedTuple):
    """Holds a changed conversation, and what to tell the user if anything was lost."""

    messages: list[Json]
    notice: str = ""


def well_formed(messages: list[Json]) -> list[Json]:
    """Closes the turns that failed or were interrupted: each call needs a result, and roles must alternate."""
    formed: list[Json] = []
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] in unanswered:
                unanswered.remove(message["tool_call_id"])
                formed.append(message)
            continue
        formed += [{"role": "tool", "tool_call_id": call, "content": INTERRUPTED} for call in unanswered]
        if message["role"] == "user" and formed and formed[-1]["role"] != "assistant":
            formed.append(_NO_ANSWER)
        formed.append(message)
        unanswered = [call["id"] for call in message.get("tool_calls", [])]
    return formed


def repairs_for(error: ModelError, messages: list[Json]) -> Iterator[Repair]:
    """Yields what may get a failed request through, the smallest loss first."""
    if error.is_refusal and error.mentions("reasoning_content"):
        # DeepSeek wants it on every message, also on those that another model wrote.
        yield Repair([_with_reasoning(message) for message in messages])
    if error.is_refusal and error.mentions("reasoning", "signature", "extra_content"):
        yield Repair(
            [_without_reasoning(message) for message in messages],
            "The endpoint refused the model's earlier reasoning, so that was dropped.",
        )
    if error.is_context_full:
        yield _shorter(messages)
    if error.is_refusal or error.status == 500:
        prompt = _places(messages, "user")[-1]
        yield Repair(
            [_without_images(message) for message in messages[:prompt]] + messages[prompt:],
            "The endpoint refused the images of earlier prompts, so they were dropped.",
        )


def without_unanswered(messages: list[Json]) -> Repair:
    """Takes back all that came after the model's last words, or the endpoint would refuse each later prompt too."""
    end = max(_places(messages, "assistant"), default=-1) + 1
    results = [one | {"content": _REFUSED} for one in messages[end:] if one["role"] == "tool"]
    notice = "The endpoint refused the request, so the unanswered prompts and tool results were dropped."
    return Repair(messages[:end] + results, notice)


def _shorter(messages: list[Json]) -> Repair:
    """Drops the older half of the tool results, or when none is left, of the turns.

    Results that the model has not read yet go last, unless they are longer than all the earlier turns.
    """
    results = [
        place for place in _places(messages, "tool") if len(messages[place]["content"]) > len(_DROPPED)
    ]
    read = [place for place in results if place < _places(messages, "assistant")[-1]]
    prompts = _places(messages, "user")
    if not read and _size(messages[: prompts[-1]]) > _size([messages[place] for place in results]):
        notice = "The context was full, so the oldest turns were dropped."
        return Repair(messages[prompts[len(prompts) // 2] :], notice)
    results = read or results
    dropped = results[: (len(results) + 1) // 2]
    return Repair(
        [one | {"content": _DROPPED} if place in dropped else one for place, one in enumerate(messages)],
        "The context was full, so the oldest tool results were dropped.",
    )


def _places(messages: list[Json], role: str) -> list[int]:
    return [place for place, message in enumerate(messages) if message["role"] == role]


def _size(messages: list[Json]) -> int:
    return sum(len(json.dumps(message)) for message in messages)


def _with_reasoning(message: Json) -> Json:
    if message["role"] == "assistant" and not message.get("reasoning_content"):
        return message | {"reasoning_content": " "}
    return message


def _without_reasoning(message: Json) -> Json:
    plain = {key: value for key, value in message.items() if key not in _REASONING}
    if "tool_calls" in plain:
        plain["tool_calls"] = [_without_reasoning(call) for call in plain["tool_calls"]]
    return plain


def _without_images(message: Json) -> Json:
    if parts := as_objects(message["content"]):
        return message | {
            "content": "\n\n".join(part.get("text", "[An image was dropped.]") for part in parts)
        }
    return message
