"""Runs the tools that the model calls: sup's own, and a todo list."""

import threading

from sup.protocol.errors import SupError
from sup.protocol.jsonvalues import Json, as_objects, as_text
from sup.protocol.wire import new_id
from sup.supervisor.builtin.answer import ModelCall
from sup.supervisor.builtin.conversation import StoredConversation
from sup.supervisor.builtin.repairs import INTERRUPTED
from sup.supervisor.builtin.user import User
from sup.supervisor.tools import replies
from sup.supervisor.tools.catalog import TOOLS, Tool, as_tool_call, check_call, needs_consent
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
