"""Shell tasks: the time of a start and a kill, wake-ups while idle, and the speed of capture."""

import os
import shlex
import sys
import time
from collections.abc import Iterator

from benchmarks.homes import context_switches, private_home
from benchmarks.report import Measure
from benchmarks.timing import command, medians, seconds
from sup.supervisor import Client

_TREE = "sleep 600 & sleep 600 & (sleep 600 & echo ready; wait) & wait"
_ALTERNATING = "import os\nfor n in range({}): os.write(1 + n % 2, b'line %d\\n' % n)"
# Longer than the timers that follow a start: the late sync, and the first check on a new worker.
_SETTLE_TIME = 2


def measures(quick: bool) -> Iterator[Measure]:
    yield from _client(runs=11 if quick else 101)
    yield _idle(count=20 if quick else 200, quiet_time=1 if quick else 10)
    yield from _flood(
        size=10**8 if quick else 2 * 10**9, cap="50M" if quick else "1G", runs=3 if quick else 5
    )
    yield _alternating_lines(count=50_000 if quick else 1_000_000, runs=3 if quick else 5)


def _client(runs: int) -> Iterator[Measure]:
    with private_home() as client:

        def start() -> float:
            elapsed = seconds(lambda: client.run(["true"]))
            client.wait("last")
            return elapsed

        def kill() -> float:
            task = client.run(_TREE)
            next(client.stream(task, follow=True))
            return seconds(lambda: client.kill(task))

        started, killed, python = medians(start, kill, command(sys.executable, "-c", "pass"), runs=runs)
    yield Measure("Client.run", "ms", started, python, max_ratio=1)
    yield Measure("Client.kill, an obedient tree of 5", "ms", killed, python, max_ratio=1)


def _idle(count: int, quiet_time: float) -> Measure:
    with private_home() as client:
        for _ in range(count):
            client.run(["sleep", "600"])
        time.sleep(_SETTLE_TIME)
        before = context_switches(client)
        time.sleep(quiet_time)
        wake_ups = context_switches(client) - before
    return Measure(f"wake-ups in {quiet_time} s with {count} idle tasks", "", wake_ups, at_most=0)


def _flood(size: int, cap: str, runs: int) -> Iterator[Measure]:
    with private_home(f'max_output = "{cap}"') as client:
        ours, pipe = _capture_times(client, f"head -c {size} /dev/zero", runs)
        large, small = _worker_peak(client, size), _worker_peak(client, size // 10)
    yield Measure(f"capture {size / 1e9:g} GB, cap {cap}", "s", ours, pipe, max_ratio=1.3)
    yield Measure("worker's peak RSS, against a tenth the output", "MB", large, small, max_ratio=1.1)


def _alternating_lines(count: int, runs: int) -> Measure:
    with private_home() as client:
        ours, pipe = _capture_times(
            client, shlex.join([sys.executable, "-c", _ALTERNATING.format(count)]), runs
        )
    return Measure(f"capture {count:,} alternating lines", "s", ours, pipe)


def _capture_times(client: Client, line: str, runs: int) -> list[float]:
    def captured() -> float:
        elapsed = seconds(lambda: client.wait(client.run(line)))
        if (task := client.get("last")).status != "completed":
            raise RuntimeError(f"{line}: {task.detail}")
        client.remove(task, force=True)
        return elapsed

    def piped() -> float:
        elapsed = command("bash", "-o", "pipefail", "-c", f"{line} 2>&1 | cat > piped")()
        os.remove("piped")
        return elapsed

    return medians(captured, piped, runs=runs)


def _worker_peak(client: Client, size: int) -> int:
    # The task reads the figure itself, because its worker leaves when it ends.
    task = client.wait(client.run(f"head -c {size} /dev/zero; grep VmHWM /proc/$PPID/status >&2"))
    kibibytes = client.output(task, stream="stderr", tail=1).stderr.split()[1]
    client.remove(task, force=True)
    return int(kibibytes) * 1024
