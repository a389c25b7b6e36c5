"""Short commands, which a command server runs: beside `python -c pass`, and beside supervisorctl and pm2."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator
from unittest import mock

from benchmarks.homes import SUP, await_command_server, command_servers, private_home
from benchmarks.peers.catalog import PEERS, Contender, NotMeasured
from benchmarks.peers.catalog import SUP as OURS
from benchmarks.peers.cell import Cell, check_namespaces
from benchmarks.peers.driver import Driver, Use
from benchmarks.report import Measure
from benchmarks.timing import Trial, command, medians, seconds

_TAB = {
    "_SUP_COMPLETE": "complete_fish",
    "_TYPER_COMPLETE_FISH_ACTION": "get-args",
    "_TYPER_COMPLETE_ARGS": "sup show ",
}
# What one command leaves to be done, such as the server's next fork, must not slow the other side of a comparison.
_REST = 0.05
_PEERS = {"supervisord": "supervisorctl", "pm2": "pm2"}


def measures(quick: bool) -> Iterator[Measure]:
    yield from _beside_python(runs=7 if quick else 41)
    try:
        yield from _beside_peers(runs=5 if quick else 21)
    except NotMeasured as cause:
        sys.exit(f"cannot measure beside the peers: {cause}")


def _rested(trial: Trial, **variables: str) -> Trial:
    def run() -> float:
        time.sleep(_REST)
        with mock.patch.dict(os.environ, variables):
            return trial()

    return run


def _beside_python(runs: int) -> Iterator[Measure]:
    python = command(sys.executable, "-c", "pass")
    with private_home() as client:
        client.wait(client.run(["seq", "20"], name="lines"))
        await_command_server(client.home)

        def kill() -> float:
            return _rested(command(SUP, "kill", client.run(["sleep", "600"]).id))()

        plain = ("run true", "run --grace 1 true", "tasks", "show lines", "output lines", "group", "--help")
        trials = {f"sup {words}": _rested(command(SUP, *words.split())) for words in plain}
        trials |= {"sup kill, a running task": kill, "Tab after sup show": _rested(command(SUP), **_TAB)}
        for name, trial in trials.items():
            yield Measure(name, "ms", *medians(trial, _rested(python), runs=runs), max_ratio=4)

        def in_a_loop(trial: Trial) -> Trial:
            return _rested(lambda: sum(trial() for _ in range(10)) / 10)

        looped = medians(in_a_loop(command(SUP, "run", "true")), in_a_loop(python), runs=runs // 4)
        yield Measure("sup run true, in a loop", "ms", *looped)
        declined = command(SUP, "output", "-f", "lines")
        both = medians(_rested(declined), _rested(declined, SUP_NO_SERVER="1"), runs=runs)
        yield Measure("a declined command, beside SUP_NO_SERVER=1", "ms", *both)
        memory = sum(process.memory_full_info().pss for process in command_servers(client.home))
        yield Measure("PSS of an idle command server", "MB", memory)


def _beside_peers(runs: int) -> Iterator[Measure]:
    check_namespaces()
    managers = [PEERS[name] for name in _PEERS]
    for manager in managers:
        assert manager.package
        manager.package.install()
    with contextlib.ExitStack() as stack:
        cells = [stack.enter_context(Cell(Contender(each, "Cli"), Use.SPEED)) for each in (OURS, *managers)]
        for name, probe in (("run", time_run), ("tasks", time_listing), ("kill", time_kill)):
            ours, *theirs = medians(
                *(_rested(functools.partial(cell.ask, probe)) for cell in cells), runs=runs
            )
            for peer, figure in zip(_PEERS.values(), theirs, strict=True):
                yield Measure(f"sup {name}, beside {peer}", "ms", ours, figure, max_ratio=0.5)


def time_run(driver: Driver) -> float:
    return seconds(lambda: driver.submit(["/bin/sleep", "0"]))


def time_listing(driver: Driver) -> float:
    return seconds(driver.list_tasks)


def time_kill(driver: Driver) -> float:
    task = driver.submit(["/bin/sleep", "600"])
    time.sleep(_REST)
    return seconds(lambda: driver.kill(task))
