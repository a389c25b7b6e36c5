"""Declares the present state of an agent's conversation, which is also what a checkpoint stores.

Every field has a default, since an earlier checkpoint may lack it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from sup.protocol.agent.options import Option
from sup.protocol.agent.permission import PermissionRequest, Rule
from sup.protocol.agent.question import Question
from sup.protocol.budget import Use
from sup.protocol.codec import Json, Key, Unchecked, as_object, as_text

# An agent may report a number of any size, and the checkpoint that holds it must still be readable.
TokenCount = Annotated[int, Unchecked()]

# Python refuses to print a number of more than 4,300 digits, so no sum may get there.
_COUNT_BOUND = 10**4000
_LARGEST_COST = 1e15


class Tokens(TypedDict):
    """Counts the tokens that the model has read and written."""

    input: TokenCount
    output: TokenCount


class Cost(TypedDict):
    """Gives an amount that an agent has spent."""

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


def amount_of(cost: Cost | None) -> float:
    """Gives an amount that can be added, whatever number the agent has sent."""
    return float(min(cost["amount"], _LARGEST_COST)) if cost and cost["amount"] > 0 else 0.0


def context_of(update: Json) -> ContextUse | None:
    """Reads how full the context is from a `usage_update`, if it says so."""
    used, size = _count(update, "used"), _count(update, "size")
    return ContextUse(used=used, size=size) if used >= 0 and size > 0 else None


class Allowed(TypedDict):
    """Counts the requests that sup has allowed on one ground, and gives the latest different titles."""

    by: str
    count: int
    latest: list[str]


@dataclass
class Turn:
    """Describes the turn that is under way. Its id is that of its prompt."""

    id: str
    tools_used: Annotated[dict[str, int], Key("tools")] = field(default_factory=dict)
    had_denial: Annotated[bool, Key("denied")] = False
    # This is the title of the last request that was denied, until the agent has said something after that.
    unanswered_denial: str | None = None
    # Some agents report tokens with their updates, and not at the end of the turn. This is their sum.
    usage: dict[str, TokenCount] = field(default_factory=dict)


@dataclass(frozen=True)
class QueuedPrompt:
    """Names a prompt that waits for its turn, with the beginning of its text."""

    id: str
    text: str


class PlanEntry(TypedDict):
    """Describes one step of an agent's todo list."""

    content: str
    status: str


@dataclass(frozen=True)
class SlashCommand:
    """Describes a slash command that an agent offers."""

    name: str
    description: str


@dataclass(kw_only=True)
class ConversationState:
    """Holds all that a reader needs of the earlier events. It stays small however long the conversation is."""

    session_id: str | None = None
    turns: int = 0
    turn: Turn | None = None
    queue: list[QueuedPrompt] = field(default_factory=list)
    plan: list[PlanEntry] = field(default_factory=list)
    # These are the latest turn's tool calls by id. Each has at least a `toolCallId` and a `status`, as strings.
    calls: Annotated[dict[str, Json], Key("tools")] = field(default_factory=dict)
    permission_requests: Annotated[list[PermissionRequest], Key("requests")] = field(default_factory=list)
    request_count: int = 0  # This counts permission requests and questions.
    questions: list[Question] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    # These are the agent's own "always" options that a person has picked. sup cannot revoke them.
    own_rules: list[str] = field(default_factory=list)
    # Release 0.1 stored its rules here. A transcript moves them to `rules` as it reads them.
    allowed_kinds: Annotated[list[str], Key("always")] = field(default_factory=list)
    tools_used: dict[str, int] = field(default_factory=dict)
    denials: list[str] = field(default_factory=list)  # These are the titles of the latest denied calls.
    allowed: list[Allowed] = field(default_factory=list)  # sup has allowed these in the user's name.
    tokens: Tokens | None = None
    cost: Cost | None = None  # This is the total of all attempts.
    cost_offset: float = 0.0  # The agent's own count lacks this much of the total.
    saved_cost: float = 0.0  # This was the agent's own count when it last stored that.
    steps: int = 0  # This counts the tool calls of all attempts.
    steps_at_plan: int | None = None  # This was the count after the agent's last change of its plan.
    # A person's prompt has renewed the budget so many times, and last did so at this use.
    renewals: int = 0
    use_at_renewal: Use = Use()
    commands: list[SlashCommand] = field(default_factory=list)
    mode: str | None = None
    # In this mode the agent asks before it acts. It is its preset's, or else the one in which it began.
    asking_mode: str | None = None
    options: list[Option] = field(default_factory=list)
    # These are the values, by key, that a person or the agent has changed. The next attempt selects them again.
    chosen: dict[str, str] = field(default_factory=dict)
    context: ContextUse | None = None

    @property
    def use(self) -> Use:
        return Use(self.steps, amount_of(self.cost))

    def count_cost(self, reported: Cost) -> None:
        """Takes in the agent's running count. One that has fallen has begun again at 0."""
        total = amount_of(self.cost)
        if self.cost and self.cost["currency"] != reported["currency"]:
            self.cost_offset = self.saved_cost = 0.0  # Amounts in two currencies have no sum.
        elif amount_of(reported) + self.cost_offset < total - 1e-9:
            self.cost_offset, self.saved_cost = total, 0.0
        amount = round(self.cost_offset + amount_of(reported), 10) if self.cost_offset else reported["amount"]
        self.cost = Cost(amount=amount, currency=reported["currency"])

    @property
    def model(self) -> str | None:
        return next((option.value or None for option in self.options if option.key == "model"), None)

    @property
    def has_left_asking_mode(self) -> bool:
        return self.asking_mode not in (None, self.mode)
