"""A batch of short tasks beside four other tools."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.peers import batches, catalog
from benchmarks.peers.catalog import Manager, NotMeasured
from benchmarks.peers.cell import Cell, check_namespaces
from benchmarks.peers.driver import Use
from benchmarks.report import Measure
from benchmarks.timing import medians

_PATIENCE = 1800


def measures(quick: bool) -> Iterator[Measure]:
    count, runs = (40, 1) if quick else (1000, 5)

    def trial(manager: Manager, probe: Callable[..., float]) -> float:
        with Cell(catalog.fastest(manager), Use.SPEED, _PATIENCE) as cell:
            return float(cell.ask(probe, count))

    tsp, pueue = catalog.PEERS["tsp"], catalog.PEERS["pueue"]
    try:
        check_namespaces()
        for peer in (tsp, pueue, catalog.PARALLEL):
            assert peer.package
            peer.package.install()
        ours, following, watched, by_xargs, by_tsp, by_parallel = medians(
            partial(trial, catalog.SUP, batches.sup),
            partial(trial, catalog.SUP, batches.sup_following),
            partial(trial, catalog.SUP, batches.sup_with_window),
            partial(trial, catalog.NO_MANAGER, batches.xargs),
            partial(trial, tsp, batches.tsp),
            partial(trial, catalog.PARALLEL, batches.parallel),
            runs=runs,
        )
        by_pueue = trial(pueue, batches.pueue)  # It takes minutes, so it runs once.
    except NotMeasured as cause:
        sys.exit(f"cannot measure beside the peers: {cause}")
    yield Measure(f"{count} true, beside xargs -P2", "s", ours, by_xargs)
    yield Measure("beside task-spooler", "s", ours, by_tsp, max_ratio=1.5)
    yield Measure("beside parallel --joblog --results", "s", ours, by_parallel, max_ratio=1)
    yield Measure("beside pueue", "s", ours, by_pueue, max_ratio=1)
    yield Measure("with -f, beside task-spooler", "s", following, by_tsp, max_ratio=1.5)
    yield Measure("with the window open, beside task-spooler", "s", watched, by_tsp, max_ratio=1.5)
