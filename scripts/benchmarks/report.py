"""A measure, its target, and the table that shows them."""

from collections.abc import Iterable
from dataclasses import dataclass

_ROW = "{:<52} {:>11} {:>11} {:>6}  {:<11} {}"
_PER_BASE_UNIT = {"ms": 1e3, "MB": 1e-6}


@dataclass(frozen=True)
class Measure:
    """Values are in seconds, bytes or counts; `unit` says how to show them."""

    name: str
    unit: str
    ours: float
    baseline: float | None = None
    max_ratio: float | None = None  # a target for ours / baseline
    at_most: float | None = None  # a target for ours alone

    @property
    def ratio(self) -> float | None:
        return self.ours / self.baseline if self.baseline else None

    @property
    def is_met(self) -> bool | None:
        """None without a target."""
        if self.max_ratio is not None:
            return self.ratio is not None and self.ratio <= self.max_ratio
        return None if self.at_most is None else self.ours <= self.at_most

    def _shown(self, value: float | None) -> str:
        return "" if value is None else f"{value * _PER_BASE_UNIT.get(self.unit, 1):.4g} {self.unit}".strip()

    def cells(self) -> list[str]:
        target = self._shown(self.at_most) if self.max_ratio is None else f"{self.max_ratio:g}x"
        return [
            self.name,
            self._shown(self.ours),
            self._shown(self.baseline),
            "" if self.ratio is None else f"{self.ratio:.2f}",
            target and f"<= {target}",
            {True: "met", False: "MISSED", None: ""}[self.is_met],
        ]


def print_table(measures: Iterable[Measure]) -> int:
    """Prints each row as soon as it is measured, and returns how many missed their target."""
    print(_ROW.format("measure", "ours", "baseline", "ratio", "target", "result"), flush=True)
    missed = 0
    for measure in measures:
        print(_ROW.format(*measure.cells()).rstrip(), flush=True)
        missed += measure.is_met is False
    return missed
