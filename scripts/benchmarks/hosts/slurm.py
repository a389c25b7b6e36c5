"""Makes a Slurm, and runs jobs from its login node with sup and with plain `sbatch`. Prints a measure a line."""

import bisect
import contextlib
import os
import random
import re
import select
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cluster import Cluster, make_keys
from cluster_slurm import Slurm

from benchmarks.bed import tell
from benchmarks.report import Measure
from benchmarks.timing import medians, seconds

_SUP = ("sup", "run", "--on", "slurm", "-f")
_SBATCH = ("sbatch", "--output=/dev/null")
_LIMIT = 8
_PATIENCE = 300
# The nodes send these to the controller, and `sdiag` sends the last.
_NOT_FROM_COMMANDS = re.compile(r"MESSAGE_.*|REQUEST_(COMPLETE_.*|STEP_COMPLETE|STATS_INFO)")


def _requests(slurm: Slurm) -> int:
    """Counts what the controller has been asked so far, since `sbatch --wait` polls without starting a command."""
    counts = re.findall(r"^\s+([A-Z_]+)\s+\(\s*\d+\) count:(\d+)", slurm.ask("sdiag"), re.MULTILINE)
    return sum(int(count) for kind, count in counts if not _NOT_FROM_COMMANDS.fullmatch(kind))


class _Way:
    """Is a trial that runs `jobs` jobs, which must all complete, and keeps what each run has asked of Slurm."""

    def __init__(self, slurm: Slurm, jobs: int, action: Callable[[], object]) -> None:
        self._slurm = slurm
        self._jobs = jobs
        self._action = action
        self.calls: list[list[float]] = []
        self.requests: list[int] = []

    def __call__(self) -> float:
        slurm = self._slurm
        earlier, calls, requests = {job.id for job in slurm.jobs()}, len(slurm.calls()), _requests(slurm)
        elapsed = seconds(self._action)
        # Calls that follow the end count too. The random part keeps the turns out of step with Slurm's scheduler.
        time.sleep(1 + random.random())
        self.calls.append([call.time for call in slurm.calls()[calls:]])
        self.requests.append(_requests(slurm) - requests)
        states = [job.state for job in slurm.jobs() if job.id not in earlier]
        if states != ["COMPLETED"] * self._jobs:
            raise RuntimeError(f"{self._jobs} jobs were to complete, and Slurm has {states}")
        return elapsed


def _tell_counts(subject: str, ours: _Way, plain: _Way, runs: int) -> None:
    calls = (statistics.mean(map(len, way.calls[-runs:])) for way in (ours, plain))
    tell(Measure(f"{subject}: calls of Slurm's commands", "", *calls))
    requests = (statistics.mean(way.requests[-runs:]) for way in (ours, plain))
    tell(Measure(f"{subject}: requests to the controller", "", *requests))


def _one_job(slurm: Slurm, runs: int) -> None:
    def until_run() -> None:
        slurm.login.run(*_SBATCH, "--wrap=echo > ran")
        if not select.select([pipe], [], [], _PATIENCE)[0]:
            raise RuntimeError("the job did not run")
        pipe.read(1)

    ours = _Way(slurm, 1, lambda: slurm.login.run(*_SUP, "true", timeout=_PATIENCE))
    plain = _Way(slurm, 1, lambda: slurm.login.run(*_SBATCH, "--wait", "--wrap=true", timeout=_PATIENCE))
    os.mkfifo(slurm.home / "ran")
    with open(slurm.home / "ran", "r+b", buffering=0) as pipe:
        by_sup, by_sbatch, least = medians(ours, plain, _Way(slurm, 1, until_run), runs=runs)
    tell(Measure("one job, beside sbatch --wait", "s", by_sup, by_sbatch))
    tell(Measure("one job, beside sbatch until it has run", "s", by_sup, least))
    _tell_counts("one job", ours, plain, runs)


def _batch(slurm: Slurm, jobs: int, runs: int) -> None:
    def way(*argv: str) -> _Way:
        lines = "".join(f"{number}\n" for number in range(jobs))
        return _Way(slurm, jobs, lambda: slurm.login.run(*argv, input=lines, timeout=_PATIENCE))

    ours = way(*_SUP, "--each", "-", "-j", str(_LIMIT), "true")
    plain = way("xargs", f"-P{_LIMIT}", "-I{}", *_SBATCH, "--wait", "--wrap=true {}")
    tell(
        Measure(f"{jobs} jobs, beside xargs sbatch --wait", "s", *medians(ours, plain, runs=runs, warm_ups=0))
    )
    _tell_counts(f"{jobs} jobs", ours, plain, runs)
    busiest = (
        max(
            bisect.bisect_left(times, at + 1) - place for times in way.calls for place, at in enumerate(times)
        )
        for way in (ours, plain)
    )
    tell(Measure(f"{jobs} jobs: most calls in a second", "", *busiest, at_most=2))


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="sup-bench-") as root:
        cluster = Cluster(Path(root).resolve(), make_keys(Path(root).resolve()))
        # `Slurm` prints the end of its log as it leaves, which is no measure.
        with contextlib.closing(cluster), contextlib.redirect_stdout(None), Slurm(cluster) as slurm:
            _one_job(slurm, runs=2 if quick else 9)
            _batch(slurm, jobs=8 if quick else 32, runs=1 if quick else 3)


if __name__ == "__main__":
    main("--quick" in sys.argv)
