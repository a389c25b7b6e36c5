"""Runs a turn: asks the model, runs the tools that it calls, and asks again until it calls none."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sup.protocol.agent.permission import ALLOW_OR_DENY
from sup.protocol.agent.toolcall import text_of
from sup.protocol.codec import Json, as_objects, as_text, at_path
from sup.protocol.errors import SupError
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.wire import new_id
from sup.supervisor.builtin.answer import ModelAnswer, ModelCall, ModelError
from sup.supervisor.builtin.conversation import (
    INTERRUPTED,
    Repair,
    StoredConversation,
    repairs_for,
    well_formed,
    without_unanswered,
)
from sup.supervisor.builtin.model import Completion, Endpoint
from sup.supervisor.tools import replies
from sup.supervisor.tools.catalog import INSTRUCTIONS, TOOLS, Tool, as_tool_call, check_call, needs_consent
from sup.supervisor.tools.toolbox import ToolRun

_TODO_STATUSES = ["pending", "in_progress", "completed"]
_TODO = {
    "type": "object",
    "properties": {"content": {"type": "string"}, "status": {"type": "string", "enum": _TODO_STATUSES}},
    "required": ["content", "status"],
}
_TODO_TOOL = {
    "TodoWrite": Tool(
        "Replace the todo list that the user sees.", {"todos": {"type": "array", "items": _TODO}}, {}
    )
}
_MOST_STEPS = 50


class User(NamedTuple):
    """Stands for the user of one session. `notify` and `ask` take a method and its parameters."""

    session_id: str
    takes_notices: bool
    notify: Callable[[str, Json], None]
    ask: Callable[[str, Json], object]

    def update(self, kind: str, /, **fields: object) -> None:
        self.notify(
            "session/update", {"sessionId": self.session_id, "update": {"sessionUpdate": kind} | fields}
        )

    def stream(self, kind: str, message_id: str, text: str) -> None:
        if text:
            self.update(kind, messageId=message_id, content={"type": "text", "text": text})

    def warn(self, text: str) -> None:
        if self.takes_notices:
            self.update("notice", severity="warning", title=text)
        else:
            self.stream("agent_message_chunk", new_id(), f"{text}\n")

    def permits(self, tool_call: Json) -> bool:
        params = {"sessionId": self.session_id, "toolCall": tool_call, "options": ALLOW_OR_DENY}
        return bool(at_path(self.ask("session/request_permission", params), "outcome.optionId") == "allow")


class CallRunner:
    """Runs a turn's calls, one at a time. Another thread may cancel the one that is under way."""

    def __init__(self, conversation: StoredConversation, user: User, cancelled: threading.Event) -> None:
        self._cwd = conversation.cwd
        self._user = user
        self._cancelled = cancelled
        self._tools = (TOOLS if conversation.has_tools else {}) | _TODO_TOOL
        self._under_way: ToolRun | None = None

    def cancel(self) -> None:
        if under_way := self._under_way:
            under_way.cancel()

    def declarations(self) -> list[Json]:
        return [
            {
                "type": "function",
                "function": {"name": name, "description": tool.description, "parameters": tool.schema},
            }
            for name, tool in self._tools.items()
        ]

    def run(self, call: ModelCall) -> str:
        """Runs a call and returns its result. Whatever is wrong with it goes to the model, which can try again."""
        shown = as_tool_call(call.name, call.arguments or {}) | {"toolCallId": new_id()}
        self._user.update("tool_call", **shown, status="pending")
        try:
            reply = self._reply_to(call, shown)
        except SupError as error:
            reply = replies.refusal(error.message)
        content = [{"type": "content", "content": {"type": "text", "text": reply.text}}]
        self._set_status(shown, "failed" if reply.is_error else "completed", content=content)
        return INTERRUPTED if self._cancelled.is_set() and reply.is_error else reply.text

    def _reply_to(self, call: ModelCall, shown: Json) -> replies.ToolReply:
        if call.rejection:
            return replies.refusal(call.rejection)
        if call.name not in self._tools:
            return replies.refusal(f"There is no tool {call.name!r}; there are {', '.join(self._tools)}.")
        if call.arguments is None:
            return replies.refusal(f"The arguments are not a valid JSON object: {call.text[:500]}")
        arguments = check_call(call.name, self._tools[call.name], call.arguments)
        if call.name in _TODO_TOOL:
            return self._write_todos(arguments["todos"])
        if needs_consent(call.name) and not self._user.permits(shown):
            return replies.NOT_PERMITTED
        self._set_status(shown, "in_progress")
        under_way = self._under_way = ToolRun({}, self._cwd)
        return (
            replies.refusal(INTERRUPTED) if self._cancelled.is_set() else under_way.run(call.name, arguments)
        )

    def _write_todos(self, given: list[object]) -> replies.ToolReply:
        todos = as_objects(given)
        if len(todos) < len(given) or any(todo.get("status") not in _TODO_STATUSES for todo in todos):
            return replies.refusal(
                f"Each todo is an object with a content, and a status of {_TODO_STATUSES}."
            )
        entries = [
            {"content": as_text(todo.get("content")), "status": todo["status"], "priority": "medium"}
            for todo in todos
        ]
        self._user.update("plan", entries=entries)
        return replies.message("The todo list is updated.")

    def _set_status(self, shown: Json, status: str, **more: object) -> None:
        self._user.update("tool_call_update", toolCallId=shown["toolCallId"], status=status, **more)


class ModelTurn:
    """Answers one prompt. Another thread may cancel it."""

    def __init__(self, conversation: StoredConversation, user: User, endpoint: Endpoint) -> None:
        self._conversation = conversation
        self._user = user
        self._cancelled = threading.Event()
        self._completion = Completion(endpoint, self._cancelled)
        self._runner = CallRunner(conversation, user, self._cancelled)
        self._tokens: Counter[str] = Counter()

    def cancel(self) -> None:
        self._cancelled.set()
        self._completion.cancel()
        self._runner.cancel()

    def run(self, prompt: list[Json]) -> Json:
        self._conversation.add({"role": "user", "content": _user_content(prompt)})
        stop_reason = self._steps()
        usage = {"usage": dict(self._tokens)} if self._tokens["totalTokens"] else {}
        return {"stopReason": "cancelled" if self._cancelled.is_set() else stop_reason} | usage

    def _steps(self) -> str:
        most = os.environ.get("SUP_MAX_STEPS") or str(_MOST_STEPS)
        if not most.isdecimal():
            raise RpcError(INTERNAL_ERROR, f"SUP_MAX_STEPS is {most!r}, but must be a whole number")
        for _ in range(int(most)):
            answer = self._ask_model()
            if self._cancelled.is_set():
                return "cancelled"
            if answer.stop_reason is None:
                cause = f" ({answer.finish})" if answer.finish else ""
                raise RpcError(INTERNAL_ERROR, f"the model's answer broke off{cause}; send the prompt again")
            if answer.stop_reason != "end_turn" or not answer.calls:
                return answer.stop_reason
            for call in answer.calls:
                if not self._cancelled.is_set():
                    result = self._runner.run(call)
                    self._conversation.add({"role": "tool", "tool_call_id": call.id, "content": result})
        return "max_turn_requests"

    def _ask_model(self) -> ModelAnswer:
        """Streams the model's answer to the user, and keeps as much of it as came."""
        answer, thought_id, message_id = ModelAnswer(), new_id(), new_id()
        is_whole = False
        try:
            for chunk in self._open():
                thought, text = answer.add(chunk)
                self._user.stream("agent_thought_chunk", thought_id, thought)
                self._user.stream("agent_message_chunk", message_id, text)
            is_whole = answer.stop_reason == "end_turn" and not self._cancelled.is_set()
        except ModelError as error:
            if error.is_bad_call:
                answer.add_rejected_call(error)
                is_whole = True
            elif not self._cancelled.is_set():
                raise
        finally:
            self._tokens.update(answer.tokens)
            if answer.text or (is_whole and answer.calls):
                self._conversation.add(answer.for_model(is_whole))
        return answer

    def _open(self) -> Iterator[Json]:
        """Sends the conversation, and repairs it until the endpoint takes it. Only repairs that helped are kept."""
        system = f"You are a capable agent working in {self._conversation.cwd}. {INSTRUCTIONS} End with a short answer."
        tried = [Repair(well_formed(self._conversation.messages))]
        while True:
            try:
                messages = [{"role": "system", "content": system}, *tried[-1].messages]
                chunks = self._completion.open(messages, self._runner.declarations())
                break
            except ModelError as error:
                if error.is_bad_call:
                    raise
                tried.append(self._next_repair(error, tried))
        if chunks and tried[1:]:
            self._keep(*tried[1:])
        return chunks or iter([])

    def _next_repair(self, error: ModelError, tried: list[Repair]) -> Repair:
        for repair in repairs_for(error, tried[-1].messages):
            if all(repair.messages != earlier.messages for earlier in tried):
                return repair
        if error.is_refusal:
            self._keep(without_unanswered(self._conversation.messages))
        raise error

    def _keep(self, *repairs: Repair) -> None:
        self._conversation.replace(repairs[-1].messages)
        for notice in dict.fromkeys(repair.notice for repair in repairs if repair.notice):
            self._user.warn(notice)


def _user_content(prompt: list[Json]) -> str | list[Json]:
    texts = [
        f"{text_of(block)}\n{as_text(at_path(block, 'resource.text'))}".strip()
        for block in prompt
        if block.get("type") != "image"
    ]
    images = [
        {
            "type": "image_url",
            "image_url": {"url": f"data:{block.get('mimeType')};base64,{block.get('data')}"},
        }
        for block in prompt
        if block.get("type") == "image"
    ]
    return [{"type": "text", "text": "\n\n".join(texts)}, *images] if images else "\n\n".join(texts)
