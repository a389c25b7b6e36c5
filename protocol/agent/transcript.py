"""Rebuilds an agent's conversation from its events. The worker and every viewer share this one reading."""

from copy import deepcopy
from typing import assert_never

from sup.protocol.agent import events
from sup.protocol.agent.content import text_of
from sup.protocol.agent.items import Item, Message, PermissionAsked, Plan, Thought, ToolCall
from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.state import Command, PlanEntry, QueuedPrompt, Turn, initial_state
from sup.protocol.agent.toolcall import OPEN, name_of, title_of
from sup.protocol.agent.usage import add_tokens, add_usage, cost_of
from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text, at_path
from sup.protocol.text import shortened

_MOST_CALLS = 128
_MOST_DENIALS = 20
# No viewer shows these keys of an update, so they are not merged into its tool call.
_UNSHOWN = ("sessionUpdate", "rawOutput", "_meta")


class Transcript:
    """Keeps a conversation's state up with its events, and turns them into items to show.

    A reader that wants only the state sets `keeps_content` to False. Items then drop a message's earlier
    chunks and a finished call's content, so that memory does not grow with what the agent says.
    """

    def __init__(self, keeps_content: bool = True) -> None:
        self.state = initial_state()
        self._keeps_content = keeps_content
        self._last: Item | None = None  # A chunk continues this item if it is of the same kind.
        self._call_items: dict[str, ToolCall] = {}

    def apply(self, event: events.AgentEvent | events.Unknown) -> list[Item]:
        """Takes in the next event, and returns the items that it added or changed."""
        match event:
            case events.Update():
                return self._update(event.update)
            case events.Checkpoint():
                self.state = deepcopy(event.state)
            case events.Session():
                self.state.session_id, self.state.mode = event.session_id, event.mode
            case events.Queued():
                self.state.queue.append(QueuedPrompt(event.id, shortened(event.text, 200)))
            case events.Prompt():
                self._begin_turn(event.id)
                return [self._add(event)]
            case events.Permission():
                return self._ask(event)
            case events.Answer():
                self._settle(event)
                return [self._add(event)]
            case events.Cancel():
                return self._cancel_calls()
            case events.TurnEnd():
                self._count_tokens(event)
                return [*self.close_turn(), self._add(event)]
            case events.Attempt():
                return [*self.close_turn(), self._add(events.Note(text=f"attempt {event.attempt}"))]
            case events.Note():
                return [self._add(event)]
            case events.Unknown():
                pass
            case _:
                assert_never(event)
        return []

    def close_turn(self) -> list[Item]:
        """Ends the turn with its permission requests, and returns the tool calls that this cancels."""
        self.state.turn, self.state.permission_requests = None, []
        return self._cancel_calls()

    def open_calls(self) -> list[Json]:
        """Lists the tool calls that have not finished."""
        return [call for call in self.state.calls.values() if call["status"] in OPEN]

    def call_of(self, asked: PermissionRequest) -> Json:
        """Gives the tool call of a permission request, or an empty one if newer calls have pushed it out."""
        return self.state.calls.get(asked.tool_call_id, {})

    def _add(self, item: Item) -> Item:
        self._last = item
        return item

    def _begin_turn(self, prompt_id: str) -> None:
        state = self.state
        state.queue = [prompt for prompt in state.queue if prompt.id != prompt_id]
        state.turn = Turn(prompt_id)
        state.turns += 1
        state.calls, self._call_items = {}, {}

    def _update(self, update: Json) -> list[Item]:
        state = self.state
        if state.turn and (usage := as_object(at_path(update, "_meta.usage"))):
            state.turn.usage = add_usage(state.turn.usage, usage)
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                return self._add_chunk(Message, text_of(update.get("content")))
            case "agent_thought_chunk":
                return self._add_chunk(Thought, text_of(update.get("content")))
            case "tool_call":
                return [self._merge_call(update, is_new=True)]
            case "tool_call_update":
                return [self._merge_call(update, is_new=False)]
            case "plan":
                state.plan = [
                    PlanEntry(content=as_text(entry.get("content")), status=as_text(entry.get("status")))
                    for entry in as_objects(update.get("entries"))
                ]
                # A plan does not become the last item, or one that changes in mid-sentence would split a message.
                return [Plan(state.plan)]
            case "available_commands_update":
                state.commands = [
                    Command(as_text(command.get("name")), shortened(as_text(command.get("description")), 80))
                    for command in as_objects(update.get("availableCommands"))
                ]
            case "current_mode_update":
                state.mode = as_text(update.get("currentModeId"))
            case "usage_update":
                state.cost = cost_of(update) or state.cost
        return []

    def _add_chunk(self, kind: type[Message | Thought], text: str) -> list[Item]:
        if not text:
            return []
        if not isinstance(self._last, kind):
            return [self._add(kind([text]))]
        if not self._keeps_content:
            self._last.chunks.clear()
        self._last.chunks.append(text)
        return [self._last]

    def _merge_call(self, update: Json, is_new: bool) -> ToolCall:
        """Merges an update into its tool call, which the agent need not have announced."""
        calls, call_id = self.state.calls, str(update.get("toolCallId"))
        before = calls.get(call_id)
        if before and is_new and before["status"] not in OPEN:
            # The agent uses the id of a finished call for another one.
            before = None
            self._call_items.pop(call_id, None)
        item = self._call_items.get(call_id)
        if item is None:
            item = self._call_items[call_id] = ToolCall(before or {"status": "pending"})
            # A call that is known from a checkpoint began earlier, so it must not split the present message.
            if not before:
                self._add(item)
        changes = {key: value for key, value in update.items() if value is not None and key not in _UNSHOWN}
        call = item.call | changes | {"toolCallId": call_id}
        # Some agents report a call that they cancelled as completed.
        call["status"] = "cancelled" if before and before["status"] == "cancelled" else str(call["status"])
        _count_call(self.state.tools_used, before, call)
        if self.state.turn:
            _count_call(self.state.turn.tools_used, before, call)
        calls[call_id] = call if call["status"] in OPEN else _without_content(call)
        item.call = call if self._keeps_content else calls[call_id]
        if len(calls) > _MOST_CALLS:
            self._forget_a_call()
        return item

    def _forget_a_call(self) -> None:
        """Forgets the oldest finished tool call, or the oldest of all if none has finished."""
        calls = self.state.calls
        finished = (call_id for call_id, call in calls.items() if call["status"] not in OPEN)
        oldest = next(finished, next(iter(calls)))
        del calls[oldest]
        self._call_items.pop(oldest, None)

    def _cancel_calls(self) -> list[Item]:
        return [
            self._merge_call({"toolCallId": call["toolCallId"], "status": "cancelled"}, is_new=False)
            for call in self.open_calls()
        ]

    def _ask(self, event: events.Permission) -> list[Item]:
        item = self._merge_call(event.tool_call, is_new=True)
        asked = PermissionRequest(event.permission_id, item.call["toolCallId"], event.options)
        self.state.permission_requests.append(asked)
        self.state.permission_request_count += 1
        return [item, self._add(PermissionAsked(asked.id, item.call))]

    def _settle(self, answer: events.Answer) -> None:
        state = self.state
        state.permission_requests = [
            asked for asked in state.permission_requests if asked.id != answer.permission_id
        ]
        if answer.always and answer.always not in state.always_allowed:
            state.always_allowed.append(answer.always)
        if answer.outcome == "denied":
            state.denials = [*state.denials, answer.title][-_MOST_DENIALS:]
            if state.turn:
                state.turn.had_denial = True

    def _count_tokens(self, end: events.TurnEnd) -> None:
        """Counts the tokens that the end of a turn reports, or else those that came with its updates."""
        state, usage = self.state, as_object(end.usage)
        if not usage and state.turn:
            usage = state.turn.usage
        if usage:
            state.tokens = add_tokens(None if end.usage_is_total else state.tokens, usage)


def _count_call(counts: dict[str, int], before: Json | None, call: Json) -> None:
    """Counts a call by its name. An update may be the first to give the name, and then the count moves."""
    name = name_of(call)
    if before and (old_name := name_of(before)) in counts:
        counts[old_name] -= 1
        if counts[old_name] == 0 and old_name != name:
            del counts[old_name]
    counts[name] = counts.get(name, 0) + 1


def _without_content(call: Json) -> Json:
    """Reduces a finished call to what names it. The log has the rest, which would only swell each checkpoint."""
    brief = {key: call.get(key) for key in ("toolCallId", "status", "kind", "name")}
    return brief | {"title": shortened(title_of(call), 200)}
