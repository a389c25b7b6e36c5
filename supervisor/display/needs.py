"""Words what agents need of their user, and what they have cost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from sup.protocol.task import AgentNeed, ChangeCount, CheckOutcome, Task, need_of
from sup.protocol.text import counted, one_line

CHECK_WORDS: dict[str | None, str] = {
    CheckOutcome.PASSED: "check passed",
    CheckOutcome.FAILED: "check failed",
    CheckOutcome.UNCHECKED: "unchecked",
    CheckOutcome.NONE: "no check",
}


def need_among(task: Task, by_id: Mapping[str, Task]) -> AgentNeed | None:
    return need_of(task, by_id.get(task.parent or "")) if task.agent else None


def by_urgency(tasks: list[Task]) -> list[Task]:
    """Puts the agents that need something first, and otherwise keeps the order."""
    by_id, order = {task.id: task for task in tasks}, [*AgentNeed, None]
    return sorted(tasks, key=lambda task: order.index(need_among(task, by_id)))


def change_words(changes: ChangeCount) -> str:
    """Words work that has no lines, such as a picture or a rename, by its files."""
    if changes["added"] or changes["removed"]:
        return f"+{changes['added']} -{changes['removed']}"
    return counted(changes["files"], "file")


def settled_word(task: Task) -> str:
    """Says why an agent has no work to merge, if that is known."""
    if not (task.agent and task.is_at_rest):
        return ""
    if task.merged_into or task.pushed_to:
        return "merged" if task.merged_into else "pushed"
    return "no changes" if task.has_no_changes else ""


def need_words(task: Task, need: AgentNeed | None) -> str:
    """Words a need, as in `review +12 -3, check passed`."""
    size = f" {change_words(task.changes)}" if task.changes and task.may_have_work else ""
    check = CHECK_WORDS.get(task.check_outcome)
    match need:
        case None:
            return f"nothing ({word})" if (word := settled_word(task)) else ""
        case AgentNeed.REVIEW if size:
            return f"{need}{size}, {check}" if check else f"{need}{size}"
        case AgentNeed.REVIEW if task.worktree_path:
            return f"{need} ({'no changes' if task.has_no_changes else 'not counted'})"
        case AgentNeed.REVIEW if check and task.check_outcome != CheckOutcome.NONE:
            return f"{need}, {check}"
        case _:
            return f"{need}{size}"


def money_words(amount: float, currency: str) -> str:
    # A cost of a fraction of a cent must not look like none.
    amount = max(min(amount, 1e15), 0)
    if 0 < amount < 0.0001:
        return f"<0.0001 {one_line(currency)}"
    return f"{amount:.{4 if 0 < amount < 0.01 else 2}f} {one_line(currency)}"


def total_words(agents: Iterable[Task]) -> str:
    """Adds up the costs by currency, and says how many agents that leaves out."""
    costs, totals = [task.cost for task in agents], defaultdict[str, float](float)
    for cost in filter(None, costs):
        totals[cost["currency"]] += cost["amount"]
    heading = f"Total for the {counted(len(costs), 'agent')} above"
    if not totals:
        return f"{heading}: no cost was reported."
    total = " + ".join(money_words(amount, currency) for currency, amount in sorted(totals.items()))
    silent = costs.count(None)
    return f"{heading}: {total}" + (f", without {silent} that reported no cost." if silent else ".")
