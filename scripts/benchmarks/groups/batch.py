"""A batch of short tasks beside four other tools, and what it costs to queue a long one."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

from benchmarks.homes import SUP, private_home
from benchmarks.peers import batches, catalog
from benchmarks.peers.catalog import Manager, NotMeasured
from benchmarks.peers.cell import Cell, check_namespaces
from benchmarks.peers.driver import Use
from benchmarks.report import Measure
from benchmarks.timing import command, medians, seconds
from sup.supervisor import Client
from sup.supervisor.client.daemon import daemon_status

_PATIENCE = 1800
_KILLS = 100
_QUEUE = (SUP, "run", "--each", "lines", "-g", "held", "true")


def measures(quick: bool) -> Iterator[Measure]:
    yield from _beside_peers(40 if quick else 1000, runs=1 if quick else 5)
    for count in (200, 2000) if quick else (2000, 20_000):
        yield from _queueing(count)


def _beside_peers(count: int, runs: int) -> Iterator[Measure]:
    def trial(manager: Manager, probe: Callable[..., float]) -> float:
        with Cell(catalog.fastest(manager), Use.SPEED, _PATIENCE) as cell:
            return float(cell.ask(probe, count))

    tsp, pueue = catalog.PEERS["tsp"], catalog.PEERS["pueue"]
    try:
        check_namespaces()
        for peer in (tsp, pueue, catalog.PARALLEL):
            assert peer.package
            peer.package.install()
        ours, following, by_xargs, by_tsp, by_parallel = medians(
            partial(trial, catalog.SUP, batches.sup),
            partial(trial, catalog.SUP, batches.sup_following),
            partial(trial, catalog.NO_MANAGER, batches.xargs),
            partial(trial, tsp, batches.tsp),
            partial(trial, catalog.PARALLEL, batches.parallel),
            runs=runs,
        )
        by_pueue = trial(pueue, batches.pueue)  # It takes minutes, so it runs once.
    except NotMeasured as cause:
        sys.exit(f"cannot measure beside the peers: {cause}")
    yield Measure(f"{count} true, beside xargs -P2", "s", ours, by_xargs)
    yield Measure("beside task-spooler", "s", ours, by_tsp, max_ratio=2)
    yield Measure("beside parallel --joblog --results", "s", ours, by_parallel, max_ratio=1)
    yield Measure("beside pueue", "s", ours, by_pueue, max_ratio=1)
    yield Measure("with -f, beside parallel", "s", following, by_parallel, max_ratio=1)


def _prepare(client: Client, count: int) -> None:
    client.group("held", parallel=2, paused=True)
    Path("lines").write_text("".join(f"{number}\n" for number in range(count)))


def _queueing(count: int) -> Iterator[Measure]:
    with private_home() as client:
        _prepare(client, count)
        supervisor = psutil.Process(daemon_status(client._connection)["pid"])
        before = supervisor.memory_info().rss
        taken = command(*_QUEUE)()
        yield Measure(f"queueing {count}", "s", taken)
        yield Measure("the supervisor's added RSS", "MB", supervisor.memory_info().rss - before)
    with private_home() as client:
        _prepare(client, count)
        kills = [partial(client.kill, client.run(["sleep", "3600"])) for _ in range(_KILLS + 11)]
        at_rest = statistics.median(seconds(kills.pop()) for _ in range(11))
        delays = []
        with subprocess.Popen(_QUEUE, stdout=subprocess.DEVNULL) as queueing:
            while kills and queueing.poll() is None:
                delays.append(seconds(kills.pop()))
                time.sleep(taken / _KILLS)
        if queueing.returncode:
            raise RuntimeError("the batch was not queued")
        yield Measure("a kill meanwhile, median, against at rest", "ms", statistics.median(delays), at_rest)
        yield Measure("a kill meanwhile, longest", "ms", max(delays), at_rest)
