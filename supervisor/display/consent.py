"""Words what an agent may do unasked, and the ways in which a permission request can be answered."""

from dataclasses import dataclass

from sup.protocol.agent.permission import PermissionOption, PermissionRequest
from sup.protocol.agent.rules import broad_rule, exact_rule, is_own_rule
from sup.protocol.agent.state import State
from sup.protocol.agent.toolcall import kind_of
from sup.protocol.jsonvalues import Json
from sup.protocol.text import counted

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


@dataclass(frozen=True)
class Offer:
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


def consent_words(permissions: str | None, state: State) -> str:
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
