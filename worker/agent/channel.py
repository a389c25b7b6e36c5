"""Keeps an agent's process in step with its conversation: it connects, interrupts, starts again and ends it."""

import signal
import time
from enum import Enum, auto
from typing import Protocol

from sup.protocol.agent import events
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import AgentSpec
from sup.protocol.log.format import Stream
from sup.protocol.messages import orders
from sup.protocol.messages.reports import AgentReport, Answer, InterruptedTurn
from sup.protocol.task import Reason
from sup.protocol.text import shortened
from sup.protocol.why import detail_of
from sup.worker.agent.connection import AgentConnection
from sup.worker.agent.conversation import LiveConversation
from sup.worker.agent.event_log import StrayOutput
from sup.worker.agent.handshake import plan_handshake
from sup.worker.agent.launcher import launcher_for
from sup.worker.agent.shutdown import Shutdown
from sup.worker.channel import Channel, ChannelOrder, Outcome, plain_outcome
from sup.worker.child import Child
from sup.worker.logwriter import LogWriter
from sup.worker.spawn import Stdio
from sup.worker.system.loop import Callback, Countdown, Loop
from sup.worker.system.processes import Process

_IGNORED_INTERRUPT = "killed after it ignored an interrupt"


class AttemptControl(Protocol):
    """Lists what an agent's channel may ask of the attempt that owns it."""

    @property
    def is_paused(self) -> bool: ...

    def set_paused(self, paused: bool) -> None: ...

    def set_idle(self, idle: bool) -> None: ...

    def stop(self, outcome: Outcome, grace: float | None = None) -> None: ...

    def kill_to_respawn(self, emptied: Callback, otherwise: Outcome) -> None: ...

    def respawn(self) -> None: ...

    def exchange_commits(self) -> None: ...

    def check_child(self) -> None: ...

    def report_soon(self) -> None: ...


class AgentPhase(Enum):
    """Says how far an agent's process has got. One that is started again goes back to CONNECTING."""

    CONNECTING = auto()  # The handshake is under way.
    CONVERSING = auto()  # It has a session, and takes turns.
    SHUTTING_DOWN = auto()  # Its work is over, and its input is closed.
    CRASHED = auto()  # It exited unasked, and the rest of its process group is being ended.
    STOPPING = auto()  # The attempt is ending the whole tree.


_WORKING = (AgentPhase.CONNECTING, AgentPhase.CONVERSING)


class AgentChannel(Channel):
    """Connects an agent's process to its conversation, which outlives the process if that is started again."""

    _connection: AgentConnection  # Each process has its own.

    def __init__(
        self, loop: Loop, log: LogWriter, order: orders.Start, spec: AgentSpec, attempt: AttemptControl
    ) -> None:
        super().__init__(loop, log)
        self._order = order
        self._spec = spec
        self._attempt = attempt
        self._phase = AgentPhase.CONNECTING
        self._stray_output = StrayOutput(log, order.spec.output_cap, spec.definition.chatter)
        self._conversation = LiveConversation(loop, log, order, spec, attempt.exchange_commits, self._changed)
        self._turns = self._conversation.turns
        self._connect_deadline = Countdown(loop, self._never_connected)
        self._interrupt_deadline = Countdown(loop, self._ignored_interrupt)
        self._shutdown: Shutdown | None = None
        self._wound_down: Callback | None = None
        self._unfinished: list[str] = []
        self._respawns = 0
        self._over_budget_since: float | None = None
        self._can_resume = False
        self._reported: AgentReport | None = None

    def _open(self) -> Stdio:
        stdin = self._input_pipe()
        assert self._input
        self._phase = AgentPhase.CONNECTING
        state, policy = self._conversation.event_log.state, self._conversation.permissions.policy
        handshake = plan_handshake(self._order, self._spec, state, policy, is_respawn=self._respawns > 0)
        handshake.budget = self._conversation.budget.hand_over()
        listeners = self._conversation.listeners(self._broken)
        self._conversation.background.forget()
        self._connection = AgentConnection(
            self._input,
            self._conversation.event_log,
            self._stray_output,
            self._conversation.pending,
            handshake,
            listeners,
        )
        stderr = self._output_pipe(lambda data: self._stray_output.add(Stream.STDERR, data))
        return Stdio(stdin, self._output_pipe(self._connection.peer.feed), stderr)

    def launcher(self) -> list[str]:
        return launcher_for(self._order.spec)

    def is_helper(self, process: Process) -> bool:
        return process.session == self._conversation.looks.pid

    def explain_missing_command(self, message: str) -> str:
        install = self._spec.definition.install
        return f"{message}; install it with `{install}`" if install else message

    def spawned(self, child: Child) -> None:
        super().spawned(child)
        self._connect_deadline.start(self._spec.definition.connect_timeout)
        self._conversation.looks.child = child
        self._conversation.checks.begin()
        self._connection.open()

    def carry_out(self, order: ChannelOrder) -> Answer:
        answer = Answer()
        match order:
            case orders.Prompt():
                self._conversation.take_prompt(order)
                if order.interrupt and self._turns.is_at_work:
                    self._interrupt(order.by, goes_on=True)
                self._conversation.rate_limits.try_now()
            case orders.Interrupt():
                self._interrupt(order.by, goes_on=False)
                answer.result = InterruptedTurn(turn=self._turns.current)
            case orders.SetOptions():
                self._set_options(order)
            case orders.AskConsent():
                self._conversation.tool_consent.ask(order, is_too_late=self._connection.refuses_requests)
            case orders.Input() | orders.Keys():
                raise SupError(Code.UNSUPPORTED, "an agent takes prompts, and no raw input")
            case _:
                answer = self._conversation.carry_out(order)
        self._changed()
        return answer

    def release_held_input(self) -> None:
        self._conversation.stop_waiting()
        self._changed()

    def acknowledge(self, number: int) -> None:
        self._conversation.announcements.acknowledge(number)
        self._reported = self.agent_report()  # The supervisor needs no report of its own acknowledgement.
        self._changed()

    def _set_options(self, order: orders.SetOptions) -> None:
        session = self._connection.session
        if self._attempt.is_paused:
            raise SupError(Code.WRONG_STATE, "it is paused, and cannot answer; `sup resume` it first")
        if not session or self._phase is not AgentPhase.CONVERSING:
            raise SupError(Code.WRONG_STATE, "it is starting or ending; try again in a moment")
        self._conversation.option_changes.begin(order, self._connection.peer, session.id)

    def _interrupt(self, by: str, goes_on: bool) -> None:
        if self._attempt.is_paused:
            self._attempt.set_paused(False)
        is_repeat = self._turns.interrupted_by is not None
        self._turns.interrupt(by, goes_on)
        self._cancel(by, is_repeat)

    def _cancel(self, by: str, is_repeat: bool = False) -> None:
        self._connection.cancel()
        self._conversation.note_cancel()
        if self._turns.current and not is_repeat:
            self._connection.refuses_requests = True
            self._conversation.event_log.record(events.Cancel(by=by))
            self._interrupt_deadline.start(self._order.spec.grace_period)
            self._interrupt_deadline.set_paused(self._attempt.is_paused)
            self._conversation.rate_limits.cancel()

    def _take_turns(self) -> None:
        turns = self._turns
        is_working = turns.current or self._conversation.own_work.is_under_way
        if not self._conversation.budget.fault:
            self._over_budget_since = None
        if is_working and not turns.interrupted_by and self._conversation.budget.must_stop:
            if turns.current:
                turns.cut_short()
            elif self._over_budget_since is None:
                self._over_budget_since = time.monotonic()
            elif time.monotonic() - self._over_budget_since > self._order.spec.grace_period:
                # Work between turns has no reply that would show whether a cancel was obeyed.
                self._over_budget_since = None
                self._conversation.own_work.forget()
                self._ignored_interrupt()
                return
            self._cancel("its budget")
        turns.advance(self._connection, self._changed)
        if not self._connection.session:
            self._phase = AgentPhase.CONNECTING
            self._connect_deadline.start(self._spec.definition.connect_timeout)
            self._connect_deadline.set_paused(self._attempt.is_paused)
            self._conversation.note_reopening()

    def _ignored_interrupt(self) -> None:
        if outcome := self._turns.outcome:
            self._attempt.stop(outcome, grace=0)
        elif not self._can_resume:
            detail = f"{_IGNORED_INTERRUPT}, since it cannot reload its conversation,"
            self._attempt.stop(Outcome(Reason.REQUESTED, detail), grace=0)
        else:
            self._connection.peer.forget_calls()
            self._attempt.kill_to_respawn(self._respawn, Outcome(Reason.REQUESTED, _IGNORED_INTERRUPT))

    def _respawn(self) -> None:
        self._turns.end("cancelled")
        self._conversation.event_log.record(
            events.Note(text="the agent ignored the interrupt, and was started again")
        )
        self._respawns += 1
        try:
            self._attempt.respawn()
        except (SupError, OSError) as error:
            self._broken(str(error))
        self._changed()

    def _never_connected(self) -> None:
        self._broken(
            f"it did not answer within {self._spec.definition.connect_timeout:g} s; "
            "check that its command speaks the Agent Client Protocol on stdin and stdout"
        )

    def _broken(self, detail: str) -> None:
        """Stops the attempt, because the agent can no longer be talked to."""
        if self._phase is not AgentPhase.STOPPING:
            self._turns.outcome = self._failure(Reason.AGENT_ERROR, detail)._replace(keeps_status=False)
            self._turns.end("error", detail)
            self._attempt.stop(self._turns.outcome, grace=1)

    def _failure(self, reason: Reason, detail: str) -> Outcome:
        if not self._connection.session and self._respawns:
            reason, detail = Reason.REQUESTED, f"{_IGNORED_INTERRUPT}: {detail}"
        elif not self._connection.session:
            reason, detail = Reason.START_FAILED, f"the agent did not connect: {detail}"
        elif (
            self._order.spec.restart in ("on-failure", "always")
            and self._conversation.budget.has_unknown_cost
        ):
            # Each restart would be handed the same money again.
            reason, detail = Reason.BUDGET, f"{detail}, and is not restarted since its turn's cost is unknown"
        words = self._stray_output.last_words()
        return Outcome(reason, shortened(detail, 1000) + (f"; its last words: {words}" if words else ""))

    def _changed(self) -> None:
        """Takes whatever step has become possible, and reports if the supervisor's view is out of date."""
        turns = self._turns
        self._conversation.budget.review(self._conversation.pending)
        self._conversation.pending.review()
        if not turns.interrupted_by:
            self._interrupt_deadline.cancel()
        if session := self._connection.session:
            self._connect_deadline.cancel()
            self._can_resume = session.can_resume
            if self._phase is AgentPhase.CONNECTING:
                self._phase = AgentPhase.CONVERSING
        if self._phase is AgentPhase.CONVERSING:
            self._take_turns()
        elif self._wound_down:
            turns.end_if_answered()
        if turns.current or self._phase is not AgentPhase.CONVERSING:
            self._conversation.own_work.forget()
        if turns.outcome and not turns.current and self._phase in _WORKING:
            if turns.outcome.reason == Reason.REQUESTED:
                self._attempt.stop(turns.outcome)
            elif not self._conversation.checks.count_before_end():
                self._conversation.cut_off.look(self._child)
                self._begin_shutdown(AgentPhase.SHUTTING_DOWN)
        if self._phase in _WORKING:
            self._attempt.set_idle(self._conversation.note_rest(self._connection.session is not None))
        if self._wound_down and not self._has_usage_to_report:
            self._wound_down()
        if (report := self.agent_report()) != self._reported:
            self._reported = report
            self._attempt.report_soon()

    def _begin_shutdown(self, phase: AgentPhase) -> Shutdown:
        assert self._input
        self._phase = phase
        # As it exits, the agent may report the ends of the commands that it cuts off.
        self._unfinished = list(self._conversation.background.running.values())
        self._input.close_when_sent()
        self._cancel_deadlines()
        self._shutdown = Shutdown(self._loop, self._child, self._attempt.check_child)
        return self._shutdown

    def outcome_of_exit(self, returncode: int) -> Outcome | None:
        self._connection.peer.flush()
        if self._phase is AgentPhase.STOPPING:
            return None
        if self._phase in _WORKING:
            self._crashed(returncode)
        outcome = self._turns.outcome
        assert self._shutdown and outcome
        self._shutdown.main_exited()
        if not self._shutdown.is_done:
            return None
        is_done_well = outcome == Outcome(Reason.EXIT, None) and returncode == 0
        if outcome.reason == Reason.EXIT and self._phase is AgentPhase.SHUTTING_DOWN:
            outcome = outcome._replace(detail=self._conversation.cut_off.why(self._child, self._unfinished))
        return outcome._replace(keeps_status=self._phase is AgentPhase.CRASHED or is_done_well)

    def _crashed(self, returncode: int) -> None:
        plain = plain_outcome(returncode)
        reason = plain.reason if returncode else Reason.AGENT_ERROR
        hint = "" if self._connection.session else " before it spoke the Agent Client Protocol"
        crash = self._failure(reason, f"{plain.detail or 'exited unasked'}{hint}")
        self._turns.outcome = self._turns.outcome or crash
        self._turns.end("error", detail_of(crash.detail))
        self._begin_shutdown(AgentPhase.CRASHED).force()

    def set_paused(self, paused: bool) -> None:
        self._connect_deadline.set_paused(paused)
        self._interrupt_deadline.set_paused(paused)
        self._conversation.set_paused(paused)

    def _cancel_deadlines(self) -> None:
        self._connect_deadline.cancel()
        self._interrupt_deadline.cancel()
        self._conversation.cancel_deadlines()

    def stopping(self) -> None:
        self._phase = AgentPhase.STOPPING
        self._cancel_deadlines()
        self._conversation.begin_to_end()

    def wind_down(self, done: Callback) -> bool:
        """Cancels the turn, since agents tell of their tokens and their cost when a turn ends."""
        if not self._has_usage_to_report:
            return False
        self._wound_down = done
        self._connection.cancel()
        self._connection.refuses_requests = True
        self._conversation.pending.cancel()
        self._conversation.event_log.record(events.Cancel(by="sup"))
        self._turns.end_if_answered()
        return self._has_usage_to_report

    @property
    def _has_usage_to_report(self) -> bool:
        return bool(self._turns.current or self._conversation.background.is_following_up)

    def ended(self) -> None:
        self._conversation.end()
        self._connection.refuses_requests = True
        if self._child.returncode not in (None, -signal.SIGKILL):
            self._connection.note_cost_saved()
        self._stray_output.log_tail()

    def close(self) -> None:
        super().close()
        self._cancel_deadlines()
        self._conversation.close()
        if self._shutdown:
            self._shutdown.cancel()

    def agent_report(self) -> AgentReport:
        return self._conversation.report(self._connection.session is not None, self._can_resume)
