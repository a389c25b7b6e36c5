"""Runs on the laptop, whose link to the box is open, and times far tasks beside `ssh` through a master."""

import os
import subprocess
import sys

from benchmarks.bed import tell
from benchmarks.homes import SUP
from benchmarks.hosts import transfers
from benchmarks.report import Measure
from benchmarks.timing import command, medians, seconds
from sup.supervisor import Client, Task

_SSH = ("ssh", "-S", os.path.abspath("master"))


def _complete(client: Client, *argv: str) -> Task:
    task = client.wait(client.run(list(argv), on="box"))
    if task.status != "completed" or task.dropped_bytes:
        raise RuntimeError(f"{argv}: {task.status}, {task.detail}, {task.dropped_bytes} bytes dropped")
    return task


def _short_task(client: Client, runs: int) -> None:
    def by_api() -> float:
        return seconds(lambda: _complete(client, "true"))

    def by_commands() -> float:
        return command(SUP, "run", "--on", "box", "true")() + command(SUP, "wait", "last")()

    api, commands, ssh = medians(by_api, by_commands, command(*_SSH, "box", "true"), runs=runs)
    tell(Measure("far Client.run and wait, beside ssh true", "ms", api, ssh))
    tell(Measure("far sup run and sup wait, beside ssh true", "ms", commands, ssh))


def _flood(client: Client, size: int, runs: int) -> None:
    command(*_SSH, "box", f"yes {'x' * 99} | head -c {size} > flood")()

    def mirrored() -> float:
        elapsed = seconds(lambda: _complete(client, "cat", "flood"))
        if sum(len(chunk.data) for chunk in client.stream("last")) != size:
            raise RuntimeError("the copy of the flood is not whole")
        client.remove("last")
        return elapsed

    def piped() -> float:
        with open("piped", "wb") as file:
            elapsed = seconds(lambda: subprocess.run([*_SSH, "box", "cat flood"], stdout=file, check=True))
        os.remove("piped")
        return elapsed

    ours, ssh = medians(mirrored, piped, runs=runs)
    tell(Measure(f"mirror {size / 1e9:g} GB, beside ssh cat", "s", ours, ssh))


def main(quick: bool) -> None:
    command(*_SSH, "-o", "ControlPersist=yes", "-fNM", "box")()
    with Client() as client:
        _short_task(client, runs=11 if quick else 101)
        _flood(client, size=10**8 if quick else 5 * 10**8, runs=3 if quick else 5)
    for measure in transfers.measures(_SSH, quick):
        tell(measure)
    command(*_SSH, "-q", "-O", "exit", "box")()


if __name__ == "__main__":
    main("--quick" in sys.argv)
