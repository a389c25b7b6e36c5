"""Declares what an agent has used of its budget, and what it may still use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Use:
    """Counts what budgets count: tool calls, and US dollars."""

    steps: int = 0
    cost: float = 0.0

    def plus(self, other: "Use") -> "Use":
        return Use(self.steps + other.steps, round(self.cost + other.cost, 10))

    def since(self, earlier: "Use") -> "Use":
        return Use(max(self.steps - earlier.steps, 0), max(round(self.cost - earlier.cost, 10), 0.0))


@dataclass(frozen=True)
class Spending:
    """Says what an agent itself has used in all attempts, and how often a person's prompt has renewed its budget."""

    total: Use = Use()
    renewals: int = 0
    at_renewal: Use = Use()


@dataclass(frozen=True)
class Bound:
    """Says at which total of an agent's own a limit is reached. A shared limit is that of an agent above it."""

    at: float
    limit: float
    is_shared: bool = False


@dataclass(frozen=True)
class Bounds:
    """Holds an agent's bounds, as they are after so many renewals."""

    renewals: int
    steps: Bound | None = None
    cost: Bound | None = None
