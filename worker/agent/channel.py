"""Carries out the orders that are particular to an agent, and keeps its process in step with its turns."""

import signal
import time
from dataclasses import replace
from enum import Enum, auto
from typing import Protocol, assert_never

from sup.protocol.agent import events
from sup.protocol.codec import as_object
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import AgentSpec
from sup.protocol.jsonrpc import RpcRequest
from sup.protocol.log.format import Stream
from sup.protocol.messages import orders
from sup.protocol.messages.reports import AgentReport, Answer, InterruptedTurn
from sup.protocol.task import Activity, Reason
from sup.protocol.text import shortened
from sup.protocol.why import Cause, Why, detail_of
from sup.protocol.wire import new_id
from sup.worker.agent.background import Background, listed
from sup.worker.agent.budget import Budget
from sup.worker.agent.checks import Checks
from sup.worker.agent.connection import AgentConnection, Listeners, WorkBetweenTurns, is_work
from sup.worker.agent.cut_off import CutOff
from sup.worker.agent.event_log import Announcements, EventLog, StrayOutput
from sup.worker.agent.handshake import plan_handshake
from sup.worker.agent.launcher import launcher_for
from sup.worker.agent.looks import Looks
from sup.worker.agent.options import OptionChanges
from sup.worker.agent.pending import Pending, Questions, ShownRequest, ToolConsent
from sup.worker.agent.permissions import Permissions, Workspace
from sup.worker.agent.prompts import PendingPrompt, Prompts
from sup.worker.agent.rate_limits import RateLimits
from sup.worker.agent.shutdown import Shutdown
from sup.worker.agent.turns import Children, Turns
from sup.worker.channel import Channel, ChannelOrder, Outcome, plain_outcome
from sup.worker.child import Child, Stdio
from sup.worker.logwriter import LogWriter
from sup.worker.system.loop import Callback, Countdown, Loop
from sup.worker.system.processes import Process

# The id of the prompt that comes with the task begins with this.
_FIRST = "first-"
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
        assert spec.permissions, "the supervisor sets an agent's permissions"
        self._order = order
        self._spec = spec
        self._attempt = attempt
        self._phase = AgentPhase.CONNECTING
        self._event_log = EventLog(log)
        self._stray_output = StrayOutput(log, order.spec.output_cap, spec.definition.chatter)
        self._announcements = Announcements()
        workspace = Workspace(order.spec.cwd, order.environment, spec.definition.config_files)
        self._permissions = Permissions(loop, self._event_log, workspace, spec.permissions, self._changed)
        self._pending = Pending(self._permissions, Questions(self._event_log), self._announcements)
        self._tool_consent = ToolConsent(self._event_log, self._pending, self._announcements)
        self._option_changes = OptionChanges(loop, self._event_log, self._announcements, self._changed)
        self._own_work = WorkBetweenTurns(loop, self._went_quiet)
        self._prompts = Prompts(log.directory, self._event_log)
        self._children = Children(order.awaited_children)
        self._looks = Looks(loop, order)
        has_worktree = order.spec.worktree_path is not None
        self._checks = Checks(
            spec,
            has_worktree,
            log.directory,
            self._event_log,
            self._announcements,
            self._looks,
            self._changed,
        )
        self._background = Background(loop, spec.definition, self._event_log, self._changed)
        self._cut_off = CutOff()
        self._budget = Budget(spec, self._event_log, order.bounds)
        self._rate_limits = RateLimits(
            loop,
            spec.definition,
            order.environment.get("TZ"),
            self._event_log,
            self._announcements,
            self._changed,
        )
        self._turns = Turns(
            spec,
            self._event_log,
            self._announcements,
            self._pending,
            self._prompts,
            self._children,
            self._checks,
            self._background,
            self._budget,
            self._rate_limits,
            attempt.exchange_commits,
        )
        self._connect_deadline = Countdown(loop, self._never_connected)
        self._interrupt_deadline = Countdown(loop, self._ignored_interrupt)
        self._shutdown: Shutdown | None = None
        self._wound_down: Callback | None = None
        self._unfinished: list[str] = []
        self._is_at_rest = False
        self._respawns = 0
        self._over_budget_since: float | None = None
        self._can_resume = False
        self._reported: AgentReport | None = None
        if order.attempt > 1:
            self._event_log.record(events.AttemptBegan(attempt=order.attempt))
        # An attempt that never connected has left the prompt in the queue.
        is_queued = any(prompt.id.startswith(_FIRST) for prompt in self._event_log.state.queue)
        if spec.prompt is not None and not is_queued:
            self._prompts.add(
                PendingPrompt(_FIRST + new_id(), spec.prompt, attachments=[], by=order.started_by)
            )

    def _open(self) -> Stdio:
        stdin = self._input_pipe()
        assert self._input
        self._phase = AgentPhase.CONNECTING
        state, policy = self._event_log.state, self._permissions.policy
        handshake = plan_handshake(self._order, self._spec, state, policy, is_respawn=self._respawns > 0)
        handshake.budget = self._budget.hand_over()
        listeners = Listeners(self._changed, self._broken, self._worked, self._is_acknowledging, self._heard)
        self._background.forget()
        self._connection = AgentConnection(
            self._input, self._event_log, self._stray_output, self._pending, handshake, listeners
        )
        stderr = self._output_pipe(lambda data: self._stray_output.add(Stream.STDERR, data))
        return Stdio(stdin, self._output_pipe(self._connection.peer.feed), stderr)

    def launcher(self) -> list[str]:
        return launcher_for(self._order.spec)

    def is_helper(self, process: Process) -> bool:
        return process.session == self._looks.pid

    def explain_missing_command(self, message: str) -> str:
        install = self._spec.definition.install
        return f"{message}; install it with `{install}`" if install else message

    def spawned(self, child: Child) -> None:
        super().spawned(child)
        self._connect_deadline.start(self._spec.definition.connect_timeout)
        self._looks.child = child
        self._checks.begin()
        self._connection.open()

    def carry_out(self, order: ChannelOrder) -> Answer:
        answer = Answer()
        match order:
            case orders.Prompt():
                self._queue(
                    PendingPrompt(
                        order.id,
                        order.text,
                        order.attachments,
                        order.by,
                        order.is_from_merge,
                        order.is_from_person,
                    )
                )
                if order.interrupt and self._turns.is_at_work:
                    self._interrupt(order.by, goes_on=True)
                self._rate_limits.try_now()
            case orders.Interrupt():
                self._interrupt(order.by, goes_on=False)
                answer.result = InterruptedTurn(turn=self._turns.current)
            case orders.TakeBack():
                # Without its own prompt, a one-shot agent would complete with nothing done.
                answer.result = self._prompts.take_back(
                    order, lambda id: self._spec.keep or not id.startswith(_FIRST)
                )
            case orders.AnswerPermission() | orders.AnswerQuestion():
                answer.result = self._pending.answer(order, self._queue_reason)
            case orders.RevokeRules():
                self._event_log.record(events.Revoked(by=order.by))
            case orders.SetOptions():
                self._set_options(order)
            case orders.SetPermissions():
                self._permissions.policy = order.permissions
            case orders.SetCheck():
                self._checks.set_line(order.line or None)
            case orders.SetBounds():
                self._budget.take(order.bounds)
            case orders.AskConsent():
                self._tool_consent.ask(order, is_too_late=self._connection.refuses_requests)
            case orders.WithdrawConsentRequest():
                self._tool_consent.withdraw(order)
            case orders.ChildUpdate():
                self._children.update(order)
            case orders.CheckEnded():
                self._turns.take_check_result(order)
            case orders.Input() | orders.Keys():
                raise SupError(Code.UNSUPPORTED, "an agent takes prompts, and no raw input")
            case _:
                assert_never(order)
        self._changed()
        return answer

    def release_held_input(self) -> None:
        self._rate_limits.try_now()
        self._turns.is_held = False
        if self._background.why:
            self._background.give_up()
        self._changed()

    def acknowledge(self, number: int) -> None:
        self._announcements.acknowledge(number)
        self._reported = self.agent_report()  # The supervisor needs no report of its own acknowledgement.
        self._changed()

    def _queue(self, prompt: PendingPrompt, goes_first: bool = False) -> None:
        if self._turns.outcome or self._phase is AgentPhase.STOPPING:
            raise SupError(Code.WRONG_STATE, "it is ending; `sup resume` it, then send again")
        self._prompts.add(prompt, goes_first)
        self._turns.is_held = False

    def _queue_reason(self, order: orders.AnswerPermission) -> None:
        if order.reason is not None:
            reason = PendingPrompt(order.id, order.reason, attachments=[], by=order.by, is_from_person=True)
            self._queue(reason, goes_first=True)

    def _set_options(self, order: orders.SetOptions) -> None:
        session = self._connection.session
        if self._attempt.is_paused:
            raise SupError(Code.WRONG_STATE, "it is paused, and cannot answer; `sup resume` it first")
        if not session or self._phase is not AgentPhase.CONVERSING:
            raise SupError(Code.WRONG_STATE, "it is starting or ending; try again in a moment")
        self._option_changes.begin(order, self._connection.peer, session.id)

    def _is_acknowledging(self) -> bool:
        return self._option_changes.is_under_way and not self._own_work.is_under_way

    def _worked(self) -> None:
        was_busy = self._own_work.is_under_way
        self._own_work.note_update()
        self._checks.note_work()
        if not was_busy:
            self._changed()

    def _heard(self, message: RpcRequest) -> None:
        state, update = self._event_log.state, as_object(message.params.get("update"))
        about = update or as_object(message.params.get("toolCall"))
        if call := state.calls.get(str(about.get("toolCallId"))):
            self._cut_off.note_call(call)
        if is_work(update, state):
            self._background.note_work(update)
        self._budget.note_update(update)
        may_count = self._spec.has_budget and (
            call or update.get("sessionUpdate") in ("usage_update", "plan")
        )
        has_sign = self._background.hear(message.method, message.params)
        if has_sign and self._background.failure and not self._turns.current:
            self._own_work.note_update()  # An error may come without a word, and is told when all is quiet.
        if has_sign or may_count or (call and self._rate_limits.has_waited):
            self._changed()

    def _went_quiet(self) -> None:
        # An agent that has stopped in order to ask is not done, and a one-shot agent tells only of its end.
        if self._spec.keep and not self._pending.all:
            self._turns.note_quiet()
        self._changed()

    def _interrupt(self, by: str, goes_on: bool) -> None:
        if self._attempt.is_paused:
            self._attempt.set_paused(False)
        is_repeat = self._turns.interrupted_by is not None
        self._turns.interrupt(by, goes_on)
        self._cancel(by, is_repeat)

    def _cancel(self, by: str, is_repeat: bool = False) -> None:
        self._connection.cancel()
        self._background.note_cancel()
        self._own_work.forget()
        self._pending.cancel()
        if self._turns.current and not is_repeat:
            self._connection.refuses_requests = True
            self._event_log.record(events.Cancel(by=by))
            self._interrupt_deadline.start(self._order.spec.grace_period)
            self._interrupt_deadline.set_paused(self._attempt.is_paused)
            self._rate_limits.cancel()

    def _take_turns(self) -> None:
        turns = self._turns
        is_working = turns.current or self._own_work.is_under_way
        if not self._budget.fault:
            self._over_budget_since = None
        if is_working and not turns.interrupted_by and self._budget.must_stop:
            if turns.current:
                turns.cut_short()
            elif self._over_budget_since is None:
                self._over_budget_since = time.monotonic()
            elif time.monotonic() - self._over_budget_since > self._order.spec.grace_period:
                # Work between turns has no reply that would show whether a cancel was obeyed.
                self._over_budget_since = None
                self._own_work.forget()
                self._ignored_interrupt()
                return
            self._cancel("its budget")
        turns.advance(self._connection, self._changed)
        if not self._connection.session:
            self._phase = AgentPhase.CONNECTING
            self._connect_deadline.start(self._spec.definition.connect_timeout)
            self._connect_deadline.set_paused(self._attempt.is_paused)
            if titles := list(self._background.running.values()):
                self._cut_off.note_ended(titles)
                note = f"renewing its budget ends the agent's background commands: {listed(titles)}"
                self._event_log.record(events.Note(text=note))
            self._background.forget()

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
        self._event_log.record(events.Note(text="the agent ignored the interrupt, and was started again"))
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
        words = self._stray_output.last_words()
        return Outcome(reason, shortened(detail, 1000) + (f"; its last words: {words}" if words else ""))

    def _changed(self) -> None:
        """Takes whatever step has become possible, and reports if the supervisor's view is out of date."""
        turns = self._turns
        self._budget.review(self._pending)
        self._pending.review()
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
            self._own_work.forget()
        if turns.outcome and not turns.current and self._phase in _WORKING:
            if turns.outcome.reason == Reason.REQUESTED:
                self._attempt.stop(turns.outcome)
            elif not self._checks.count_before_end():
                self._cut_off.look(self._child)
                self._begin_shutdown(AgentPhase.SHUTTING_DOWN)
        if self._phase in _WORKING:
            self._note_rest()
        if self._wound_down and not self._has_usage_to_report:
            self._wound_down()
        if (report := self.agent_report()) != self._reported:
            self._reported = report
            self._attempt.report_soon()

    def _note_rest(self) -> None:
        activity, why = self._activity(self._pending.shown)
        is_idle = self._spec.keep and activity == Activity.IDLE
        self._attempt.set_idle(is_idle)
        self._is_at_rest = is_idle and not (why or self._children.awaited or self._background.running)

    def _begin_shutdown(self, phase: AgentPhase) -> Shutdown:
        assert self._input
        self._phase = phase
        # As it exits, the agent may report the ends of the commands that it cuts off.
        self._unfinished = list(self._background.running.values())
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
            outcome = outcome._replace(detail=self._cut_off.why(self._child, self._unfinished))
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
        self._own_work.set_paused(paused)
        self._rate_limits.set_paused(paused)
        self._looks.set_paused(paused)
        self._background.set_paused(paused)

    def _cancel_deadlines(self) -> None:
        self._connect_deadline.cancel()
        self._interrupt_deadline.cancel()
        self._own_work.forget()
        self._checks.give_up()
        self._looks.cancel()
        self._background.end_wait()

    def stopping(self) -> None:
        self._phase = AgentPhase.STOPPING
        self._cancel_deadlines()
        self._turns.outcome = self._turns.outcome or Outcome(Reason.REQUESTED, None)
        if self._turns.current:
            self._turns.interrupted_by = self._turns.interrupted_by or "sup"
            self._rate_limits.cancel()

    def wind_down(self, done: Callback) -> bool:
        """Cancels the turn, since agents tell of their tokens and their cost when a turn ends."""
        if not self._has_usage_to_report:
            return False
        self._wound_down = done
        self._connection.cancel()
        self._connection.refuses_requests = True
        self._pending.cancel()
        self._event_log.record(events.Cancel(by="sup"))
        self._turns.end_if_answered()
        return self._has_usage_to_report

    @property
    def _has_usage_to_report(self) -> bool:
        return bool(self._turns.current or self._background.is_following_up)

    def ended(self) -> None:
        self._turns.outcome = self._turns.outcome or Outcome(Reason.REQUESTED, None)
        self._turns.end("cancelled")
        self._checks.give_up()
        self._pending.cancel()
        self._connection.refuses_requests = True
        if self._child.returncode not in (None, -signal.SIGKILL):
            self._connection.note_cost_saved()
        self._stray_output.log_tail()

    def close(self) -> None:
        super().close()
        self._cancel_deadlines()
        self._permissions.close()
        self._option_changes.close()
        if self._shutdown:
            self._shutdown.cancel()

    def agent_report(self) -> AgentReport:
        state, shown = self._event_log.state, self._pending.shown
        activity, why = self._activity(shown)
        return AgentReport(
            activity=activity,
            why=why,
            permission_id=shown.id if shown else None,
            session_id=state.session_id,
            permissions=self._permissions.policy,
            is_connected=self._connection.session is not None,
            can_resume=self._can_resume,
            turn=self._turns.current,
            turns=state.turns,
            tools_used={} if self._turns.current else dict(state.tools_used),
            announcements=list(self._announcements.pending),
            has_left_asking_mode=state.has_left_asking_mode,
            is_at_rest=self._is_at_rest,
            spending=self._budget.spending,
            tally=replace(self._checks.tally, is_old=bool(self._background.running)),
            cost=self._event_log.cost,
            last_words=self._event_log.last_words,
        )

    def _activity(self, shown: ShownRequest | None) -> tuple[Activity, Why | None]:
        turns = self._turns
        if shown:
            return Activity.NEEDS_INPUT, Why(Cause.ASKING, quote=shown.title)
        if not self._connection.session:
            return Activity.BUSY, Why(Cause.CONNECTING)
        if why := self._rate_limits.why:
            return Activity.BUSY, why
        if self._checks.is_under_way:
            return Activity.BUSY, self._checks.progress
        if (
            turns.current
            or turns.outcome
            or self._own_work.is_under_way
            or self._phase is AgentPhase.STOPPING
        ):
            return Activity.BUSY, self._background.why
        if turns.is_held and self._prompts:
            return Activity.IDLE, Why(Cause.HOLDING, numbers=(len(self._prompts),))
        if self._children.awaited and not self._spec.keep:
            return Activity.IDLE, Why(Cause.CHILDREN, tuple(sorted(self._children.awaited)))
        if self._budget.fault:
            return Activity.IDLE, Why(Cause.TURN_FAILED, quote=self._budget.fault)
        fault = Why(Cause.TURN_FAILED, quote=turns.fault) if turns.fault else None
        return Activity.IDLE, self._checks.failure or fault
