"""Rebuilds an agent's conversation from the events in its log. The worker and every viewer use `apply`.

`state` is small and is logged from time to time as a checkpoint, from which a viewer may start.
"""

from copy import deepcopy

from sup.protocol.agent.toolcall import OPEN, name_of, text_of, title_of
from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text, at_path
from sup.protocol.text import shortened

_MOST_TOOLS = 128
_MOST_DENIALS = 20
_CHUNKS = {"agent_message_chunk": "message", "agent_thought_chunk": "thought"}
_TOKENS = {"input": "inputTokens", "output": "outputTokens"}
_BLANK: Json = {
    "session_id": None,
    "turns": 0,
    "turn": None,  # while one is under way: its id, and what it has used
    "queue": [],
    "plan": [],
    "tools": {},  # this turn's calls, by id
    "requests": [],  # permission requests without an answer
    "request_count": 0,
    "always": [],  # the kinds of tool call that are allowed from now on
    "tools_used": {},
    "denials": [],
    "tokens": None,
    "cost": None,
    "commands": [],
    "mode": None,
}


class Item:
    """One thing to show: a prompt, message, thought, tool, plan, permission, answer, end or note."""

    def __init__(self, kind: str, data: Json | None = None, text: str = "") -> None:
        self.kind = kind
        self.data = data or {}
        self.parts = [text]

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Transcript:
    def __init__(self, keep_items: bool = True) -> None:
        self.state = deepcopy(_BLANK)
        self.items: list[Item] = []
        self._keep_items = keep_items
        self._last: Item | None = None
        self._tool_items: dict[str, Item] = {}

    def apply(self, event: Json) -> list[Item]:
        """Returns the items that the event added or changed."""
        state = self.state
        match event["type"]:
            case "update":
                return self._update(event["update"])
            case "checkpoint":
                self.state = deepcopy(_BLANK | event["state"])
            case "session":
                state["session_id"], state["mode"] = event["session_id"], event["mode"]
            case "queued":
                state["queue"].append({"id": event["id"], "text": shortened(event["text"], 200)})
            case "prompt":
                state["queue"] = [entry for entry in state["queue"] if entry["id"] != event["id"]]
                state["turn"] = {"id": event["id"], "tools": {}, "denied": False, "usage": {}}
                state["turns"] += 1
                state["tools"], self._tool_items = {}, {}
                return [self._add("prompt", event, event["text"])]
            case "permission":
                return self._ask(event)
            case "answer":
                return self._answer(event)
            case "cancel":
                return self._cancel_tools()
            case "turn_end":
                self._count_tokens(event)
                return [*self.close(), self._add("end", event)]
            case "attempt":
                return [*self.close(), self._add("note", event, f"attempt {event['attempt']}")]
            case "note":
                return [self._add("note", event, event["text"])]
        return []

    def close(self) -> list[Item]:
        """Nothing is pending after a turn, or after the task has ended in the middle of one."""
        self.state["turn"], self.state["requests"] = None, []
        return self._cancel_tools()

    def open_calls(self) -> list[Json]:
        return [call for call in self.state["tools"].values() if call["status"] in OPEN]

    def call_of(self, request: Json) -> Json:
        return as_object(self.state["tools"].get(request["tool_call_id"]))

    def _add(self, kind: str, data: Json | None = None, text: str = "") -> Item:
        item = self._last = Item(kind, data, text)
        if self._keep_items:
            self.items.append(item)
        return item

    def _update(self, update: Json) -> list[Item]:
        state, kind = self.state, as_text(update.get("sessionUpdate"))
        if state["turn"] and (usage := as_object(at_path(update, "_meta.usage"))):
            for field in _TOKENS.values():
                state["turn"]["usage"][field] = state["turn"]["usage"].get(field, 0) + _count(
                    usage.get(field)
                )
        if kind in _CHUNKS and (text := text_of(update.get("content"))):
            if self._last and self._last.kind == _CHUNKS[kind]:
                self._last.parts = self._last.parts if self._keep_items else []
                self._last.parts.append(text)
                return [self._last]
            return [self._add(_CHUNKS[kind], None, text)]
        if kind in ("tool_call", "tool_call_update"):
            return [self._merge_call(update, is_new=kind == "tool_call")]
        if kind == "plan":
            entries = as_objects(update.get("entries"))
            state["plan"] = [
                {key: as_text(entry.get(key)) for key in ("content", "status")} for entry in entries
            ]
            # Not `_add`: a plan that changes in mid-sentence must not cut the message in two.
            return [Item("plan", {"entries": state["plan"]})]
        if kind == "available_commands_update":
            state["commands"] = [
                {
                    "name": as_text(command.get("name")),
                    "description": shortened(as_text(command.get("description")), 80),
                }
                for command in as_objects(update.get("availableCommands"))
            ]
        elif kind == "current_mode_update":
            state["mode"] = as_text(update.get("currentModeId"))
        elif kind == "usage_update" and isinstance(at_path(update, "cost.amount"), int | float):
            state["cost"] = {
                "amount": update["cost"]["amount"],
                "currency": as_text(update["cost"].get("currency")),
            }
        return []

    def _merge_call(self, update: Json, is_new: bool) -> Item:
        """An update may come for a call that was never announced, and an id may be used again."""
        tools, call_id = self.state["tools"], str(update.get("toolCallId"))
        before = tools.get(call_id)
        if before and is_new and before["status"] not in OPEN:
            before = None
            self._tool_items.pop(call_id, None)
        item = self._tool_items.get(call_id)
        call = (item.data if item else before) or {"status": "pending"}
        call = call | {
            key: value for key, value in update.items() if value is not None and key not in _UNSHOWN
        }
        call["toolCallId"] = call_id
        # Some agents report a call that they cancelled as completed.
        call["status"] = "cancelled" if before and before["status"] == "cancelled" else str(call["status"])
        self._count_call(before, call)
        # A finished call's content is in the log, and would only swell the checkpoints.
        brief = {key: call.get(key) for key in ("toolCallId", "status", "kind", "name")}
        tools[call_id] = call if call["status"] in OPEN else brief | {"title": shortened(title_of(call), 200)}
        last = self._last
        item = self._tool_items[call_id] = item or self._add("tool")
        if before:
            self._last = last  # a call from before a checkpoint must not cut a message in two
        item.data = call if self._keep_items else tools[call_id]
        if len(tools) > _MOST_TOOLS:
            oldest = next(
                (key for key, known in tools.items() if known["status"] not in OPEN), next(iter(tools))
            )
            del tools[oldest]
            self._tool_items.pop(oldest, None)
        return item

    def _count_call(self, before: Json | None, call: Json) -> None:
        for counts in (self.state["tools_used"], (self.state["turn"] or {}).get("tools", {})):
            # A call's name may come later than the call.
            if before and name_of(before) in counts:
                counts[name_of(before)] -= 1
            counts[name_of(call)] = counts.get(name_of(call), 0) + 1
            if before and not counts.get(name_of(before), 1):
                del counts[name_of(before)]

    def _cancel_tools(self) -> list[Item]:
        cancellations = [
            {"toolCallId": call["toolCallId"], "status": "cancelled"} for call in self.open_calls()
        ]
        return [self._merge_call(update, is_new=False) for update in cancellations]

    def _ask(self, event: Json) -> list[Item]:
        tool = self._merge_call(event["tool_call"], is_new=True)
        request = {
            "id": event["request"],
            "tool_call_id": tool.data["toolCallId"],
            "options": event["options"],
        }
        self.state["requests"].append(request)
        self.state["request_count"] += 1
        return [tool, self._add("permission", request | {"call": tool.data})]

    def _answer(self, event: Json) -> list[Item]:
        state = self.state
        state["requests"] = [request for request in state["requests"] if request["id"] != event["request"]]
        if event.get("always") and event["always"] not in state["always"]:
            state["always"].append(event["always"])
        if event["outcome"] == "denied":
            state["denials"] = [*state["denials"], event["title"]][-_MOST_DENIALS:]
            if state["turn"]:
                state["turn"]["denied"] = True
        return [self._add("answer", event)]

    def _count_tokens(self, event: Json) -> None:
        usage = as_object(event.get("usage")) or (self.state["turn"] or {}).get("usage")
        if usage:
            before = {} if event.get("usage_is_total") else self.state["tokens"] or {}
            self.state["tokens"] = {
                name: before.get(name, 0) + _count(usage.get(field)) for name, field in _TOKENS.items()
            }


_UNSHOWN = ("sessionUpdate", "rawOutput", "_meta")


def _count(value: object) -> int:
    return value if isinstance(value, int) else 0
