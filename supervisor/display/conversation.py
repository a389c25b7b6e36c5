"""Words the parts of an agent's conversation that every front end shows alike."""

from sup.protocol.agent.events import Answer, TurnEnd
from sup.protocol.agent.question import Field
from sup.protocol.agent.state import PlanEntry
from sup.protocol.agent.usage import Context, Cost
from sup.protocol.text import one_line

_PLAN_MARKS = {"completed": "x", "in_progress": ">"}
_TAKES = {
    "array": "choices, with commas",
    "boolean": "yes or no",
    "number": "a number",
    "integer": "a whole number",
}


def plan_lines(entries: list[PlanEntry]) -> list[str]:
    return [f"[{_PLAN_MARKS.get(entry['status'], ' ')}] {one_line(entry['content'])}" for entry in entries]


def answer_line(answer: Answer) -> str:
    by = "" if answer.outcome == "cancelled" else f" by {answer.by}"
    said = answer.option if answer.outcome == "answered" and answer.option else answer.title
    return f"{answer.outcome}{by}: {said}" + (f"; from now on {answer.rule.scope}" if answer.rule else "")


def end_line(end: TurnEnd) -> str | None:
    """Says what cut a turn short, or gives None if it ended well."""
    if end.error:
        return f"failed: {end.error}"
    return "interrupted" if end.stop_reason == "cancelled" else None


def question_lines(message: str, fields: list[Field]) -> list[str]:
    """Words a question, with a heading for each field and numbers for its choices."""
    lines = message.splitlines()
    for field in fields:
        lines.append(field_heading(field))
        for number, choice in enumerate(field.choices, 1):
            lines.append(
                f"  {number}. {choice.name}" + (f": {choice.description}" if choice.description else "")
            )
    return lines


def field_heading(field: Field) -> str:
    """Names a field, and says what it takes."""
    takes = _TAKES.get(field.type, "one choice" if field.choices else "text")
    need = f"{field.default} by default" if field.default else "required" if field.is_required else "optional"
    return f"{field.title} ({takes}; {need})" + (f": {field.description}" if field.description else "")


def context_share(context: Context) -> str:
    return f"{100 * context['used'] // context['size']}%"


def cost_words(cost: Cost) -> str:
    # A cost of a fraction of a cent must not look like none.
    amount = min(cost["amount"], 1e15)
    return (
        f"{amount:.4f} {cost['currency']}"
        if 0 < amount < 0.01
        else f"{max(amount, 0):.2f} {cost['currency']}"
    )
