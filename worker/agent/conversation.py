"""Holds all of an agent's attempt that outlives its process, and says what the agent is doing."""

from collections.abc import Callable
from dataclasses import replace
from typing import assert_never

from sup.protocol.agent import events
from sup.protocol.codec import as_object
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import AgentSpec
from sup.protocol.jsonrpc import RpcRequest
from sup.protocol.messages import orders
from sup.protocol.messages.reports import AgentReport, Answer
from sup.protocol.task import Activity, Reason
from sup.protocol.why import Cause, Why
from sup.protocol.wire import new_id
from sup.worker.agent.background import Background, listed
from sup.worker.agent.budget import Budget
from sup.worker.agent.checks import Checks
from sup.worker.agent.connection import Listeners, WorkBetweenTurns, is_work
from sup.worker.agent.cut_off import CutOff
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.looks import Looks
from sup.worker.agent.options import OptionChanges
from sup.worker.agent.pending import Pending, Questions, ShownRequest, ToolConsent
from sup.worker.agent.permissions import Permissions, Workspace
from sup.worker.agent.prompts import PendingPrompt, Prompts
from sup.worker.agent.rate_limits import RateLimits
from sup.worker.agent.turns import Children, Turns
from sup.worker.channel import Outcome
from sup.worker.logwriter import LogWriter
from sup.worker.system.loop import Loop

# The id of the prompt that comes with the task begins with this.
_FIRST = "first-"
# These orders need nothing of the agent's process.
ConversationOrder = (
    orders.TakeBack
    | orders.AnswerPermission
    | orders.AnswerQuestion
    | orders.RevokeRules
    | orders.SetPermissions
    | orders.SetCheck
    | orders.SetBounds
    | orders.WithdrawConsentRequest
    | orders.ChildUpdate
    | orders.CheckEnded
)


class LiveConversation:
    """Joins the parts of a conversation, and gives each the orders and the agent's messages that concern it."""

    def __init__(
        self,
        loop: Loop,
        log: LogWriter,
        order: orders.Start,
        spec: AgentSpec,
        before_turn: Callable[[], None],
        changed: Callable[[], None],
    ) -> None:
        assert spec.permissions, "the supervisor sets an agent's permissions"
        self._spec = spec
        self._changed = changed
        self.event_log = EventLog(log)
        self.announcements = Announcements()
        workspace = Workspace(order.spec.cwd, order.environment, spec.definition.config_files)
        self.permissions = Permissions(loop, self.event_log, workspace, spec.permissions, changed)
        self.pending = Pending(self.permissions, Questions(self.event_log), self.announcements)
        self.tool_consent = ToolConsent(self.event_log, self.pending, self.announcements)
        self.option_changes = OptionChanges(loop, self.event_log, self.announcements, changed)
        self.own_work = WorkBetweenTurns(loop, self._went_quiet)
        self._prompts = Prompts(log.directory, self.event_log)
        self._children = Children(order.awaited_children)
        self.looks = Looks(loop, order)
        has_worktree = order.spec.worktree_path is not None
        self.checks = Checks(
            spec,
            has_worktree,
            log.directory,
            self.event_log,
            self.announcements,
            self.looks,
            changed,
        )
        self.background = Background(loop, spec.definition, self.event_log, changed)
        self.cut_off = CutOff()
        self.budget = Budget(spec, self.event_log, order.bounds)
        self.rate_limits = RateLimits(
            loop,
            spec.definition,
            order.environment.get("TZ"),
            self.event_log,
            self.announcements,
            changed,
        )
        self.turns = Turns(
            spec,
            self.event_log,
            self.announcements,
            self.pending,
            self._prompts,
            self._children,
            self.checks,
            self.background,
            self.budget,
            self.rate_limits,
            before_turn,
        )
        self._is_at_rest = False
        if order.attempt > 1:
            self.event_log.record(events.AttemptBegan(attempt=order.attempt))
        # An attempt that never connected has left the prompt in the queue.
        is_queued = any(prompt.id.startswith(_FIRST) for prompt in self.event_log.state.queue)
        if spec.prompt is not None and not is_queued:
            self._prompts.add(
                PendingPrompt(_FIRST + new_id(), spec.prompt, attachments=[], by=order.started_by)
            )

    # Orders

    def carry_out(self, order: ConversationOrder) -> Answer:
        answer = Answer()
        match order:
            case orders.TakeBack():
                # Without its own prompt, a one-shot agent would complete with nothing done.
                answer.result = self._prompts.take_back(
                    order, lambda id: self._spec.keep or not id.startswith(_FIRST)
                )
            case orders.AnswerPermission() | orders.AnswerQuestion():
                answer.result = self.pending.answer(order, self._queue_reason)
            case orders.RevokeRules():
                self.event_log.record(events.Revoked(by=order.by))
            case orders.SetPermissions():
                self.permissions.policy = order.permissions
            case orders.SetCheck():
                self.checks.set_line(order.line or None)
            case orders.SetBounds():
                self.budget.take(order.bounds)
            case orders.WithdrawConsentRequest():
                self.tool_consent.withdraw(order)
            case orders.ChildUpdate():
                self._children.update(order)
            case orders.CheckEnded():
                self.turns.take_check_result(order)
            case _:
                assert_never(order)
        return answer

    def take_prompt(self, order: orders.Prompt) -> None:
        self._queue(
            PendingPrompt(
                order.id, order.text, order.attachments, order.by, order.is_from_merge, order.is_from_person
            )
        )

    def _queue(self, prompt: PendingPrompt, goes_first: bool = False) -> None:
        if self.turns.outcome:
            raise SupError(Code.WRONG_STATE, "it is ending; `sup resume` it, then send again")
        self._prompts.add(prompt, goes_first)
        self.turns.is_held = False

    def _queue_reason(self, order: orders.AnswerPermission) -> None:
        if order.reason is not None:
            reason = PendingPrompt(order.id, order.reason, attachments=[], by=order.by, is_from_person=True)
            self._queue(reason, goes_first=True)

    def stop_waiting(self) -> None:
        """Ends the wait for a rate limit or a background command, and releases the prompts that are held."""
        self.rate_limits.try_now()
        self.turns.is_held = False
        if self.background.why:
            self.background.give_up()

    # What becomes of the process

    def note_cancel(self) -> None:
        self.background.note_cancel()
        self.own_work.forget()
        self.pending.cancel()

    def note_reopening(self) -> None:
        """Takes note that the session is being opened again with a new budget."""
        if titles := list(self.background.running.values()):
            self.cut_off.note_ended(titles)
            note = f"renewing its budget ends the agent's background commands: {listed(titles)}"
            self.event_log.record(events.Note(text=note))
        self.background.forget()

    def set_paused(self, paused: bool) -> None:
        self.own_work.set_paused(paused)
        self.rate_limits.set_paused(paused)
        self.looks.set_paused(paused)
        self.background.set_paused(paused)

    def cancel_deadlines(self) -> None:
        self.own_work.forget()
        self.checks.give_up()
        self.looks.cancel()
        self.background.end_wait()

    def begin_to_end(self) -> None:
        self.turns.outcome = self.turns.outcome or Outcome(Reason.REQUESTED, None)
        if self.turns.current:
            self.turns.interrupted_by = self.turns.interrupted_by or "sup"
            self.rate_limits.cancel()

    def end(self) -> None:
        self.turns.outcome = self.turns.outcome or Outcome(Reason.REQUESTED, None)
        self.turns.end("cancelled")
        self.checks.give_up()
        self.pending.cancel()

    def close(self) -> None:
        self.permissions.close()
        self.option_changes.close()

    # The agent's messages

    def listeners(self, broken: Callable[[str], None]) -> Listeners:
        return Listeners(self._changed, broken, self._worked, self._is_acknowledging, self._heard)

    def _is_acknowledging(self) -> bool:
        return self.option_changes.is_under_way and not self.own_work.is_under_way

    def _worked(self) -> None:
        was_busy = self.own_work.is_under_way
        self.own_work.note_update()
        self.checks.note_work()
        if not was_busy:
            self._changed()

    def _heard(self, message: RpcRequest) -> None:
        state, update = self.event_log.state, as_object(message.params.get("update"))
        about = update or as_object(message.params.get("toolCall"))
        if call := state.calls.get(str(about.get("toolCallId"))):
            self.cut_off.note_call(call)
        if is_work(update, state):
            self.background.note_work(update)
        self.budget.note_update(update)
        may_count = self._spec.has_budget and (
            call or update.get("sessionUpdate") in ("usage_update", "plan")
        )
        has_sign = self.background.hear(message.method, message.params)
        if has_sign and self.background.failure and not self.turns.current:
            self.own_work.note_update()  # An error may come without a word, and is told when all is quiet.
        if has_sign or may_count or (call and self.rate_limits.has_waited):
            self._changed()

    def _went_quiet(self) -> None:
        # An agent that has stopped in order to ask is not done, and a one-shot agent tells only of its end.
        if self._spec.keep and not self.pending.all:
            self.turns.note_quiet()
        self._changed()

    # What the agent is doing

    def note_rest(self, is_connected: bool) -> bool:
        """Notes whether a shutdown would cost the agent no work now, and says whether it is kept and idle."""
        activity, why = self._activity(self.pending.shown, is_connected)
        is_idle = self._spec.keep and activity == Activity.IDLE
        self._is_at_rest = is_idle and not (why or self._children.awaited or self.background.running)
        return is_idle

    def report(self, is_connected: bool, can_resume: bool) -> AgentReport:
        state, shown = self.event_log.state, self.pending.shown
        activity, why = self._activity(shown, is_connected)
        return AgentReport(
            activity=activity,
            why=why,
            permission_id=shown.id if shown else None,
            session_id=state.session_id,
            permissions=self.permissions.policy,
            is_connected=is_connected,
            can_resume=can_resume,
            turn=self.turns.current,
            turns=state.turns,
            tools_used={} if self.turns.current else dict(state.tools_used),
            announcements=list(self.announcements.pending),
            has_left_asking_mode=state.has_left_asking_mode,
            is_at_rest=self._is_at_rest,
            spending=self.budget.spending,
            tally=replace(self.checks.tally, is_old=bool(self.background.running)),
            cost=self.event_log.cost,
            last_words=self.event_log.last_words,
        )

    def _activity(self, shown: ShownRequest | None, is_connected: bool) -> tuple[Activity, Why | None]:
        turns = self.turns
        if shown:
            return Activity.NEEDS_INPUT, Why(Cause.ASKING, quote=shown.title)
        if not is_connected:
            return Activity.BUSY, Why(Cause.CONNECTING)
        if why := self.rate_limits.why:
            return Activity.BUSY, why
        if self.checks.is_under_way:
            return Activity.BUSY, self.checks.progress
        if turns.current or turns.outcome or self.own_work.is_under_way:
            return Activity.BUSY, self.background.why
        if turns.is_held and self._prompts:
            return Activity.IDLE, Why(Cause.HOLDING, numbers=(len(self._prompts),))
        if self._children.awaited and not self._spec.keep:
            return Activity.IDLE, Why(Cause.CHILDREN, tuple(sorted(self._children.awaited)))
        if self.budget.fault:
            return Activity.IDLE, Why(Cause.TURN_FAILED, quote=self.budget.fault)
        fault = Why(Cause.TURN_FAILED, quote=turns.fault) if turns.fault else None
        return Activity.IDLE, self.checks.failure or fault
