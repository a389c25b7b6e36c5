"""Counts what an agent uses against its own budget and those above it, and keeps each worker's bounds true."""

from collections.abc import Callable, Iterable, Mapping

from sup.protocol.budget import Bound, Bounds, Spending, Use
from sup.protocol.definition import AgentDefinition
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import AgentSpec
from sup.protocol.messages import orders
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table


def check_cost_is_bounded(
    agent: AgentSpec, starter: AgentSpec | None, definitions: Mapping[str, AgentDefinition]
) -> None:
    """Refuses a limit on the cost that would not hold.

    An agent that is handed its budget spends it unseen until its turn ends, and none can be taken back meanwhile.
    Another agent would spend the same money again, so only those that report during a turn can share a budget.
    """
    if starter and starter.max_cost:
        if not starter.definition.reports_cost:
            raise SupError(
                Code.UNSUPPORTED,
                f"your --max-cost cannot cover another task's agent, since {starter.name} reports no cost during a "
                "turn; use a sub-agent of your own tools, or do the work yourself",
            )
        is_bounded = agent.definition.reports_cost
        able = ", ".join(name for name, each in definitions.items() if each.reports_cost)
        remedy = f"your budget covers your sub-agents, so choose from {able}, or do the work yourself"
    else:
        is_bounded = bool(agent.definition.reports_cost or agent.definition.budget_path)
        able = ", ".join(name for name, each in definitions.items() if each.reports_cost or each.budget_path)
        remedy = f"use --max-steps or --time-limit, or choose from {able}"
    if not is_bounded:
        raise SupError(
            Code.UNSUPPORTED,
            f"--max-cost would bound nothing, since {agent.name} reports no cost during a turn; {remedy}",
        )


def _holders(table: Table, row: Row) -> list[Row]:
    """Gives the agents whose budgets cover this one, from itself upward. A sub-agent has the limits of those."""
    return [each for each in (row, *table.ancestors(row)) if each.has_budget] if row.has_budget else []


def bounds_of(table: Table, row: Row) -> Bounds | None:
    """Works out how far the agent's own totals may go, if the rest of its family uses no more."""
    if not (holders := _holders(table, row)):
        return None
    own = row.state.conversation and row.state.conversation.spending or Spending()

    def tightest(limit_of: Callable[[AgentSpec], float | None], part: Callable[[Use], float]) -> Bound | None:
        bounds = [
            Bound(
                round(part(own.total) + limit - part(each.state.conversation.used), 10),
                limit,
                each is not row,
            )
            for each in holders
            if each.spec.agent and each.state.conversation and (limit := limit_of(each.spec.agent))
        ]
        return min(bounds, key=lambda bound: bound.at, default=None)

    return Bounds(
        own.renewals,
        tightest(lambda spec: spec.max_steps, lambda use: use.steps),
        tightest(lambda spec: spec.max_cost, lambda use: use.cost),
    )


def charge(table: Table, running: Iterable[Row], row: Row, spent: facts.Charged) -> None:
    """Counts a use or a renewal, and gives the whole family new bounds."""
    if not (holders := _holders(table, row)):
        return
    for holder in holders:
        table.apply(holder, spent)
    family = [member for member in running if holders[-1] in _holders(table, member)]
    # The agents below it have had their limits from it.
    for member in family if spent.is_renewal else ():
        if row in table.ancestors(member):
            table.apply(member, facts.Charged(Use(), is_renewal=True))
    # A later report of this turn is in its agent's totals already, and would widen the bounds until it is charged too.
    waiting = (
        each.row
        for each in table.consequences
        if any(isinstance(effect, effects.Charge) for effect in each.effects)
    )
    if any(holders[-1] in _holders(table, other) for other in waiting):
        return
    for member in family:
        if member.has_worker and (bounds := bounds_of(table, member)):
            table.apply(member, facts.Ordered(orders.SetBounds(new_id(), bounds)))


def renew(table: Table, running: Iterable[Row], row: Row) -> None:
    """Begins the count anew, since a person has asked for the agent to run again."""
    charge(table, running, row, facts.Charged(Use(), is_renewal=True))
