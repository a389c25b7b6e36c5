"""Speaks the Agent Client Protocol with one agent process, from its handshake on."""

from collections.abc import Callable

from sup.protocol import jsonrpc
from sup.protocol.agent import events
from sup.protocol.agent.content import text_of
from sup.protocol.agent.permission import PermissionOption
from sup.protocol.jobspec import AgentDefinition
from sup.protocol.jsonrpc import METHOD_NOT_FOUND, RpcError, RpcId, RpcRequest, RpcResponse
from sup.protocol.jsonvalues import Json, as_object, as_text, at_path
from sup.protocol.log.format import Stream
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.handshake import HandshakeError, Session, Steps
from sup.worker.agent.peer import Peer, explain, needs_login
from sup.worker.agent.permissions import Permissions
from sup.worker.agent.prompts import Prompt, content_blocks
from sup.worker.agent.stray_output import StrayOutput
from sup.worker.system.pipes import Writer

# A load replays the conversation, which the log has already. Only these updates are about the present.
_KEPT_WHILE_LOADING = ("available_commands_update", "current_mode_update", "config_option_update")
_LAST_TEXT = 500


class AgentConnection:
    """Sends prompts, records the agent's updates, and passes on its permission requests.

    It calls `changed` when the agent's state may have changed, and `broken` when the agent cannot go on.
    """

    def __init__(
        self,
        writer: Writer,
        event_log: EventLog,
        stray_output: StrayOutput,
        permissions: Permissions,
        definition: AgentDefinition,
        changed: Callable[[], None],
        broken: Callable[[str], None],
    ) -> None:
        self.peer = Peer(writer, self._receive, lambda line: stray_output.add(Stream.STDOUT, line), broken)
        self._event_log = event_log
        self._permissions = permissions
        self._definition = definition
        self._changed = changed
        self._broken = broken
        self.session: Session | None = None
        self.refuses_permission_requests = False
        self._permission_ids: dict[RpcId, str] = {}
        self._last_text = ""
        self._failed_quietly = False

    def open(self, steps: Steps, response: RpcResponse | None = None) -> None:
        """Takes the handshake one step further, and arranges for the response to bring the next."""
        try:
            if response is None:
                method, params = next(steps)
            else:
                method, params = (
                    steps.throw(response.error) if response.error else steps.send(as_object(response.result))
                )
        except StopIteration as finished:
            self.session = session = finished.value
            self._event_log.record(events.Session(session_id=session.id, mode=session.mode))
            self._changed()
        except RpcError as error:
            self._broken(self._explain(error))
        except HandshakeError as error:
            self._broken(str(error))
        else:
            self.peer.call(method, params, lambda response: self.open(steps, response))

    def prompt(self, prompt: Prompt, done: Callable[[str, str | None, object], None]) -> None:
        """Starts a turn. At its end `done` is given the stop reason, the error if there is one, and the usage."""

        def answered(response: RpcResponse) -> None:
            result = as_object(response.result)
            if response.error:
                done("error", self._explain(response.error), None)
            elif self._failed_quietly:
                done("error", self._last_text.strip() or "the agent reported an error", result.get("usage"))
            else:
                done(as_text(result.get("stopReason")) or "end_turn", None, result.get("usage"))

        assert self.session
        self._last_text, self._failed_quietly, self.refuses_permission_requests = "", False, False
        params = {"sessionId": self.session.id, "prompt": content_blocks(prompt, self.session)}
        self.peer.call("session/prompt", params, answered)

    def cancel(self) -> None:
        if self.session:
            self.peer.send(jsonrpc.request(None, "session/cancel", {"sessionId": self.session.id}))

    def _explain(self, error: RpcError) -> str:
        login = self._definition.login or "log in with the agent's own command"
        return explain(error) + (f"; {login}" if needs_login(error) else "")

    def _receive(self, call: RpcRequest) -> None:
        if call.method == "session/update":
            self._record_update(as_object(call.params.get("update")))
        elif call.method == "session/request_permission" and call.id is not None:
            self._ask(call.id, call.params)
        elif call.method == "$/cancel_request":
            withdrawn = call.params.get("requestId")
            if isinstance(withdrawn, str | int) and withdrawn in self._permission_ids:
                self._permissions.cancel(self._permission_ids[withdrawn])
                self._changed()
        elif call.id is not None:
            self.peer.send(jsonrpc.failure(call.id, RpcError(METHOD_NOT_FOUND, "Method not found")))

    def _record_update(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if not self.session and kind not in _KEPT_WHILE_LOADING:
            return
        self._event_log.record(events.Update(update=update))
        if kind == "agent_message_chunk":
            self._last_text = (self._last_text + text_of(update.get("content")))[-_LAST_TEXT:]
        for path, value in self._definition.fails_when.items():
            self._failed_quietly |= at_path(update, path) == value
        if self._permission_ids and kind in ("tool_call", "tool_call_update"):
            self._changed()

    def _ask(self, rpc_id: RpcId, params: Json) -> None:
        def reply(option: PermissionOption | None) -> None:
            self._permission_ids.pop(rpc_id, None)
            outcome = {"outcome": "selected", "optionId": option.id} if option else {"outcome": "cancelled"}
            self.peer.send(jsonrpc.result(rpc_id, {"outcome": outcome}))

        if self.refuses_permission_requests:
            reply(None)
            return
        self._permission_ids[rpc_id] = self._permissions.ask(
            as_object(params.get("toolCall")), params.get("options"), reply
        )
        self._changed()
