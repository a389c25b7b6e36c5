"""An agent's channel: takes the supervisor's requests, and keeps the process in step with the turns."""

from typing import TYPE_CHECKING

from sup.protocol.agent.toolcall import ALLOW_OR_DENY
from sup.protocol.errors import Code, SupError
from sup.protocol.home import TOKEN_VARIABLE
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Reason
from sup.protocol.log.format import Stream
from sup.protocol.text import shortened
from sup.protocol.units import counted
from sup.protocol.wire import new_id
from sup.worker.agent.children import Children
from sup.worker.agent.connection import AgentConnection
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.handshake import handshake
from sup.worker.agent.permissions import Permissions
from sup.worker.agent.shutdown import Shutdown
from sup.worker.agent.turns import Turns
from sup.worker.channel import Channel, Outcome, plain_outcome
from sup.worker.child import Child
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Countdown

if TYPE_CHECKING:
    from sup.worker.attempt import Attempt

_CONNECT_TIMEOUT = 50.0
_FIRST = "first-"


class AgentChannel(Channel):
    _connection: AgentConnection

    def __init__(self, attempt: "Attempt") -> None:
        super().__init__(attempt.loop, attempt.log)
        self._attempt = attempt
        self._spec = spec = attempt.spec["agent"]
        self._event_log = EventLog(self.log, attempt.spec["max_output"])
        self._permissions = Permissions(self.loop, self._event_log, spec["permissions"], self._changed)
        self._turns = Turns(
            spec, self._event_log, self._permissions, Children(attempt.order["awaited_children"])
        )
        self._connect_timeout = spec["definition"].get("connect_timeout", _CONNECT_TIMEOUT)
        self._connecting = Countdown(self.loop, self._never_connected)
        self._yielding = Countdown(self.loop, self._ignored_interrupt)
        self._shutdown: Shutdown | None = None
        self._is_restarted = self._is_stopping = self._can_resume = self._crashed = False
        self._reported: Json = {}
        if attempt.order["attempt"] > 1:
            self._event_log.record("attempt", attempt=attempt.order["attempt"])
        # An attempt that never connected has left the prompt in the queue.
        is_queued = any(entry["id"].startswith(_FIRST) for entry in self._event_log.state["queue"])
        if spec["prompt"] is not None and not is_queued:
            self._turns.prompts.add(_FIRST + new_id(), spec["prompt"], [], attempt.order["started_by"])

    def open(self) -> Stdio:
        stdin = self.input_pipe()
        assert self.input
        self._connection = AgentConnection(
            self.input,
            self._event_log,
            self._permissions,
            self._spec["definition"],
            self._changed,
            self._broken,
        )
        stderr = self.output_pipe(lambda data: self._event_log.stray_output(Stream.STDERR, data))
        return Stdio(stdin, self.output_pipe(self._connection.peer.feed), stderr)

    def spawned(self, child: Child) -> None:
        state, environment = self._event_log.state, self._attempt.order["environment"]
        servers = []
        if server := self._spec["tool_server"]:
            # Some agents pass next to none of their own environment on to a server.
            variables = server["env"] | {
                name: environment[name] for name in ("SUP_HOME", "SUP_TASK", TOKEN_VARIABLE)
            }
            servers = [
                server | {"env": [{"name": name, "value": value} for name, value in variables.items()]}
            ]
        # Agents cannot load a session that never had a prompt, and nothing is lost with it.
        goes_on = state["turns"] and (self._is_restarted or not self._attempt.order["starts_afresh"])
        session_id = state["session_id"] if goes_on else self._spec["session"]
        self._connecting.start(self._connect_timeout)
        self._connection.open(handshake(self._spec, self._attempt.spec["cwd"], servers, session_id))

    def handle(self, child: Child, request: Json) -> Json:
        result = self._carry_out(request)
        self._changed()
        return result

    def _carry_out(self, request: Json) -> Json:
        turns = self._turns
        match request["op"]:
            case "prompt":
                if turns.outcome or self._is_stopping:
                    raise SupError(Code.WRONG_STATE, "it is ending; `sup resume` it, then send again")
                turns.prompts.add(request["id"], request["text"], request["attachments"], request["by"])
                turns.is_held = False
                if request["interrupt"] and turns.current:
                    self._interrupt(request["by"], goes_on=True)
            case "interrupt":
                self._interrupt(request["by"], goes_on=False)
                return {"turn": turns.current}
            case "resume":
                turns.is_held = False
            case "answer":
                return self._permissions.answer(
                    request["allow"], request["request"], request["option"], request["always"], request["by"]
                )
            case "permissions":
                self._permissions.policy = request["permissions"]
            case "ask":
                self._ask_for_tool(request["id"], request["tool_call"])
            case "withdraw":
                for pending in self._permissions.pending:
                    if pending["tool_call_id"] == request["question"]:
                        self._permissions.cancel(pending["id"])
            case "child":
                turns.children.hear(request)
            case "heard":
                self._event_log.heard(request["number"])
                self._reported = self.facts()  # nothing to tell
            case other:
                raise SupError(Code.UNSUPPORTED, f"an agent cannot {other}")
        return {}

    def _ask_for_tool(self, request_id: str, tool_call: Json) -> None:
        def reply(option: Json | None) -> None:
            allowed = option is not None and option["kind"] == "allow_once"
            status = "completed" if allowed else "failed"
            self._event_log.record(
                "update",
                update={"sessionUpdate": "tool_call_update", "toolCallId": request_id, "status": status},
            )
            self._event_log.announce("decided", id=request_id, allowed=allowed)

        asked = self._permissions.ask(tool_call | {"toolCallId": request_id}, ALLOW_OR_DENY, reply)
        if self._connection.refuses_requests:
            self._permissions.cancel(asked)

    def _interrupt(self, by: str, goes_on: bool) -> None:
        if self._attempt.is_paused:
            self._attempt.set_paused(False)
        is_repeat = self._turns.interrupted_by is not None
        self._turns.interrupt(by, goes_on)
        self._connection.cancel()
        self._permissions.cancel()
        if self._turns.current and not is_repeat:
            self._connection.refuses_requests = True
            self._event_log.record("cancel", by=by)
            self._yielding.start(self._attempt.spec["grace"])

    def _ignored_interrupt(self) -> None:
        if outcome := self._turns.outcome:
            self._attempt.stop(outcome, grace=0)
        elif not self._can_resume:
            detail = "killed after it ignored an interrupt, since it cannot reload its conversation,"
            self._attempt.stop(Outcome(Reason.REQUESTED, detail), grace=0)
        else:
            self._connection.peer.forget_calls()
            self._attempt.recycle(self._restart)

    def _restart(self) -> None:
        self._turns.end("cancelled")
        self._event_log.record("note", text="the agent ignored the interrupt, and was started again")
        self._is_restarted = True
        try:
            self._attempt.spawn()
        except (SupError, OSError) as error:
            self._broken(str(error))
        self._changed()

    def _never_connected(self) -> None:
        self._broken(
            f"it did not answer within {self._connect_timeout:g} s; "
            "check that its command speaks the Agent Client Protocol on stdin and stdout"
        )

    def _broken(self, detail: str) -> None:
        if not self._is_stopping:
            self._turns.outcome = self._failure(Reason.AGENT_ERROR, detail)._replace(keeps_status=False)
            self._turns.end("error", detail)
            self._attempt.stop(self._turns.outcome, grace=1)

    def _failure(self, reason: Reason, detail: str) -> Outcome:
        if not self._connection.session:
            reason = Reason.REQUESTED if self._is_restarted else Reason.START_FAILED
            what = (
                "killed after it ignored an interrupt" if self._is_restarted else "the agent did not connect"
            )
            detail = f"{what}: {detail}"
        words = self._event_log.last_words()
        return Outcome(reason, shortened(detail, 1000) + (f"; its last words: {words}" if words else ""))

    def _changed(self) -> None:
        connection, turns = self._connection, self._turns
        self._permissions.review()
        if not turns.interrupted_by:
            self._yielding.cancel()
        if connection.session:
            self._connecting.cancel()
            self._can_resume = connection.session.can_resume
            if not self._is_stopping and not self._shutdown:
                turns.advance(connection, self._changed)
        if turns.outcome and not turns.current and not self._is_stopping and not self._shutdown:
            if turns.outcome.reason == Reason.REQUESTED:
                self._attempt.stop(turns.outcome)
            else:
                self._begin_shutdown()
        if (facts := self.facts()) != self._reported:
            self._reported = facts
            self._attempt.reporter.report_within(0)

    def _begin_shutdown(self) -> Shutdown:
        assert self.input
        self.input.close_when_sent()
        self._connecting.cancel()
        self._yielding.cancel()
        self._shutdown = Shutdown(self.loop, self._attempt.child, self._attempt.check_child)
        return self._shutdown

    def outcome_of_exit(self, returncode: int) -> Outcome | None:
        self._connection.peer.flush()
        turns = self._turns
        if self._is_stopping:
            return None
        if not self._shutdown:
            exit = plain_outcome(returncode)
            reason = exit.reason if returncode else Reason.AGENT_ERROR
            hint = "" if self._connection.session else " before it spoke the Agent Client Protocol"
            crash = self._failure(reason, (exit.detail or "exited unasked") + hint)
            turns.outcome, self._crashed = turns.outcome or crash, True
            turns.end("error", crash.detail)
            self._begin_shutdown().force()
        assert self._shutdown and turns.outcome
        self._shutdown.main_exited()
        if not self._shutdown.is_done:
            return None
        is_done_well = turns.outcome == Outcome(Reason.EXIT, None) and returncode == 0
        return turns.outcome._replace(keeps_status=self._crashed or is_done_well)

    def set_paused(self, paused: bool) -> None:
        for countdown in (self._connecting, self._yielding):
            countdown.set_paused(paused)

    def stopping(self) -> None:
        self._is_stopping = True
        self._connecting.cancel()
        self._yielding.cancel()
        if self._turns.current:
            self._turns.interrupted_by = self._turns.interrupted_by or "sup"

    def ended(self) -> None:
        self._turns.outcome = self._turns.outcome or Outcome(Reason.REQUESTED, None)
        self._turns.end("cancelled")
        self._permissions.cancel()
        self._connection.refuses_requests = True
        self._event_log.close()

    def facts(self) -> Json:
        turns, state = self._turns, self._event_log.state
        request = self._permissions.shown
        activity, detail = "idle", turns.fault
        if request:
            activity, detail = "needs_input", f"asks: {self._permissions.title(request)}"
        elif not self._connection.session:
            activity, detail = "busy", "connecting"
        elif turns.current or turns.outcome or self._is_stopping:
            activity, detail = "busy", None
        elif turns.is_held and turns.prompts:
            detail = f"holding {counted(len(turns.prompts), 'prompt')} until `sup send` or `sup resume`"
        elif turns.children.awaited and not self._spec["keep"]:
            detail = shortened(f"waiting for {', '.join(sorted(turns.children.awaited))}", 200)
        return {
            "agent": {
                "activity": activity,
                "detail": detail,
                "request": request["id"] if request else None,
                "session_id": state["session_id"],
                "permissions": self._permissions.policy,
                "is_connected": self._connection.session is not None,
                "can_resume": self._can_resume,
                "turn": turns.current,
                "turns": state["turns"],
                "tools_used": dict(state["tools_used"]) if not turns.current else {},
                "happenings": list(self._event_log.announcements),
            }
        }
