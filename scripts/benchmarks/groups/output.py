"""Reading output beside cat, grep and sed, and whether pausing many tasks takes linear time."""

import glob
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.homes import SUP, await_command_server, private_home
from benchmarks.report import Measure
from benchmarks.timing import Trial, command, medians
from sup.supervisor import Client

_LINES = {
    "plain": "2027-01-02 05:{0:02}:11 INFO request {1} was served from the cache in {0} ms\n",
    "coloured": "\x1b[2m2027-01-02 05:{0:02}:11\x1b[0m \x1b[32mINFO\x1b[0m request {1} was served in {0} ms\n",
    "progress bars": "\r{0:3}%|█████     | {1}/20000 [00:01<00:02, 812.33it/s]",
}
_LAST_LINE, _PATTERN = "\nlistening on port 8080\n", "listening on port [0-9]+"
# A new process starts with the peak of its parent, so a small one stands between.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""
_SETTLE_TIME = 1


def measures(quick: bool) -> Iterator[Measure]:
    yield from _many_tasks(count=500 if quick else 20_000, runs=3 if quick else 5)
    yield from _large_logs(size=10**7 if quick else 2 * 10**8, runs=3 if quick else 7)
    yield from _pauses(few=4 if quick else 50, runs=3)


def _shell(line: str) -> Trial:
    # grep does less when its output is the null device.
    return command("bash", "-o", "pipefail", "-c", f"{line} | cat")


def _many_tasks(count: int, runs: int) -> Iterator[Measure]:
    with private_home() as client:
        Path("lines").write_text("".join(f"{number}\n" for number in range(count)))
        command(SUP, "run", "-g", "many", "-j", "2", "--each", "lines", "--", "echo", "{}")()
        command(SUP, "wait", "-g", "many")()
        Path("logs").write_text("\0".join(glob.glob(f"{glob.escape(client.home)}/tasks/*/log1.*")))
        await_command_server(client.home)
        output = f"{shlex.quote(SUP)} output -g many"
        prefixed, bare, cat = medians(
            _shell(output), _shell(f"{output} --no-prefix"), _shell("xargs -0 cat < logs"), runs=runs
        )
        yield Measure(f"output -g of {count:,}, against cat", "ms", prefixed, cat, max_ratio=4)
        yield Measure("the same with --no-prefix", "ms", bare, cat, max_ratio=4)


def _large_logs(size: int, runs: int) -> Iterator[Measure]:
    with private_home('max_output = "1G"') as client:
        for kind in _LINES:
            id = _printed(client, kind, size)
            ours, grep = medians(
                _shell(shlex.join([SUP, "wait", id, "--match", _PATTERN])),
                _shell(shlex.join(["grep", "-E", _PATTERN, "printed"])),
                runs=runs,
            )
            # grep has no escape sequences to take out, and no carriage return ends a line for it.
            target = 4 if kind == "plain" else None
            yield Measure(f"wait --match, {size / 1e6:g} MB {kind}", "ms", ours, grep, max_ratio=target)
        small, large = _printed(client, "plain", size // 10), _printed(client, "plain", size)
        ours, sed = medians(
            command(SUP, "output", large, large), command("sed", f"s/^/{large} | /", "printed"), runs=runs
        )
        yield Measure("output with prefixes, against sed", "ms", ours, sed)
        peaks = [_peak(SUP, "output", id, "--json") for id in (large, small)]
        yield Measure("peak RSS of output --json, against a tenth", "MB", peaks[0], peaks[1], max_ratio=1.3)


def _printed(client: Client, kind: str, size: int) -> str:
    """Has a task print a file of about this size, which stays for the baseline."""
    block = "".join(_LINES[kind].format(number % 60, number) for number in range(10_000)).encode()
    with open("printed", "wb") as file:
        file.writelines([*[block] * (size // len(block)), _LAST_LINE.encode()])
    task = client.wait(client.run(["cat", "printed"]))
    os.sync()  # Writing it back must not fall into a measure.
    return task.id


def _peak(*argv: str) -> int:
    # A command server's fork would be no child.
    return int(
        subprocess.check_output([sys.executable, "-c", _PEAK, *argv], env=os.environ | {"SUP_NO_SERVER": "1"})
    )


def _pauses(few: int, runs: int) -> Iterator[Measure]:
    """The small group has the machine to itself, since a cost that grows with all processes is what is sought."""

    def times(count: int) -> list[float]:
        with private_home() as client:
            client.group("idle", parallel=0)
            for _ in range(count):
                client.run(["sleep", "3600"], group="idle")
            time.sleep(_SETTLE_TIME)

            def step(verb: str, status: str) -> float:
                elapsed = command(SUP, verb, "-g", "idle")()
                if len(client.tasks(status=status)) != count:
                    raise RuntimeError(f"`sup {verb} -g` left some of {count} tasks as they were")
                return elapsed

            rounds = [(step("pause", "paused"), step("resume", "running")) for _ in range(runs)]
        return [statistics.median(series) for series in zip(*rounds, strict=True)]

    for verb, large, small in zip(("pause", "resume"), times(10 * few), times(few), strict=True):
        yield Measure(f"sup {verb} -g, {10 * few} against {few}", "ms", large, small, max_ratio=12)
