"""Speaks the Agent Client Protocol with one agent process, from its handshake on."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sup.protocol import jsonrpc
from sup.protocol.agent import events
from sup.protocol.agent.permission import PermissionOption
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.toolcall import OPEN, text_of
from sup.protocol.codec import Json, as_object, as_text, at_path
from sup.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError, RpcId, RpcRequest, RpcResponse
from sup.protocol.log.format import Stream
from sup.worker.agent.event_log import EventLog, StrayOutput
from sup.worker.agent.handshake import Handshake, OpenSession
from sup.worker.agent.peer import Peer
from sup.worker.agent.pending import Pending
from sup.worker.agent.prompts import PendingPrompt, content_blocks
from sup.worker.system.loop import Callback, Countdown, Loop
from sup.worker.system.pipes import Writer

# The protocol has no message for the end of such work, so silence must stand for it.
QUIET = 5.0
# Until the session is open, only replies say which options hold, since an update may be older than the last call.
_OPTION_UPDATES = ("current_mode_update", "config_option_update")
_LAST_TEXT = 500


def is_work(update: Json, state: ConversationState) -> bool:
    """Says whether an update that is yet to be applied streams text or runs a tool."""
    match update.get("sessionUpdate"):
        case "agent_message_chunk" | "agent_thought_chunk":
            return bool(text_of(update.get("content")))
        case "tool_call":
            return True
        case "tool_call_update":
            # After an interrupt, agents go on to report the ends of the calls that it cancelled.
            known = state.calls.get(str(update.get("toolCallId")))
            return known is None or known["status"] in OPEN
    return False


class WorkBetweenTurns:
    """Counts an agent as busy from an update until it has been quiet for a while, and then calls `went_quiet`."""

    def __init__(self, loop: Loop, went_quiet: Callback) -> None:
        self._countdown = Countdown(loop, self._expire)
        self._went_quiet = went_quiet
        self.is_under_way = False

    def note_update(self) -> None:
        self.is_under_way = True
        self._countdown.start(QUIET)

    def forget(self) -> None:
        """Ends it without a word, since a turn, an interrupt or the task's end has taken its place."""
        self.is_under_way = False
        self._countdown.cancel()

    def set_paused(self, paused: bool) -> None:
        self._countdown.set_paused(paused)

    def _expire(self) -> None:
        self.is_under_way = False
        self._went_quiet()


class Listeners(NamedTuple):
    """Holds what a connection calls back."""

    changed: Callable[[], None]  # The agent's state may have changed.
    broken: Callable[[str], None]  # The agent cannot go on.
    worked: Callable[[], None]  # It has streamed or run a tool between turns.
    is_acknowledging: Callable[[], bool]  # What it says now is only its word on a change of an option.
    heard: Callable[[RpcRequest], None]  # It has sent this message in its open session.


class AgentConnection:
    """Sends prompts, records the agent's updates, and passes on its permission requests and questions."""

    def __init__(
        self,
        writer: Writer,
        event_log: EventLog,
        stray_output: StrayOutput,
        pending: Pending,
        handshake: Handshake,
        listeners: Listeners,
    ) -> None:
        self.peer = Peer(
            writer, self._receive, lambda line: stray_output.add(Stream.STDOUT, line), listeners.broken
        )
        self._event_log = event_log
        self._pending = pending
        self._handshake = handshake
        self._listeners = listeners
        self.session: OpenSession | None = None
        self.refuses_requests = False
        self._request_ids: dict[RpcId, str] = {}
        self._last_text = self._text_before_failure = ""
        self._failed_quietly = False
        self._has_prompted = False
        self.last_error = ""  # This has the code and the data of the error that ended the last prompt.

    def open(self) -> None:
        self.peer.run(self._handshake.steps(), self._opened)

    def reopen(self, budget: float | None) -> None:
        """Closes the session and opens it again, since that is when an agent takes a budget."""
        replaced, self.session = self.session, None
        self._handshake.budget, self._handshake.chosen = budget, dict(self._event_log.state.chosen)
        self.note_cost_saved()
        self.peer.run(self._handshake.steps(replaced), self._opened)

    def note_cost_saved(self) -> None:
        if self._handshake.spec.definition.saves_cost_at_exit and self._has_prompted:
            self._event_log.record(events.CostSaved())

    def _opened(self, outcome: OpenSession | str) -> None:
        if isinstance(outcome, str):
            self._listeners.broken(outcome)
            return
        self.session = outcome
        for event in self._handshake.events:
            self._event_log.record(event)
        self._listeners.changed()

    def prompt(self, prompt: PendingPrompt, done: Callable[[str, str | None, object], None]) -> None:
        """Starts a turn. At its end `done` is given the stop reason, the error if there is one, and the usage."""

        def answered(response: RpcResponse) -> None:
            result = as_object(response.result)
            if response.error:
                self.last_error = f"{response.error.code} {json.dumps(response.error.data)}"
                done("error", self._handshake.explain(response.error), None)
            elif self._failed_quietly:
                words = self._last_text.strip() or self._text_before_failure.strip()
                done("error", words or "the agent reported an error", result.get("usage"))
            else:
                done(as_text(result.get("stopReason")) or "end_turn", None, result.get("usage"))

        assert self.session
        # Only a session that has had a prompt can be opened again.
        self._handshake.session_id, self._has_prompted = self.session.id, True
        self.last_error = ""
        self._last_text, self._failed_quietly, self.refuses_requests = "", False, False
        params = {"sessionId": self.session.id, "prompt": content_blocks(prompt, self.session)}
        self.peer.call("session/prompt", params, answered)

    def cancel(self) -> None:
        if self.session:
            self.peer.send(jsonrpc.request(None, "session/cancel", {"sessionId": self.session.id}))

    def _receive(self, call: RpcRequest) -> None:
        self._serve(call)
        if self.session:
            self._listeners.heard(call)

    def _serve(self, call: RpcRequest) -> None:
        if call.method == "session/update":
            self._record_update(as_object(call.params.get("update")))
        elif call.method == "$/cancel_request":
            withdrawn = call.params.get("requestId")
            if isinstance(withdrawn, str | int) and withdrawn in self._request_ids:
                self._pending.cancel(self._request_ids[withdrawn])
                self._listeners.changed()
        elif call.id is None:
            return
        elif call.method == "session/request_permission":
            self._ask_permission(call.id, call.params)
        elif call.method == "elicitation/create" and self._handshake.takes_questions:
            self._ask_question(call.id, call.params)
        else:
            self.peer.send(jsonrpc.failure(call.id, RpcError(METHOD_NOT_FOUND, "Method not found")))

    def _record_update(self, update: Json) -> None:
        kind, state = update.get("sessionUpdate"), self._event_log.state
        # A load replays the conversation, which the log has already.
        is_replay = self._handshake.is_replaying and kind not in ("available_commands_update", "notice")
        if not self.session and (is_replay or kind in _OPTION_UPDATES):
            return
        is_unprompted = self.session is not None and state.turn is None and is_work(update, state)
        if is_unprompted and self._listeners.is_acknowledging():
            is_message = kind == "agent_message_chunk"
            said = (
                events.Note(text=text_of(update.get("content")))
                if is_message
                else events.AgentUpdate(update=update)
            )
            self._event_log.record(said)
            return
        self._event_log.record(events.AgentUpdate(update=update))
        if kind == "tool_call":
            self._last_text = ""
        elif kind == "agent_message_chunk":
            self._last_text = (self._last_text + text_of(update.get("content")))[-_LAST_TEXT:]
        for path, value in self._handshake.spec.definition.fails_when.items():
            if at_path(update, path) == value and not self._failed_quietly:
                # What it said of its work before is no part of the error.
                self._failed_quietly, self._text_before_failure = True, self._last_text
                self._last_text = text_of(update.get("content"))[-_LAST_TEXT:]
        if is_unprompted:
            self._listeners.worked()
        if kind in _OPTION_UPDATES or (self._request_ids and kind in ("tool_call", "tool_call_update")):
            self._listeners.changed()

    def _reply(self, rpc_id: RpcId, result: Json) -> None:
        self._request_ids.pop(rpc_id, None)
        self.peer.send(jsonrpc.result(rpc_id, result))

    def _ask_permission(self, rpc_id: RpcId, params: Json) -> None:
        def reply(option: PermissionOption | None) -> None:
            outcome = {"outcome": "selected", "optionId": option.id} if option else {"outcome": "cancelled"}
            self._reply(rpc_id, {"outcome": outcome})

        if self.refuses_requests:
            reply(None)
            return
        call = as_object(params.get("toolCall"))
        self._request_ids[rpc_id] = self._pending.permissions.ask(call, params.get("options"), reply)
        self._listeners.changed()

    def _ask_question(self, rpc_id: RpcId, params: Json) -> None:
        if params.get("mode", "form") != "form":
            self.peer.send(jsonrpc.failure(rpc_id, RpcError(INVALID_PARAMS, "Only the mode form is offered")))
        elif self.refuses_requests:
            self._reply(rpc_id, {"action": "cancel"})
        else:
            self._request_ids[rpc_id] = self._pending.questions.ask(params, partial(self._reply, rpc_id))
            self._listeners.changed()
