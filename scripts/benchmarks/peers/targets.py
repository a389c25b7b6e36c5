"""How sup compares with its peers, and what it must achieve. A figure that a peer lacks is no row."""

import math
from collections.abc import Iterator

from benchmarks.peers.catalog import NO_MANAGER, PEERS, SUP, Contender, fastest
from benchmarks.peers.contest import Contest
from benchmarks.report import Measure

_LATENCIES = {"running": "request to running", "woken": "exit to waiter woken", "gone": "kill to gone"}


def targets(contest: Contest) -> Iterator[Measure]:
    def ours(figure: str, contender: Contender | None = None) -> float:
        median = contest.median(figure, contender or fastest(SUP))
        return math.nan if median is None else median

    def theirs(figure: str, *names: str) -> Iterator[tuple[str, float]]:
        for name in names:
            if median := contest.median(figure, fastest(PEERS[name])):
                yield name, median

    if contest.verdicts:
        failed = sum(verdicts.get(SUP, (False,))[0] is False for verdicts in contest.verdicts.values())
        yield Measure("trials failed", "", failed, at_most=0)
    for figure, title in _LATENCIES.items():
        for name, time in theirs(figure, "tsp", "pueue", "supervisord", "circus", "pm2"):
            yield Measure(f"API {title}, beside {name}", "ms", ours(figure), time)
    for name, time in theirs("batch", *PEERS):
        title = f"API {contest.sizes.batch} short tasks, beside {name}"
        yield Measure(title, "s", ours("batch"), time)
    commands = [
        contest.median("submit", Contender(PEERS[name], "Cli")) for name in ("supervisord", "circus", "pm2")
    ]
    if best := min(filter(None, commands), default=None):
        submit = ours("submit", Contender(SUP, "Cli"))
        yield Measure("CLI submit, beside the best interpreted CLI", "ms", submit, best)
    if pipe := contest.median("capture", fastest(NO_MANAGER)):
        yield Measure("capture, beside a plain pipe", "s", ours("capture"), pipe)
    if "cpu" in contest.figures:
        yield Measure("idle CPU in 10 s", "ms", ours("cpu"), at_most=0)
    for figure, title in (("pss_empty", "PSS with no task"), ("unshared", "with shared files in full")):
        for name, size in theirs(figure, "circus", "pm2"):
            yield Measure(f"{title}, beside {name}", "MB", ours(figure), size)
    if failures := sum(contender.manager is SUP for contender, _ in contest.failures):
        yield Measure("measures and trials that sup did not finish", "", failures, at_most=0)
