"""One run of each measure, inside a cell. Each returns figures by name, in seconds or bytes."""

import os
import random
import select
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.peers.catalog import STAMP
from benchmarks.peers.driver import Driver, Unsupported, new_name, until

Figures = dict[str, float]
# Lets a manager finish what it does after it has answered, so that the next figure does not pay for that.
_SETTLE_TIME = 0.03
# Longer than a manager's timers after a start.
_REST_TIME = 2
_phases = random.Random(0)


def command(program: str, *arguments: str) -> list[str]:
    """With a full path, because not every manager searches PATH."""
    return [shutil.which(program) or program, *arguments]


class _Stamped:
    """A running task of stamp.c."""

    def __init__(self, driver: Driver) -> None:
        self._file = Path(f"{new_name()}.stamps").absolute()
        self._file.touch()
        argv = [str(STAMP), str(self._file)]
        began = time.monotonic()
        self.task = driver.submit(argv)
        self.submit_time = time.monotonic() - began
        time.sleep(_SETTLE_TIME)
        until(self._file.read_text, "the task to run")
        self.pid = int(self._file.read_text().split()[0])
        self.start_time = self.last_stamp() - began

    def last_stamp(self) -> float:
        return float(self._file.read_text().split()[-1])


def start_and_kill(driver: Driver) -> Figures:
    stamped = _Stamped(driver)
    descriptor = os.pidfd_open(stamped.pid)

    def time_of_death() -> float:
        if not select.select([descriptor], [], [], 30)[0]:
            raise TimeoutError("the task outlived its kill")
        return time.monotonic()

    with ThreadPoolExecutor() as watchers:
        death = watchers.submit(time_of_death)
        time.sleep(_SETTLE_TIME)
        began = time.monotonic()
        driver.kill(stamped.task)
    os.close(descriptor)
    time.sleep(_SETTLE_TIME)
    return {"submit": stamped.submit_time, "running": stamped.start_time, "gone": death.result() - began}


def wake(driver: Driver) -> Figures:
    if not driver.has_wait:
        raise Unsupported
    stamped = _Stamped(driver)
    # Long enough for the waiter to be waiting, and out of step with a manager that polls.
    delay = 2 * stamped.submit_time + _phases.uniform(0.03, 0.08)
    threading.Timer(delay, os.kill, (stamped.pid, signal.SIGUSR1)).start()
    began = time.monotonic()
    driver.wait(stamped.task)
    woken = time.monotonic()
    time.sleep(_SETTLE_TIME)
    if not began < (exited := stamped.last_stamp()) < woken:
        raise RuntimeError("the wait returned before the task had ended")
    return {"woken": woken - exited}


def batch(driver: Driver, count: int) -> Figures:
    if not driver.runs_once:
        raise Unsupported
    argv = command("true", "ignored")  # tmux would give a single word to a shell
    warm_up = driver.submit(argv)
    time.sleep(10 * _SETTLE_TIME)
    driver.wait(warm_up)
    began = time.monotonic()
    driver.wait_all([driver.submit(argv) for _ in range(count)])
    return {"batch": time.monotonic() - began}


def capture(driver: Driver, size: int) -> Figures:
    time.sleep(10 * _SETTLE_TIME)
    began = time.monotonic()
    driver.capture(f"yes {'x' * 99} | head -c {size}", size)
    return {"capture": time.monotonic() - began}


def _own_processes(driver: Driver) -> list[psutil.Process]:
    """All in the cell but the benchmark, its client of the API and the tasks."""
    return [
        process
        for process in psutil.process_iter(["name", "status"])
        if process.pid not in (1, os.getpid(), driver.client_pid)
        and process.info["name"] != "sleep"
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def _pss(driver: Driver) -> int:
    return sum(process.memory_full_info().pss for process in _own_processes(driver))


def _unshared_memory(driver: Driver) -> int:
    """Unlike PSS, it gives no discount for files that outsiders map too, such as the benchmark's Python."""
    anonymous, files = 0, Counter[str]()
    for process in _own_processes(driver):
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        anonymous += int(rollup.partition("Pss_Anon:")[2].split()[0]) * 1024
        files |= Counter({mapping.path: mapping.rss - mapping.anonymous for mapping in process.memory_maps()})
    return anonymous + files.total()


def memory(driver: Driver, count: int) -> Figures:
    time.sleep(_REST_TIME)
    empty = {"pss_empty": _pss(driver), "unshared": _unshared_memory(driver)}
    _start_sleepers(driver, count)
    return {**empty, "pss_loaded": _pss(driver)}


def _start_sleepers(driver: Driver, count: int) -> None:
    for _ in range(count):
        driver.submit(command("sleep", "3600"))
    time.sleep(_REST_TIME)


def idle(driver: Driver, count: int, duration: float) -> Figures:
    _start_sleepers(driver, count)
    # What clock_getcpuclockid returns. /proc counts only whole ticks.
    clocks = [~process.pid << 3 | 2 for process in _own_processes(driver)]
    before = sum(map(time.clock_gettime_ns, clocks))
    time.sleep(duration)
    return {"cpu": (sum(map(time.clock_gettime_ns, clocks)) - before) / 1e9 * 10 / duration}
