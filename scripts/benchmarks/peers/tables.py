"""A contest's results in Markdown."""

from collections.abc import Iterator, Sequence

from benchmarks.peers.catalog import NO_MANAGER, Manager, all_interfaces, fastest
from benchmarks.peers.contest import Contest
from benchmarks.peers.trials import Verdict

_PER_BASE_UNIT = {"s": 1, "ms": 1e3, "MB": 1e-6}
_LEGEND = """Medians. `x / y` is CLI / API, and `-` means that it has no way to do that or was not measured.
`(n=3)` marks a slow cell that got fewer runs."""


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _numbers(contest: Contest) -> Iterator[str]:
    sizes, managers = contest.sizes, (NO_MANAGER, *contest.managers)
    # The figure, its title, its unit, its runs, and whether each interface has one.
    layout = (
        ("submit", "submit", "ms", sizes.short_runs, True),
        ("running", "request to running", "ms", sizes.short_runs, True),
        ("woken", "exit to waiter woken", "ms", sizes.short_runs, True),
        ("gone", "kill to gone", "ms", sizes.short_runs, True),
        ("batch", f"{sizes.batch} `true`", "s", sizes.long_runs, True),
        ("capture", f"capture {sizes.output / 1e6:g} MB", "s", sizes.long_runs, False),
        ("pss_empty", "PSS with no task", "MB", 1, False),
        ("unshared", "the same, with shared files in full", "MB", 1, False),
        ("pss_loaded", f"PSS with {sizes.sleepers} tasks", "MB", 1, False),
        ("cpu", f"CPU in 10 s with {sizes.sleepers} idle tasks", "ms", 1, False),
    )

    def cell(manager: Manager, figure: str, unit: str, runs: int, by_interface: bool) -> str:
        parts = []
        for contender in all_interfaces(manager) if by_interface else [fastest(manager)]:
            median, count = contest.median(figure, contender), len(contest.figures[figure][contender])
            mark = f" (n={count})" if count < runs else ""
            parts.append("-" if median is None else _number(median * _PER_BASE_UNIT[unit]) + mark)
        return " / ".join(parts)

    yield from _table(
        [["", "n", "no manager", *(manager.name for manager in contest.managers)]]
        + [
            [
                f"{title}, {unit}",
                str(runs),
                *(cell(each, figure, unit, runs, by_interface) for each in managers),
            ]
            for figure, title, unit, runs, by_interface in layout
            if figure in contest.figures
        ]
    )


def _verdict(verdict: Verdict | None) -> str:
    if verdict is None:
        return "-"
    passed, seen = verdict
    return ": ".join(filter(None, ({True: "pass", False: "FAIL", None: ""}[passed], seen)))


def _trials(contest: Contest) -> Iterator[str]:
    yield from _table(
        [["", *(manager.name for manager in contest.managers)]]
        + [
            [title, *(_verdict(verdicts.get(manager)) for manager in contest.managers)]
            for title, verdicts in contest.verdicts.items()
        ]
    )


def markdown(contest: Contest) -> Iterator[str]:
    if packages := [manager.package for manager in contest.managers if manager.package]:
        yield from ("", f"Beside {', '.join(f'{each.name} {each.version}' for each in packages)}.")
    if contest.figures:
        yield from ("", *_numbers(contest), "", _LEGEND)
    if contest.verdicts:
        yield from ("", *_trials(contest))
