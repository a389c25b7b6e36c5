"""Words what every front end shows alike of an agent: its conversation, its requests, and what it may do unasked."""

from typing import NamedTuple

from sup.protocol.agent.events import RequestAnswered, TurnEnd
from sup.protocol.agent.permission import (
    PermissionOption,
    PermissionRequest,
    broad_rule,
    exact_rule,
    is_own_rule,
)
from sup.protocol.agent.question import Field
from sup.protocol.agent.state import ContextUse, ConversationState, Cost, PlanEntry
from sup.protocol.agent.toolcall import kind_of
from sup.protocol.codec import Json
from sup.protocol.text import counted, one_line
from sup.supervisor.display.needs import money_words

_PLAN_MARKS = {"completed": "x", "in_progress": ">"}
_TAKES = {
    "array": "choices, with commas",
    "boolean": "yes or no",
    "number": "a number",
    "integer": "a whole number",
}
_POLICIES = {
    "deny": "refuses every request",
    "ask": "asks first",
    "edits": "edits its own files unasked",
    "allow": "allows everything",
}
# An option with one of these names says no more than sup's own word for it.
_BARE_NAMES = frozenset(
    ["", "yes", "no", "once", "allow", "allow once", "yes, proceed", "deny", "reject", "cancel"]
)


def plan_lines(entries: list[PlanEntry]) -> list[str]:
    return [f"[{_PLAN_MARKS.get(entry['status'], ' ')}] {one_line(entry['content'])}" for entry in entries]


def answer_line(answer: RequestAnswered) -> str:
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


def context_share(context: ContextUse) -> str:
    return f"{100 * context['used'] // context['size']}%"


def cost_words(cost: Cost) -> str:
    return money_words(cost["amount"], cost["currency"])


class Offer(NamedTuple):
    """Describes one way to answer a permission request, with the arguments of `approve` or `deny` for it."""

    label: str
    allows: bool
    always: bool = False
    exact: bool = False
    option: int | None = None


def offers(asked: PermissionRequest, call: Json) -> list[Offer]:
    """Lists each way to answer once: the plain two, sup's rules, and then the agent's own further options."""
    yes, no = asked.option_of_kind("allow_once"), asked.option_of_kind("reject_once")
    found = [Offer(_label(yes, "Allow once"), True)] if yes else []
    found.append(Offer(_label(no, "Deny"), False))
    # The answers to a plan are the agent's modes, and a rule would approve later plans unread.
    if yes and kind_of(call) != "switch_mode":
        if exact_rule(call):
            found.append(Offer("Always allow this exact command", True, always=True, exact=True))
        if rule := broad_rule(call):
            found.append(Offer(f"Allow {rule.scope}", True, always=True))
    named = {(option.name, option.kind) for option in (yes, no) if option}
    for number, option in enumerate(asked.options, 1):
        if (option.name, option.kind) not in named:
            named.add((option.name, option.kind))
            keeper = " (the agent's own rule)" if is_own_rule(option, call) else ""
            found.append(Offer(option.name + keeper, not option.kind.startswith("reject"), option=number))
    return found


def _label(option: PermissionOption | None, plain: str) -> str:
    return plain if option is None or option.name.lower() in _BARE_NAMES else option.name


def consent_words(permissions: str | None, state: ConversationState) -> str:
    """Says in a few words what the agent may do without a person's answer."""
    words = _POLICIES.get(permissions or "", "")
    if permissions == "allow":
        return words
    rules = counted(len(state.rules), "rule") if state.rules and permissions != "deny" else ""
    if state.has_left_asking_mode:
        rest = [words] if permissions != "ask" else []
        return ", ".join(["the agent decides what to ask", *rest, *filter(None, [rules])])
    rules = " and ".join(filter(None, [rules, "its own rules" if state.own_rules else ""]))
    if rules and permissions == "deny":
        return f"{words}, but it has {rules}"
    if rules and permissions == "ask":
        return f"asks, except by {rules}"
    return f"{words}, plus {rules}" if rules else words
