"""Makes a laptop and a box, has the laptop time its tasks, and watches both at rest. Prints a measure a line."""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
from cluster import Cluster, Host, make_keys

from benchmarks.bed import tell
from benchmarks.report import Measure

# Longer than the timers that follow the start of a supervisor.
_SETTLE_TIME = 3


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    """The scheduler counts nanoseconds, where the usual clock ticks would round these amounts away."""
    files = (file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def _idle(laptop: Host, box: Host, count: int, quiet_time: int) -> None:
    def check_links() -> None:
        if [host["state"] for host in laptop.json("host")] != ["connected"] * count:
            raise RuntimeError("a link is not open")

    for number in range(1, count):
        laptop.cli("host", "add", f"box{number}", "box")
    check_links()
    time.sleep(_SETTLE_TIME)
    # A process that ends meanwhile takes its count along, but a new link would show in the lists.
    sides = [laptop.processes(), box.processes()]
    before, began = list(map(_cpu_seconds, sides)), time.monotonic()
    time.sleep(quiet_time)
    here, there = (
        100 * (_cpu_seconds(side) - earlier) / (time.monotonic() - began)
        for side, earlier in zip(sides, before, strict=True)
    )
    if set(laptop.processes() + box.processes()) != set(sides[0] + sides[1]):
        raise RuntimeError("processes came or went at rest")
    check_links()
    tell(Measure(f"CPU here with {count} idle hosts", "%", here, at_most=1))
    tell(Measure("CPU on those hosts, all together", "%", there))


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="sup-bench-") as root:
        cluster = Cluster(Path(root).resolve(), make_keys(Path(root).resolve()))
        try:
            laptop, box = cluster.add_laptop(), cluster.add("box")
            laptop.cli("host", "add", "box")
            argv = [sys.executable, "-m", "benchmarks.hosts.laptop", *sys.argv[1:]]
            environment = {"PYTHONPATH": os.environ["PYTHONPATH"]}
            laptop.run(*argv, env=environment, capture_output=False, timeout=None)
            _idle(laptop, box, count=3 if quick else 20, quiet_time=2 if quick else 30)
        finally:
            cluster.close()


if __name__ == "__main__":
    main("--quick" in sys.argv)
