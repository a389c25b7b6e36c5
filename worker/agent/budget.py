"""Holds an agent to its budget. The supervisor sets the bounds, since it alone knows what the whole family uses."""

from sup.protocol.agent import events
from sup.protocol.agent.state import cost_of
from sup.protocol.budget import Bound, Bounds, Spending, Use
from sup.protocol.codec import Json
from sup.protocol.jobspec import AgentSpec
from sup.protocol.text import counted, shortened
from sup.protocol.units import format_dollars
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.pending import Pending
from sup.worker.agent.prompts import Prompts

# Sums of prices are not exact.
_ROUNDING = 1e-9
# To an agent, a budget of nothing may mean no budget.
_LEAST_HANDED = 1e-6
# A model seldom asks for more calls than this in one answer.
_CALLS_IN_AN_ANSWER = 20


class Budget:
    """Compares what the agent has used in all attempts with its bounds, and says when it must stop."""

    def __init__(self, spec: AgentSpec, event_log: EventLog, bounds: Bounds | None) -> None:
        self._spec = spec
        self._event_log = event_log
        self._bounds = self._fresh_bounds()
        self._renewed_for: str | None = None
        self._cost_fault: str | None = None  # The agent has stopped at its budget, or its cost is unknown.
        self._steps_at_cost = event_log.state.steps
        self._awaits_cost = False
        self._handed_until: float | None = None  # At this cost the agent stops by itself.
        # These are the calls that were known, and those that were open, when the budget last had room.
        self._known: set[str] = set()
        self._may_finish: set[str] = set()
        if bounds:
            self.take(bounds)

    @property
    def spending(self) -> Spending | None:
        state = self._event_log.state
        return Spending(state.use, state.renewals, state.use_at_renewal) if self._spec.has_budget else None

    @property
    def fault(self) -> str | None:
        """Says why the agent may do no more. It may answer after its last step, so only a further one counts."""
        use, steps, cost = self._event_log.state.use, self._bounds.steps, self._bounds.cost
        if steps and use.steps > steps.at:
            return _used_up(steps, counted(int(steps.limit), "step"))
        if cost and use.cost >= cost.at - _ROUNDING:
            return _used_up(cost, format_dollars(cost.limit))
        return self._cost_fault

    @property
    def must_stop(self) -> bool:
        """Says whether to cancel now. Calls within the budget may finish, unless the agent goes on beside them."""
        if not self.fault:
            return False
        transcript, steps = self._event_log.transcript, self._bounds.steps
        excess = transcript.state.steps - steps.at if steps else 0
        has_gone_on = any(
            call["status"] == "completed" and id not in self._known
            for id, call in transcript.state.calls.items()
        )
        is_finishing = any(call["toolCallId"] in self._may_finish for call in transcript.open_calls())
        return has_gone_on or not (is_finishing and 0 < excess <= _CALLS_IN_AN_ANSWER)

    def take(self, bounds: Bounds) -> None:
        """Takes the supervisor's bounds, unless it has worked them out before it knew of a person's prompt."""
        had_room = not self.fault
        if bounds.renewals >= self._event_log.state.renewals:
            self._bounds = bounds
        if had_room and self.fault:
            self._may_finish = set()  # Another agent has used it up.

    def review(self, pending: Pending) -> None:
        """Refuses the requests that the budget does not cover. This must come before any rule answers them."""
        if not self._spec.has_budget:
            return
        transcript = self._event_log.transcript
        is_silent = transcript.state.steps - self._steps_at_cost > _CALLS_IN_AN_ANSWER
        if is_silent and self._bounds.cost and self._spec.definition.reports_cost:
            self._lose_track("reported no cost")
        if not self.fault:
            self._known = set(transcript.state.calls)
            self._may_finish = {call["toolCallId"] for call in transcript.open_calls()}
        for asked in pending.permissions.pending if self.fault else []:
            if asked.tool_call_id not in self._may_finish:
                pending.cancel(asked.id)

    def renew_for(self, prompts: Prompts) -> None:
        """Begins to count anew if a person's prompt is next, or waits behind prompts that could not run."""
        prompt_id = self._spec.has_budget and prompts.first_from_person(may_pass_others=bool(self.fault))
        if prompt_id and prompt_id != self._renewed_for:
            self._event_log.record(events.BudgetRenewed())
            self._renewed_for, self._cost_fault, self._bounds = prompt_id, None, self._fresh_bounds()

    def _fresh_bounds(self) -> Bounds:
        """Gives the bounds after a renewal, which renews the agents above too. Their limits are at least as high."""
        state, steps, cost = self._event_log.state, self._spec.max_steps, self._spec.max_cost
        start: Use = state.use_at_renewal
        return Bounds(
            state.renewals,
            Bound(start.steps + steps, steps) if steps else None,
            Bound(start.cost + cost, cost) if cost else None,
        )

    # Whether the cost is known

    def begin_turn(self, text: str) -> None:
        # A slash command may need no model.
        self._awaits_cost, self._steps_at_cost = not text.startswith("/"), self._event_log.state.steps

    def note_update(self, update: Json) -> None:
        if self._bounds.cost and update.get("sessionUpdate") == "usage_update" and (cost := cost_of(update)):
            self._awaits_cost, self._steps_at_cost = False, self._event_log.state.steps
            if cost["currency"].upper() != "USD":
                self._lose_track(f"reported its cost in {shortened(cost['currency'], 20) or 'no currency'}")

    def end_turn(self, stop_reason: str, error: str | None) -> None:
        words, cost = self._spec.definition.budget_error, self._bounds.cost
        if cost and words and words in (error or ""):
            self._cost_fault = _used_up(cost, format_dollars(cost.limit))
        elif cost and stop_reason == "end_turn" and self._awaits_cost:
            self._lose_track("reported no cost in its last turn")

    @property
    def has_unknown_cost(self) -> bool:
        """Says whether the turn may have cost any part of the budget, as its agent reports only at a turn's end."""
        is_in_turn = self._event_log.state.turn is not None
        return bool(self._bounds.cost) and is_in_turn and not self._spec.definition.reports_cost

    def _lose_track(self, cause: str) -> None:
        self._cost_fault = f"{cause}, so --max-cost cannot bound it; use --max-steps"

    # An agent that enforces the cost itself

    @property
    def must_hand_over(self) -> bool:
        """Says whether the agent would stop by itself at another cost than it now should."""
        cost, handed = self._bounds.cost, self._handed_until
        return bool(cost and handed is not None and abs(max(cost.at, self._least_until) - handed) > _ROUNDING)

    @property
    def _least_until(self) -> float:
        return self._event_log.state.use.cost + _LEAST_HANDED

    def hand_over(self) -> float | None:
        """Gives what is left, for an agent that takes that as it opens its session."""
        if not (self._bounds.cost and self._spec.definition.budget_path):
            return None
        self._handed_until = max(self._bounds.cost.at, self._least_until)
        return round(self._handed_until - self._event_log.state.use.cost, 10)


def _used_up(bound: Bound, limit: str) -> str:
    whose = "its family's" if bound.is_shared else "its"
    return f"used up {whose} budget of {limit}; `sup send` continues it"
