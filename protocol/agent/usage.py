"""Reads and adds up the tokens and the cost that an agent reports."""

from collections.abc import Mapping
from typing import Annotated, TypedDict

from sup.protocol.codec import Unchecked
from sup.protocol.jsonvalues import Json, as_object, as_text

# An agent may report a number of any size, and the checkpoint that holds it must still be readable.
TokenCount = Annotated[int, Unchecked()]

# Python refuses to print a number of more than 4,300 digits, so no sum may get there.
_COUNT_BOUND = 10**4000


class Tokens(TypedDict):
    """Counts the tokens that the model has read and written."""

    input: TokenCount
    output: TokenCount


class Cost(TypedDict):
    """Gives the cost of the session so far, as the agent last reported it."""

    amount: Annotated[float, Unchecked()]
    currency: str


class ContextUse(TypedDict):
    """Says how many tokens the model's context holds now, and how many it can hold."""

    used: TokenCount
    size: TokenCount


def _count(usage: Mapping[str, object], key: str) -> int:
    value = usage.get(key)
    return value if isinstance(value, int) and abs(value) < _COUNT_BOUND else 0


def _input_of(usage: Json) -> int:
    """Counts the tokens that were read, cached ones too. The total shows if an agent has counted those in."""
    taken, total = _count(usage, "inputTokens"), _count(usage, "totalTokens")
    cached = _count(usage, "cachedReadTokens") + _count(usage, "cachedWriteTokens")
    is_counted_in = cached <= taken and 0 < total < taken + cached + _count(usage, "outputTokens")
    return taken if is_counted_in else taken + cached


def add_usage(before: Mapping[str, int], usage: Json) -> dict[str, int]:
    """Adds an agent's report to the earlier ones of its turn. The sum keeps the keys of a report."""
    return {
        "inputTokens": before.get("inputTokens", 0) + _input_of(usage),
        "outputTokens": before.get("outputTokens", 0) + _count(usage, "outputTokens"),
    }


def add_tokens(before: Tokens | None, usage: Json) -> Tokens:
    """Adds the report of a whole turn to the tokens of the conversation."""
    before = before or Tokens(input=0, output=0)
    return Tokens(
        input=before["input"] + _input_of(usage),
        output=before["output"] + _count(usage, "outputTokens"),
    )


def cost_of(update: Json) -> Cost | None:
    """Reads the cost in a `usage_update`, if it has one."""
    cost = as_object(update.get("cost"))
    if not isinstance(cost.get("amount"), int | float):
        return None
    return Cost(amount=cost["amount"], currency=as_text(cost.get("currency")))


def context_of(update: Json) -> ContextUse | None:
    """Reads how full the context is from a `usage_update`, if it says so."""
    used, size = _count(update, "used"), _count(update, "size")
    return ContextUse(used=used, size=size) if used >= 0 and size > 0 else None
