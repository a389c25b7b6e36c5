"""Probes that run `true` for each of many lines, two at a time. Each gives the seconds from command to end."""

import json
import os
import shlex
import subprocess
import termios
import time
from datetime import datetime
from pathlib import Path

from benchmarks.homes import SUP
from benchmarks.peers.driver import Driver, Refused, run
from benchmarks.timing import seconds

_TIME_TO_OPEN = 3


def _time(line: str, count: int) -> float:
    Path("lines").write_text("".join(f"{number}\n" for number in range(count)))
    return seconds(lambda: run("/bin/sh", "-c", f"({line}) > /dev/null"))


def _check(succeeded: int, count: int) -> None:
    if succeeded != count:
        raise Refused(f"only {succeeded} of {count} tasks succeeded")


def _sup(line: str, count: int) -> float:
    taken = _time(line.format(sup=shlex.quote(SUP)), count)
    _check(len(json.loads(run(SUP, "tasks", "--json", "--all", "--status", "completed"))), count)
    return taken


def sup(driver: Driver, count: int) -> float:
    return _sup("{sup} run --each lines -g batch -j 2 true && {sup} wait -g batch", count)


def sup_following(driver: Driver, count: int) -> float:
    return _sup("{sup} run --each lines -j 2 -f true", count)


def sup_with_window(driver: Driver, count: int) -> float:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 140))
    with subprocess.Popen(
        [SUP, "ui"], stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as window:
        os.close(theirs)
        with subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            try:
                time.sleep(_TIME_TO_OPEN)
                taken = sup(driver, count)
                if window.poll() is not None:
                    raise Refused("the window has closed")
            finally:
                window.kill()
    os.close(ours)
    return taken


def xargs(driver: Driver, count: int) -> float:
    return _time("xargs -P2 -n1 true < lines", count)


def parallel(driver: Driver, count: int) -> float:
    program = shlex.quote(driver.program("parallel"))
    return _time(f"{program} -j2 --joblog joblog --results results true :::: lines", count)


def tsp(driver: Driver, count: int) -> float:
    run(program := driver.program("tsp"), "-S", "2")
    word = shlex.quote(program)
    # Tasks start in order, so only the last two can still be running.
    taken = _time(f"xargs -n1 {word} true < lines && {word} -w {count - 2} && {word} -w {count - 1}", count)
    _check(sum(line.split()[1:4:2] == ["finished", "0"] for line in run(program, "-l").splitlines()), count)
    return taken


def pueue(driver: Driver, count: int) -> float:
    run(program := driver.program("pueue"), "parallel", "2")
    began = time.time()
    _time(f"xargs -n1 {shlex.quote(program)} add true < lines && {shlex.quote(program)} wait --quiet", count)
    ends = [task["status"]["Done"] for task in json.loads(run(program, "status", "--json"))["tasks"].values()]
    _check(sum(end["result"] == "Success" for end in ends), count)
    # Its `wait` polls, so its own record of the last end is taken.
    return max(datetime.fromisoformat(end["end"]).timestamp() for end in ends) - began
