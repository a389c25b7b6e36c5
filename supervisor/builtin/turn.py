"""Runs a turn: asks the model, runs the tools that it calls, and asks again until it calls none."""

import json
import os
import threading
from collections.abc import Callable

from sup.protocol.agent.content import text_of
from sup.protocol.errors import SupError
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text, at_path
from sup.protocol.wire import new_id
from sup.supervisor.builtin.conversation import INTERRUPTED, Conversation
from sup.supervisor.builtin.model import Completion, Endpoint
from sup.supervisor.tools import replies
from sup.supervisor.tools.catalog import INSTRUCTIONS, TOOLS, Tool, as_tool_call, check_call, needs_consent
from sup.supervisor.tools.toolbox import ToolCall

_MOST_STEPS = 50
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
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


class Turn:
    """Answers one prompt. Another thread may cancel it."""

    def __init__(
        self, conversation: Conversation, update: Callable[[Json], None], is_permitted: Callable[[Json], bool]
    ) -> None:
        self._conversation = conversation
        self._update = update
        self._is_permitted = is_permitted
        self._tools = (TOOLS if conversation.has_tools else {}) | _TODO_TOOL
        self._cancelled = threading.Event()
        self._under_way: Completion | ToolCall | None = None
        self._usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}

    def cancel(self) -> None:
        self._cancelled.set()
        if under_way := self._under_way:
            under_way.cancel()

    def run(self, prompt: list[Json]) -> Json:
        self._conversation.close_calls()
        self._conversation.add({"role": "user", "content": _user_content(prompt)})
        stop_reason = self._steps()
        usage = {"usage": self._usage} if self._usage["totalTokens"] else {}
        return {"stopReason": "cancelled" if self._cancelled.is_set() else stop_reason} | usage

    def _steps(self) -> str:
        most = os.environ.get("SUP_MAX_STEPS") or str(_MOST_STEPS)
        if not most.isdecimal():
            raise RpcError(INTERNAL_ERROR, f"SUP_MAX_STEPS is {most!r}, but must be a whole number")
        for _ in range(int(most)):
            calls, finish = self._ask_model()
            for call in calls:
                if not self._cancelled.is_set():
                    self._conversation.add(
                        {"role": "tool", "tool_call_id": call["id"], "content": self._run_tool(call)}
                    )
            if not calls or self._cancelled.is_set():
                return _STOP_REASONS.get(finish, "end_turn")
        return "max_turn_requests"

    def _ask_model(self) -> tuple[list[Json], str]:
        """Streams the model's reply, and returns its tool calls and why it stopped."""
        system = f"You are a capable agent working in {self._conversation.cwd}. {INSTRUCTIONS} End with a short answer."
        tools = [
            {
                "type": "function",
                "function": {"name": name, "description": tool.description, "parameters": tool.schema},
            }
            for name, tool in self._tools.items()
        ]
        text, finish = "", ""
        calls: list[Json] = []
        usage: Json = {}
        completion = self._under_way = Completion(Endpoint.from_environment(), self._cancelled)
        for chunk in completion.chunks(
            [{"role": "system", "content": system}, *self._conversation.messages], tools
        ):
            usage = as_object(chunk.get("usage")) or usage  # Some servers send a running count.
            finish = finish or ("stop" if chunk.get("done") else "")
            for choice in as_objects(chunk.get("choices"))[:1]:
                delta = as_object(choice.get("delta") or choice.get("message"))
                finish = as_text(choice.get("finish_reason")) or finish
                self._stream(
                    "agent_thought_chunk", as_text(delta.get("reasoning_content") or delta.get("reasoning"))
                )
                text += self._stream("agent_message_chunk", as_text(delta.get("content")))
                for fragment in as_objects(delta.get("tool_calls")):
                    _add_fragment(calls, fragment)
        self._count(usage)
        if self._cancelled.is_set() or finish in _STOP_REASONS or not finish:
            calls = []  # The calls may have been cut short.
        if text or calls:
            stored = [{"id": call["id"], "type": "function", "function": _storable(call)} for call in calls]
            self._conversation.add(
                {"role": "assistant", "content": text} | ({"tool_calls": stored} if stored else {})
            )
        if not finish and not self._cancelled.is_set():
            raise RpcError(INTERNAL_ERROR, "the model's answer broke off; send the prompt again")
        return calls, finish

    def _stream(self, kind: str, text: str) -> str:
        if text:
            self._update({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
        return text

    def _count(self, usage: Json) -> None:
        for ours, theirs in (("inputTokens", "prompt_tokens"), ("outputTokens", "completion_tokens")):
            if isinstance(usage.get(theirs), int):
                self._usage[ours] += usage[theirs]
                self._usage["totalTokens"] += usage[theirs]

    def _run_tool(self, call: Json) -> str:
        """Runs a call and returns its result. Whatever is wrong with it goes to the model, which can try again."""
        name, arguments = call["name"], _parse(call["arguments"])
        shown = as_tool_call(name, arguments or {}) | {"toolCallId": new_id()}
        self._update(shown | {"sessionUpdate": "tool_call", "status": "pending"})
        try:
            if name not in self._tools:
                reply = replies.refusal(f"There is no tool {name!r}; there are {', '.join(self._tools)}.")
            elif arguments is None:
                reply = replies.refusal(
                    f"The arguments are not a valid JSON object: {call['arguments'][:500]}"
                )
            else:
                reply = self._carry_out(name, check_call(name, self._tools[name], arguments), shown)
        except SupError as error:
            reply = replies.refusal(error.message)
        content = [{"type": "content", "content": {"type": "text", "text": reply.text}}]
        self._set_status(shown, "failed" if reply.is_error else "completed", content=content)
        return INTERRUPTED if self._cancelled.is_set() and reply.is_error else reply.text

    def _carry_out(self, name: str, arguments: Json, shown: Json) -> replies.Reply:
        if name in _TODO_TOOL:
            todos = as_objects(arguments["todos"])
            if len(todos) < len(arguments["todos"]) or any(
                todo.get("status") not in _TODO_STATUSES for todo in todos
            ):
                return replies.refusal(
                    f"Each todo is an object with a content, and a status of {_TODO_STATUSES}."
                )
            entries = [
                {"content": as_text(todo.get("content")), "status": todo["status"], "priority": "medium"}
                for todo in todos
            ]
            self._update({"sessionUpdate": "plan", "entries": entries})
            return replies.message("The todo list is updated.")
        if needs_consent(name) and not self._is_permitted(shown):
            return replies.NOT_PERMITTED
        self._set_status(shown, "in_progress")
        call = self._under_way = ToolCall({}, self._conversation.cwd)
        return replies.refusal(INTERRUPTED) if self._cancelled.is_set() else call.run(name, arguments)

    def _set_status(self, shown: Json, status: str, **more: object) -> None:
        self._update(
            {"sessionUpdate": "tool_call_update", "toolCallId": shown["toolCallId"], "status": status} | more
        )


def _add_fragment(calls: list[Json], fragment: Json) -> None:
    """Adds a streamed fragment to its tool call.

    Only a call's first fragment has its id and name, and some servers give every call the same index, or
    none.
    """
    index, given_id = fragment.get("index"), as_text(fragment.get("id"))
    call = next((call for call in reversed(calls) if index in (None, call["index"])), None)
    if call is None or (given_id not in ("", call["id"]) and at_path(fragment, "function.name")):
        call = {"index": index, "id": given_id or f"call_{new_id()}", "name": "", "arguments": ""}
        calls.append(call)
    call["name"] = call["name"] or as_text(at_path(fragment, "function.name"))
    arguments = at_path(fragment, "function.arguments")
    call["arguments"] += json.dumps(arguments) if isinstance(arguments, dict) else as_text(arguments)


def _parse(arguments: str) -> Json | None:
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _storable(call: Json) -> Json:
    """Gives the call with valid JSON as its arguments, or some servers would refuse the whole conversation."""
    return {"name": call["name"] or "unnamed", "arguments": json.dumps(_parse(call["arguments"]) or {})}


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
