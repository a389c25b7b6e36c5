"""The memory and the start-up time of this checkout, beside those of the last release."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.homes import SUP, own_memory
from benchmarks.report import Measure
from benchmarks.timing import command, medians

RELEASE = "bb4c3d9"
_ROOT = Path(__file__).parents[3]
_COMMANDS = ("run true", "run --grace 1 true", "tasks --json", "wait last")
_SETTLE_TIME = 2


def measures(quick: bool) -> Iterator[Measure]:
    with tempfile.TemporaryDirectory(prefix="sup-bench-") as folder:
        programs = SUP, _install_release(Path(folder))
        with _home(programs[0]) as (ours, _), _home(programs[1]) as (theirs, _):
            for words in _COMMANDS:
                trials = (command(*sup, *words.split()) for sup in (ours, theirs))
                now, before = medians(*trials, runs=7 if quick else 41)
                yield Measure(f"sup {words}", "ms", now, before)
        count = 20 if quick else 200
        (empty, each), (empty_before, each_before) = (_idle_memory(program, count) for program in programs)
    yield Measure("PSS with no task", "MB", empty, empty_before)
    yield Measure(f"PSS for each of {count} idle tasks", "MB", each, each_before)


def _install_release(folder: Path) -> str:
    archive = subprocess.check_output(["git", "-C", _ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    environment = os.environ | {"PREFIX": str(folder), "PATH": f"{folder}/bin:{os.environ['PATH']}"}
    subprocess.run([folder / "scripts/install"], env=environment, check=True)
    return f"{folder}/bin/sup"


@contextlib.contextmanager
def _home(program: str) -> Iterator[tuple[list[str], str]]:
    """Yields the words that call the program on a home of its own, and that home.

    Only the program itself may talk to the home, since a newer client would replace its supervisor.
    """
    with tempfile.TemporaryDirectory(prefix="sup-bench-") as folder:
        home = os.path.realpath(folder)
        sup = ["env", f"SUP_HOME={home}", f"SUP_CONFIG={os.devnull}", program]
        command(*sup, "daemon", "start")()
        try:
            yield sup, home
        finally:
            command(*sup, "daemon", "stop", "--kill")()


def _idle_memory(program: str, count: int) -> tuple[float, float]:
    """Gives the memory of sup's own processes with no task, and its growth for each idle task."""
    with _home(program) as (sup, home):
        time.sleep(_SETTLE_TIME)
        empty = own_memory(home)
        for _ in range(count):
            command(*sup, "run", "sleep", "600")()
        time.sleep(_SETTLE_TIME)
        return empty, (own_memory(home) - empty) / count
