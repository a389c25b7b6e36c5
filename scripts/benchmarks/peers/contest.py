"""Runs each measure for every manager, in turns, and keeps the figures and the failures."""

import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from benchmarks.peers import probes
from benchmarks.peers.catalog import NO_MANAGER, Contender, Manager, NotMeasured, all_interfaces, fastest
from benchmarks.peers.cell import Cell
from benchmarks.peers.driver import Use
from benchmarks.peers.trials import TRIALS, Verdict

Probe = Callable[..., object]
_TRIALS_AT_ONCE = 8  # they mostly wait


@dataclass(frozen=True)
class Sizes:
    short_runs: int = 31
    long_runs: int = 5
    budget: float = 8  # seconds that a contender may spend on a measure before its runs are cut short
    batch: int = 200
    output: int = 500_000_000
    sleepers: int = 100
    idle_time: float = 20


QUICK = Sizes(short_runs=5, long_runs=1, budget=1, batch=10, output=20_000_000, sleepers=10, idle_time=2)


class Contest:
    def __init__(self, managers: Sequence[Manager], sizes: Sizes) -> None:
        self.managers, self.sizes = managers, sizes
        self.figures: dict[str, dict[Contender, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.verdicts: dict[str, dict[Manager, Verdict]] = defaultdict(dict)
        self.failures: dict[tuple[Contender, str], str] = {}

    def median(self, figure: str, contender: Contender) -> float | None:
        series = self.figures.get(figure, {}).get(contender)
        return statistics.median(series) if series else None

    def _ask(self, cell: Cell, contender: Contender, probe: Probe, *arguments: object) -> Any:
        """None if it failed, or has no way to do it."""
        try:
            return cell.ask(probe, *arguments)
        except NotMeasured as cause:
            self.failures[contender, probe.__name__] = str(cause)
            return None

    def _ask_afresh(self, use: Use, contender: Contender, probe: Probe, *arguments: object) -> Any:
        with Cell(contender, use) as cell:
            return self._ask(cell, contender, probe, *arguments)

    def _keep(self, contender: Contender, figures: probes.Figures | None) -> None:
        for name, value in (figures or {}).items():
            self.figures[name][contender].append(value)

    def _take_turns(
        self, contenders: list[Contender], runs: int, run: Callable[[Contender], probes.Figures | None]
    ) -> None:
        """Each round starts with the next contender."""
        spent = dict.fromkeys(contenders, 0.0)
        for round_number in range(runs):
            first = round_number % len(contenders)
            for contender in contenders[first:] + contenders[:first]:
                if spent[contender] < self.sizes.budget:
                    began = time.monotonic()
                    self._keep(contender, figures := run(contender))
                    spent[contender] += time.monotonic() - began if figures else self.sizes.budget

    def _short(self, probe: Probe) -> None:
        """Each contender keeps one manager, warmed up by a run that does not count."""
        with contextlib.ExitStack() as stack:
            cells = {
                contender: stack.enter_context(Cell(contender, Use.SPEED))
                for contender in all_interfaces(NO_MANAGER, *self.managers)
            }
            able = [contender for contender, cell in cells.items() if self._ask(cell, contender, probe)]
            self._take_turns(able, self.sizes.short_runs, lambda each: self._ask(cells[each], each, probe))

    def _long(self, contenders: list[Contender], use: Use, probe: Probe, size: int) -> None:
        """Each run has a new manager, so that none pays for an earlier run's history."""
        self._take_turns(
            contenders, self.sizes.long_runs, lambda each: self._ask_afresh(use, each, probe, size)
        )

    def start(self) -> None:
        self._short(probes.start_and_kill)

    def wake(self) -> None:
        self._short(probes.wake)

    def batch(self) -> None:
        self._long(all_interfaces(NO_MANAGER, *self.managers), Use.SPEED, probes.batch, self.sizes.batch)

    def capture(self) -> None:
        contenders = [fastest(manager) for manager in (NO_MANAGER, *self.managers)]
        self._long(contenders, Use.OUTPUT, probes.capture, self.sizes.output)

    def memory(self) -> None:
        # One at a time, or they would share pages.
        for each in map(fastest, self.managers):
            self._keep(each, self._ask_afresh(Use.REST, each, probes.memory, self.sizes.sleepers))

    def idle(self) -> None:
        def run(each: Contender) -> Any:
            return self._ask_afresh(Use.REST, each, probes.idle, self.sizes.sleepers, self.sizes.idle_time)

        contenders = list(map(fastest, self.managers))
        with ThreadPoolExecutor(len(contenders)) as pool:
            for contender, figures in zip(contenders, pool.map(run, contenders), strict=True):
                self._keep(contender, figures)

    def trials(self) -> None:
        pairs = [(manager, trial) for trial in TRIALS for manager in self.managers]
        with ThreadPoolExecutor(_TRIALS_AT_ONCE) as pool:
            results = pool.map(lambda pair: self._ask_afresh(Use.OUTPUT, fastest(pair[0]), pair[1]), pairs)
            for (manager, _), verdicts in zip(pairs, results, strict=True):
                for row, verdict in (verdicts or {}).items():
                    self.verdicts[row][manager] = verdict


PARTS = {
    part.__name__: part
    for part in (
        Contest.start,
        Contest.wake,
        Contest.batch,
        Contest.capture,
        Contest.memory,
        Contest.idle,
        Contest.trials,
    )
}
