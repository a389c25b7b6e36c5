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


def _count(usage: Mapping[str, object], key: str) -> int:
    value = usage.get(key)
    return value if isinstance(value, int) and abs(value) < _COUNT_BOUND else 0


def add_usage(before: Mapping[str, int], usage: Json) -> dict[str, int]:
    """Adds an agent's report to the earlier ones of its turn. The sum keeps the keys of a report."""
    return {key: before.get(key, 0) + _count(usage, key) for key in ("inputTokens", "outputTokens")}


def add_tokens(before: Tokens | None, usage: Json) -> Tokens:
    """Adds the report of a whole turn to the tokens of the conversation."""
    before = before or Tokens(input=0, output=0)
    return Tokens(
        input=before["input"] + _count(usage, "inputTokens"),
        output=before["output"] + _count(usage, "outputTokens"),
    )


def cost_of(update: Json) -> Cost | None:
    """Reads the cost in a `usage_update`, if it has one."""
    cost = as_object(update.get("cost"))
    if not isinstance(cost.get("amount"), int | float):
        return None
    return Cost(amount=cost["amount"], currency=as_text(cost.get("currency")))
