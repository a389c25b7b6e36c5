"""Rebuilds an agent's conversation from its events. The worker and every viewer share this one reading.

A message, a thought and a tool call change as events arrive. Each stays the same object and compares by
identity, so that a viewer can tell a change from a new item.
"""

import re
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import assert_never

from sup.protocol.agent import events
from sup.protocol.agent.options import Option, option_for, with_config, with_value
from sup.protocol.agent.permission import (
    BY_ALLOW,
    BY_EDITS,
    BY_RULE,
    PermissionRequest,
    is_own_rule,
    rules_of_kinds,
)
from sup.protocol.agent.question import Question
from sup.protocol.agent.state import (
    Allowed,
    ConversationState,
    PlanEntry,
    QueuedPrompt,
    SlashCommand,
    Turn,
    add_tokens,
    add_usage,
    amount_of,
    context_of,
    cost_of,
)
from sup.protocol.agent.toolcall import OPEN, merged, name_of, text_of, title_of
from sup.protocol.codec import Json, as_object, as_objects, as_text, at_path
from sup.protocol.text import shortened

_MOST_CALLS = 128
_MOST_DENIALS = 20
_MOST_OWN_RULES = 20
_MOST_ALLOWED = 5
# sup asks for consent to one of its tools under such an id. The agent has an id of its own for that call.
_CONSENT_ID = re.compile(r"sup-[0-9a-f]+")


@dataclass(eq=False)
class Message:
    """Holds what an agent says, as the chunks that have come. A viewer may remove those that it has shown.

    A message that something else has interrupted goes on in a new item with the same id.
    """

    chunks: list[str]
    id: str | None = None


@dataclass(eq=False)
class Thought:
    """Holds an agent's reasoning, in chunks as a message does."""

    chunks: list[str]
    id: str | None = None


@dataclass(eq=False)
class ToolCall:
    """Holds a tool call, with all of its updates so far merged into it."""

    call: Json


@dataclass(frozen=True)
class Plan:
    """Holds a new version of the whole todo list."""

    entries: list[PlanEntry]


@dataclass(frozen=True)
class PermissionAsked:
    """Names a permission request that no rule answered, with its tool call as that was then."""

    permission_id: str
    call: Json


# Five of the events are shown as they are.
Item = (
    Message
    | Thought
    | ToolCall
    | Plan
    | PermissionAsked
    | events.Prompted
    | events.QuestionAsked
    | events.RequestAnswered
    | events.TurnEnd
    | events.Note
)


class Transcript:
    """Keeps a conversation's state up with its events, and turns them into items to show.

    A reader that wants only the state sets `keeps_content` to False. Items then drop a message's earlier
    chunks and a finished call's content, so that memory does not grow with what the agent says.
    """

    def __init__(self, keeps_content: bool = True) -> None:
        self.state = ConversationState()
        self._keeps_content = keeps_content
        self._last: Item | None = None  # A chunk continues this item if it is of the same kind.
        self._call_items: dict[str, ToolCall] = {}

    def apply(self, event: events.AgentEvent | events.Unknown) -> list[Item]:
        """Takes in the next event, and returns the items that it added or changed."""
        match event:
            case events.AgentUpdate():
                return self._update(event.update)
            case events.Checkpoint():
                rules = [*event.state.rules, *rules_of_kinds(event.state.allowed_kinds)]
                self.state = replace(deepcopy(event.state), rules=rules, allowed_kinds=[])
            case events.SessionOpened():
                self._open_session(event)
            case events.CostSaved():
                self.state.saved_cost = amount_of(self.state.cost) - self.state.cost_offset
            case events.BudgetRenewed():
                self.state.renewals += 1
                self.state.use_at_renewal = self.state.use
            case events.Chosen():
                return self._choose(event)
            case events.Enqueued():
                place = 0 if event.goes_first else len(self.state.queue)
                self.state.queue.insert(place, QueuedPrompt(event.id, shortened(event.text, 200)))
            case events.TakenBack():
                self.state.queue = [prompt for prompt in self.state.queue if prompt.id not in event.ids]
            case events.Prompted():
                self._begin_turn(event.id)
                return [self._add(event)]
            case events.Permission():
                return self._ask(event)
            case events.RequestShown():
                return self._show(event.permission_id)
            case events.QuestionAsked():
                self.state.questions.append(Question(event.id, event.message, event.fields))
                self.state.request_count += 1
                return [self._add(event)]
            case events.RequestAnswered():
                return self._settle(event)
            case events.Revoked():
                self.state.rules = []
                return [events.Note(text=f"rules revoked by {event.by}")]
            case events.Cancel():
                return self._cancel_calls()
            case events.TurnEnd():
                self._count_tokens(event)
                return [*self.close_turn(), self._add(event)]
            case events.AttemptBegan():
                return [*self.close_turn(), self._add(events.Note(text=f"attempt {event.attempt}"))]
            case events.Note():
                return [self._add(event)]
            case events.Unknown():
                pass
            case _:
                assert_never(event)
        return []

    def close_turn(self) -> list[Item]:
        """Ends the turn with its requests, and returns the tool calls that this cancels."""
        self.state.turn, self.state.permission_requests, self.state.questions = None, [], []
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

    def _open_session(self, event: events.SessionOpened) -> None:
        state = self.state
        is_new = event.session_id != state.session_id
        if is_new:
            state.saved_cost = 0.0
        if is_new or event.saves_cost:
            state.cost_offset = amount_of(state.cost) - state.saved_cost
        state.session_id, state.mode, state.asking_mode = event.session_id, event.mode, event.asking_mode
        state.options, state.chosen = event.options, dict(event.chosen)

    def _choose(self, event: events.Chosen) -> list[Item]:
        self._change_options(event.options)
        if not (option := option_for(event.options, event.key)):
            return []
        self.state.chosen[option.key] = option.value
        return [events.Note(text=f"{option.key} set to {option.value} by {event.by}")]

    def _change_options(self, options: list[Option]) -> None:
        state = self.state
        before = {option.key: option.value for option in state.options}
        state.chosen |= {
            each.key: each.value for each in options if before.get(each.key, each.value) != each.value
        }
        state.options = options
        state.mode = mode.value if (mode := option_for(options, "mode")) else state.mode

    def _begin_turn(self, prompt_id: str) -> None:
        state = self.state
        state.queue = [prompt for prompt in state.queue if prompt.id != prompt_id]
        state.turn = Turn(prompt_id)
        state.turns += 1
        # A request that was made between turns may still be pending, and needs its call.
        asked = {request.tool_call_id for request in state.permission_requests}
        state.calls = {key: call for key, call in state.calls.items() if key in asked}
        self._call_items = {key: item for key, item in self._call_items.items() if key in asked}

    def _update(self, update: Json) -> list[Item]:
        state = self.state
        if state.turn and (usage := as_object(at_path(update, "_meta.usage"))):
            state.turn.usage = add_usage(state.turn.usage, usage)
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                return self._add_chunk(Message, update)
            case "agent_thought_chunk":
                return self._add_chunk(Thought, update)
            case "tool_call":
                return [self._merge_call(update, is_new=True)]
            case "tool_call_update":
                return [self._merge_call(update, is_new=False)]
            case "plan":
                # Some agents report the tool that changes their plan only so, and others as a call too.
                state.steps = state.steps_at_plan = state.steps + (state.steps_at_plan == state.steps)
                state.plan = [
                    PlanEntry(content=as_text(entry.get("content")), status=as_text(entry.get("status")))
                    for entry in as_objects(update.get("entries"))
                ]
                # A plan does not become the last item, or one that changes in mid-sentence would split a message.
                return [Plan(state.plan)]
            case "available_commands_update":
                state.commands = [
                    SlashCommand(
                        as_text(command.get("name")), shortened(as_text(command.get("description")), 80)
                    )
                    for command in as_objects(update.get("availableCommands"))
                ]
            case "current_mode_update":
                self._change_options(with_value(state.options, "mode", as_text(update.get("currentModeId"))))
            case "config_option_update":
                self._change_options(with_config(state.options, update.get("configOptions")))
            case "usage_update":
                state.context = context_of(update) or state.context
                if cost := cost_of(update):
                    state.count_cost(cost)
            case "notice":
                # Like a plan, a notice does not split a message.
                parts = (as_text(update.get(key)) for key in ("title", "description"))
                return [events.Note(text=": ".join(filter(None, parts)))]
        return []

    def _add_chunk(self, kind: type[Message | Thought], update: Json) -> list[Item]:
        text, message_id = text_of(update.get("content")), as_text(update.get("messageId")) or None
        if not text:
            return []
        if self.state.turn and kind is Message and not text.isspace():
            self.state.turn.unanswered_denial = None
        if not isinstance(self._last, kind) or message_id not in (None, self._last.id):
            return [self._add(kind([text], message_id))]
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
        if not (before or _CONSENT_ID.fullmatch(call_id)):
            self.state.steps += 1
        item = self._call_items.get(call_id)
        if item is None:
            item = self._call_items[call_id] = ToolCall(before or {"status": "pending"})
            # A call that is known from a checkpoint began earlier, so it must not split the present message.
            if not before:
                self._add(item)
        call = merged(item.call, update) | {"toolCallId": call_id}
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
        asked = PermissionRequest(event.permission_id, item.call["toolCallId"], event.options, is_shown=False)
        self.state.permission_requests.append(asked)
        self.state.request_count += 1
        return [item, *(self._show(asked.id) if event.is_shown else [])]

    def _show(self, permission_id: str) -> list[Item]:
        requests = self.state.permission_requests
        for index, asked in enumerate(requests):
            if asked.id == permission_id:
                requests[index] = replace(asked, is_shown=True)
                return [self._add(PermissionAsked(asked.id, self.call_of(asked)))]
        return []

    def _settle(self, answer: events.RequestAnswered) -> list[Item]:
        """Closes a request. An answer that nobody was asked for gives no item."""
        state, settled = self.state, answer.permission_id
        request = next((asked for asked in state.permission_requests if asked.id == settled), None)
        was_unseen = request is not None and not request.is_shown
        if request and any(
            option.name == answer.option
            and option.kind == "allow_always"
            and is_own_rule(option, self.call_of(request))
            for option in request.options
        ):
            state.own_rules = [*state.own_rules, f"{answer.option}: {answer.title}"][-_MOST_OWN_RULES:]
        state.permission_requests = [asked for asked in state.permission_requests if asked.id != settled]
        state.questions = [question for question in state.questions if question.id != settled]
        made = [answer.rule] if answer.rule else rules_of_kinds([answer.always or ""])
        state.rules += [rule for rule in made if rule not in state.rules]
        if answer.outcome == "allowed" and answer.by in (BY_EDITS, BY_ALLOW, BY_RULE):
            _count_allowed(state.allowed, answer)
        if answer.outcome == "denied":
            state.denials = [*state.denials, answer.title][-_MOST_DENIALS:]
            if state.turn:
                state.turn.unanswered_denial = answer.title
        if state.turn and answer.outcome in ("denied", "declined"):
            state.turn.had_denial = True
        return [] if was_unseen else [self._add(answer)]

    def _count_tokens(self, end: events.TurnEnd) -> None:
        """Counts the tokens that the end of a turn reports, or else those that came with its updates."""
        state, usage = self.state, as_object(end.usage)
        if not usage and state.turn:
            usage = state.turn.usage
        if usage:
            state.tokens = add_tokens(None if end.usage_is_total else state.tokens, usage)


def _count_allowed(tallies: list[Allowed], answer: events.RequestAnswered) -> None:
    tally = next((each for each in tallies if each["by"] == answer.by), None)
    if tally is None:
        tallies.append(tally := Allowed(by=answer.by, count=0, latest=[]))
    title = shortened(answer.title, 160)
    tally["count"] += 1
    tally["latest"] = [*(each for each in tally["latest"] if each != title), title][-_MOST_ALLOWED:]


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
