"""Decides which prompt an agent gets next, what the end of a turn means, and when a one-shot agent is done."""

from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.agent import events
from sup.protocol.agent.state import add_usage
from sup.protocol.codec import as_object
from sup.protocol.errors import SupError
from sup.protocol.jobspec import AgentSpec
from sup.protocol.messages.orders import CheckEnded, ChildUpdate
from sup.protocol.messages.reports import TurnEnded, WentQuiet, uri_of
from sup.protocol.task import Reason
from sup.protocol.text import shortened
from sup.protocol.why import Cause, Why
from sup.protocol.wire import new_id
from sup.worker.agent.background import Background
from sup.worker.agent.budget import Budget
from sup.worker.agent.checks import Checks
from sup.worker.agent.connection import AgentConnection
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.pending import Pending
from sup.worker.agent.prompts import LostPrompt, PendingPrompt, Prompts
from sup.worker.agent.rate_limits import GIVEN_UP, RateLimits
from sup.worker.channel import Outcome

_LONGEST_STOP_REASON = 50
_REASONS = {"refusal": Reason.REFUSAL, GIVEN_UP: Reason.RATE_LIMIT}
_FAULTS = {
    "refusal": "the agent refused",
    "max_tokens": "the agent reached its token limit",
    "max_turn_requests": "the agent reached its limit of steps in one turn",
    "cancelled": "the agent cancelled its own turn",
}


class Children:
    """Holds the child tasks that a one-shot agent stays for, and the news of those that have ended."""

    def __init__(self, awaited: list[str]) -> None:
        self.awaited = set(awaited)
        self.news: dict[str, str] = {}

    def update(self, order: ChildUpdate) -> None:
        self.news.pop(order.child, None)
        self.awaited.discard(order.child)
        if order.awaited:
            self.awaited.add(order.child)
        if order.news:
            self.news[order.child] = order.news

    def take_news(self, prompt_id: str) -> PendingPrompt:
        """Puts all the news into one prompt, and forgets it."""
        lines, self.news = [f"- {line}" for line in self.news.values()], {}
        text = "\n".join(
            ["Background tasks that you started have ended:", *lines, "TaskOutput has their results."]
        )
        return PendingPrompt(prompt_id, text, attachments=[], by="sup")


class _Answered(NamedTuple):
    """Holds what a one-shot agent has replied to its prompt, while the turn stays open for its background work."""

    usage: object


class Turns:
    """Starts a turn for each prompt in order, records how it ends, and decides a one-shot agent's outcome."""

    def __init__(
        self,
        spec: AgentSpec,
        event_log: EventLog,
        announcements: Announcements,
        pending: Pending,
        prompts: Prompts,
        children: Children,
        checks: Checks,
        background: Background,
        budget: Budget,
        rate_limits: RateLimits,
        before_turn: Callable[[], None],
    ) -> None:
        self._before_turn = before_turn
        self._spec = spec
        self._event_log = event_log
        self._announcements = announcements
        self._pending = pending
        self._prompts = prompts
        self._children = children
        self.checks = checks
        self._background = background
        self._budget = budget
        self._rate_limits = rate_limits
        self._cut_short: str | None = None  # The turn was cancelled for this fault of the budget.
        self._told = budget.fault  # The user has been notified of this fault of the budget.
        self._answered: _Answered | None = None
        self._earlier_usage: object = None  # This came with a reply after which the turn met an error.
        # A merge checks the turn that it has asked for, and an interrupted turn is not checked.
        self._needs_check = False
        self.is_held = False  # After an interrupt, the queued prompts wait until someone releases them.
        self.interrupted_by: str | None = None
        self.fault: str | None = None  # This says what went wrong in the last turn.
        self.outcome: Outcome | None = None  # This is set once the agent is to take no more turns.

    @property
    def current(self) -> str | None:
        """Gives the id of the prompt whose turn is under way."""
        turn = self._event_log.state.turn
        return turn.id if turn else None

    @property
    def is_at_work(self) -> bool:
        """Says whether a turn or a check is under way."""
        return bool(self.current or self.checks.is_under_way)

    @property
    def has_work(self) -> bool:
        return bool(self._prompts or self._children.news)

    def advance(self, connection: AgentConnection, changed: Callable[[], None]) -> None:
        """Starts the next turn if one may start. `changed` is called when it ends."""

        def ended(stop_reason: str, error: str | None, usage: object) -> None:
            if stop_reason == "end_turn" and not (self._spec.keep or self.interrupted_by):
                self._answered = _Answered(usage)
                self._background.begin_wait()
            elif stop_reason == "end_turn" and self._background.failure:
                self.end("error", self._background.failure, usage)
            else:
                self.end(stop_reason, error, usage)
            connection.refuses_requests = False
            changed()

        self.end_if_answered()
        if not (self.current or self.outcome):
            self._heed_budget()
        if self._background.failure and not (self.current or self.outcome or self._spec.keep):
            self.outcome = Outcome(Reason.AGENT_ERROR, self._background.take_failure())
        if not (self.current or self.outcome):
            self.checks.advance(
                self._pending.permissions.policy, self._spec.keep and bool(self._prompts) and not self.is_held
            )
        while not (self.is_at_work or self.outcome or self.is_held) and self.has_work:
            if not self._may_begin(connection):
                break
            prompt = self._prompts.take() if self._prompts else self._children.take_news(new_id())
            self.fault = self._background.failure = None
            if isinstance(prompt, LostPrompt):
                self._event_log.record(events.Prompted(id=prompt.id, text=prompt.text, files=[], by=None))
                self.end("error", "the prompt was lost, as its file is missing or damaged; send it again")
            elif self._budget.fault:
                # Whoever has sent it may be waiting for its turn to end.
                self._event_log.record(
                    events.Prompted(id=prompt.id, text=prompt.text, files=[], by=prompt.by)
                )
                self.end("error")
            else:
                self._before_turn()
                self._budget.begin_turn(prompt.text)
                prompt, self._needs_check = self.checks.with_feedback(prompt), not prompt.is_from_merge
                files = [uri_of(attachment) for attachment in prompt.attachments]
                self._event_log.record(
                    events.Prompted(id=prompt.id, text=prompt.text, files=files, by=prompt.by)
                )
                self._rate_limits.prompt(
                    connection,
                    prompt,
                    ended,
                    lambda: not (self.interrupted_by or self.outcome or self._budget.fault),
                )
        self._check_done()

    def _heed_budget(self) -> None:
        """Acts on a budget that was used up between turns, by the agent's own work or by its family."""
        if self._budget.fault:
            self._budget.renew_for(self._prompts)
        fault = self._budget.fault
        if fault and not self._spec.keep:
            self.outcome = Outcome(Reason.BUDGET, fault)
        elif fault and not self._told:
            self._announcements.add(WentQuiet(self._announcements.next_number, fault))
        self._told = fault

    def _may_begin(self, connection: AgentConnection) -> bool:
        self._budget.renew_for(self._prompts)
        if self._budget.fault:
            return bool(self._prompts)  # The news of children can wait for a person's prompt.
        if self._budget.must_hand_over:
            connection.reopen(self._budget.hand_over())
        return connection.session is not None

    def cut_short(self) -> None:
        """Notes that the turn is being cancelled because the budget is used up."""
        self.interrupted_by, self._cut_short, self._needs_check = "sup", self._budget.fault, False
        if not (self._spec.keep or self._prompts.first_from_person(may_pass_others=True)):
            self.outcome = self.outcome or Outcome(Reason.BUDGET, self._cut_short)

    def end_if_answered(self) -> None:
        """Ends a turn that has stayed open for background work, once there is no more reason to wait."""
        background = self._background
        is_called_off = self.has_work or (self.interrupted_by and not background.is_following_up)
        has_failed = background.failure and not background.is_following_up
        if not (self._answered and (is_called_off or has_failed or not background.is_awaited)):
            return
        if not self.interrupted_by and (error := background.take_failure()):
            self._earlier_usage, self._answered = self._with_earlier(self._answered.usage), None
            background.end_wait()
            self._rate_limits.take_late_error(error)
        else:
            self.end("end_turn")

    def _with_earlier(self, usage: object) -> object:
        if not (usage and self._earlier_usage) or self._spec.definition.usage_is_total:
            return usage or self._earlier_usage
        return add_usage(add_usage({}, as_object(self._earlier_usage)), as_object(usage))

    def _check_done(self) -> None:
        if not (
            self._spec.keep or self.outcome or self.is_at_work or self.has_work or self._children.awaited
        ):
            self.outcome = self.checks.outcome_if_done(self._pending.permissions.policy)

    def take_check_result(self, result: CheckEnded) -> None:
        match self.checks.take_result(result):
            case Outcome() as outcome:
                self.outcome = self.outcome or outcome
            case PendingPrompt() as feedback:
                try:
                    self._prompts.add(feedback, goes_first=True)
                except SupError as error:
                    self.outcome = Outcome(Reason.CHECK, f"its check failed, and it was not told: {error}")

    def interrupt(self, by: str, goes_on: bool) -> None:
        """Notes an interrupt. If `goes_on`, another prompt follows, so none is held and a one-shot agent lives."""
        self.is_held = self.has_work and not goes_on
        self.checks.give_up()
        self._needs_check = False
        if self.current:
            self.interrupted_by = by
        if not goes_on and not self._spec.keep:
            self.outcome = self.outcome or Outcome(Reason.REQUESTED, Why(Cause.INTERRUPTED, (by,)))

    def end(self, stop_reason: str, error: str | None = None, usage: object = None) -> None:
        """Records and announces the end of the turn that is under way, if there is one."""
        turn = self._event_log.state.turn
        if not turn:
            return
        if self._answered:
            usage, self._answered = self._answered.usage, None
            self._background.end_wait()
        if self._earlier_usage:
            usage, self._earlier_usage = self._with_earlier(usage), None
        self._background.failure = None
        self._pending.cancel()
        self._rate_limits.forget()
        if self.interrupted_by:
            stop_reason, error = "cancelled", None
        elif stop_reason == "cancelled" and turn.had_denial:
            stop_reason = "end_turn"  # Some agents cancel their own turn after a denial.
        if not self.interrupted_by and stop_reason != "end_turn":
            self.fault = shortened(
                error or _FAULTS.get(stop_reason, f"the agent stopped: {stop_reason}"), 1000
            )
        reason = _REASONS.get(stop_reason, Reason.AGENT_ERROR)
        # A prompt that waits, such as the reason for the denial, tells the agent how to go on.
        if stop_reason == "end_turn" and turn.unanswered_denial is not None and not self._prompts:
            reason, self.fault = Reason.DENIED, f"stopped when it was denied: {turn.unanswered_denial}"
        self._budget.end_turn(stop_reason, error)
        if over := self._cut_short or (None if self.interrupted_by else self._budget.fault):
            reason, self.fault, self._told, self._needs_check = Reason.BUDGET, over, over, False
        self.interrupted_by = self._cut_short = None
        self._event_log.record(
            events.TurnEnd(
                id=turn.id,
                stop_reason=stop_reason[:_LONGEST_STOP_REASON],
                error=self.fault,
                tools_used=turn.tools_used,
                usage=usage,
                usage_is_total=self._spec.definition.usage_is_total,
            )
        )
        is_renewed = reason == Reason.BUDGET and self._prompts.first_from_person(may_pass_others=True)
        if self.fault and not (self._spec.keep or is_renewed):
            self.outcome = self.outcome or Outcome(reason, self.fault)
        self._check_done()
        self.checks.announce_when_checked(
            TurnEnded(
                number=self._announcements.next_number,
                id=turn.id,
                stop_reason=stop_reason[:_LONGEST_STOP_REASON],
                error=self.fault,
                tools=turn.tools_used,
                is_last=bool(self.outcome or (not self._spec.keep and self.checks.is_under_way)),
            ),
            self._needs_check and not self.outcome,
        )

    def note_quiet(self) -> None:
        """Announces that a kept agent has stopped the work that it did between turns."""
        error = self._background.take_failure()
        self.fault = error or self.fault
        news = WentQuiet(self._announcements.next_number, error)
        self.checks.announce_when_checked(news, self._needs_check and not error)
