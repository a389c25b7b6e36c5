"""Comparisons that a noisy machine disturbs equally on each side."""

import statistics
import subprocess
import time
from collections.abc import Callable

# Does one run and returns its figure, so that it can leave its own preparation out.
Trial = Callable[[], float]


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(*argv: str) -> Trial:
    """The wall time of a process, which must succeed."""
    return lambda: seconds(
        lambda: subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    )


def medians(*trials: Trial, runs: int, warm_ups: int = 1) -> list[float]:
    """The median of each trial. They take turns, and each round starts with the next one."""
    figures: list[list[float]] = [[] for _ in trials]
    for round_number in range(warm_ups + runs):
        for turn in range(len(trials)):
            index = (round_number + turn) % len(trials)
            figures[index].append(trials[index]())
    return [statistics.median(series[warm_ups:]) for series in figures]
