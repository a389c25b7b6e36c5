"""Words the parts of an agent's conversation that every front end shows alike."""

from sup.protocol.agent.events import Answer, TurnEnd
from sup.protocol.agent.state import PlanEntry
from sup.protocol.text import one_line

_PLAN_MARKS = {"completed": "x", "in_progress": ">"}


def plan_lines(entries: list[PlanEntry]) -> list[str]:
    return [f"[{_PLAN_MARKS.get(entry['status'], ' ')}] {one_line(entry['content'])}" for entry in entries]


def answer_line(answer: Answer) -> str:
    by = "" if answer.outcome == "cancelled" else f" by {answer.by}"
    return f"{answer.outcome}{by}: {answer.title}"


def end_line(end: TurnEnd) -> str | None:
    """Says what cut a turn short, or gives None if it ended well."""
    if end.error:
        return f"failed: {end.error}"
    return "interrupted" if end.stop_reason == "cancelled" else None
