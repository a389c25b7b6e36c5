"""`sup ui` on a pseudo-terminal: from the writing of a key until its effect has been read back."""

import contextlib
import itertools
import json
import os
import random
import select
import statistics
import subprocess
import sys
import termios
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import streaming_agent, talkative_agent
from benchmarks.homes import SUP, private_home
from benchmarks.report import Measure
from benchmarks.timing import Trial, medians
from sup.supervisor import Client, Task
from sup.supervisor.client.queries import mark_seen

_STREAMING = [sys.executable, "-I", "-S", streaming_agent.__file__, "0.02"]
_TALKATIVE = [sys.executable, "-m", talkative_agent.__name__]
_SETTINGS = f"""agents.streaming.command = {json.dumps(_STREAMING, ensure_ascii=False)}
agents.talkative.command = {json.dumps(_TALKATIVE, ensure_ascii=False)}
"""
_LINE = "a line of output, as long as a compiler or a test runner might print it"
_TAB_KEYS = ["\x1bOP", "\x1bOQ", "\x1bOR", "\x1bOS", "\x1b[15~"]  # F1 to F5
_SEARCH, _HIDE, _BACKSPACE = "\x06", "\x18", "\x7f"
_LETTERS = itertools.cycle("αβγδεζηθικλμνξοπρστυφχψω")  # which nothing else on the screen has
_PATIENCE = 60


class _Window:
    def __init__(self, terminal: int, process: psutil.Process) -> None:
        self._terminal, self._process = terminal, process
        self._pauses = random.Random(0)

    def _read(self, timeout: float) -> bytes:
        return (
            os.read(self._terminal, 1 << 16) if select.select([self._terminal], [], [], timeout)[0] else b""
        )

    def rest(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._read(left)

    def press(self, keys: str, effect: str = "") -> float:
        """The time until the effect is drawn. A random pause follows, so that keys fall anywhere in a frame."""
        began, drawn = time.perf_counter(), b""
        os.write(self._terminal, keys.encode())
        while effect.encode() not in drawn:
            if time.perf_counter() > began + _PATIENCE:
                raise RuntimeError(f"sup ui did not show {effect!r} after {keys!r}")
            drawn = drawn[-100:] + self._read(1)
        taken = time.perf_counter() - began
        self.rest(self._pauses.uniform(0.08, 0.16))
        return taken

    def key(self) -> float:
        letter = next(_LETTERS)
        return self.press(_BACKSPACE + letter, letter)

    def open(self, task: Task, effect: str) -> float:
        self.press(_SEARCH)
        self.press(str(task.name))
        self.rest(0.2)
        return self.press("\r", effect)

    def percent_of_a_core(self, seconds: float) -> float:
        self.rest(1)
        before = sum(self._process.cpu_times()[:4])
        self.rest(seconds)
        return float(100 * (sum(self._process.cpu_times()[:4]) - before) / seconds)


@contextlib.contextmanager
def _window() -> Iterator[_Window]:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (50, 200))
    environment = {
        name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")
    }
    environment |= {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    with subprocess.Popen(
        [SUP, "ui"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        try:
            window = _Window(ours, psutil.Process(process.pid))
            window.press("", "Running")
            yield window
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def measures(quick: bool) -> Iterator[Measure]:
    yield from _under_load(*(4, 1, 10, 1) if quick else (20, 4, 50, 10))
    yield from _opening(*(1000, 10**7, 3) if quick else (10_000, 10**9, 21))


def _under_load(count: int, rounds: int, presses: int, seconds: int) -> Iterator[Measure]:
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    with private_home(_SETTINGS) as client, _window() as window:
        agents = [
            client.run("stream", agent="streaming", name=f"agent{n:02}", keep=True) for n in range(count)
        ]
        flood = client.run(["yes", _LINE], name="flood", max_output="200M")
        tabs = [*agents[:4], flood]
        for task in tabs:
            window.open(task, f"{task.id} ")
        for _ in range(rounds):
            for is_loaded in (True, False):
                _set_load(client, agents, flood, is_loaded)
                window.rest(1.5)
                for name, figure in _presses(window, tabs, presses):
                    times[name, is_loaded].append(figure)
        client.kill(flood)
        window.press(_TAB_KEYS[0])
        idle = window.percent_of_a_core(seconds)
        for agent in agents:
            client.send(agent, "stream")
        busy = window.percent_of_a_core(seconds)
    for name in dict.fromkeys(name for name, _ in times):
        loaded, quiet = (
            statistics.quantiles(times[name, side], n=20, method="inclusive")[-1] for side in (True, False)
        )
        yield Measure(f"{name}, p95, {count} agents and a flood", "ms", loaded, quiet)
    yield Measure("CPU of an idle window", "%", idle, at_most=1)
    yield Measure(f"CPU while {count} agents stream, one in view", "%", busy)


def _set_load(client: Client, agents: list[Task], flood: Task, is_on: bool) -> None:
    if (client.get(flood).status == "running") != is_on:
        (client.resume if is_on else client.pause)(flood)
        for agent in agents:
            client.send(agent, "stream") if is_on else client.interrupt(agent)
    if {client.get(agent).activity for agent in agents} != {"busy" if is_on else "idle"}:
        raise RuntimeError("the agents did not obey")


def _presses(window: _Window, tabs: list[Task], count: int) -> Iterator[tuple[str, float]]:
    """Each tab in turn is switched to and typed in. The last one is in view before and after."""
    for key, task in itertools.islice(itertools.cycle(zip(_TAB_KEYS, tabs, strict=True)), count):
        yield "tab switch", window.press(key, f"{task.id} ")
        yield "key", window.key()


def _opening(messages: int, size: int, runs: int) -> Iterator[Measure]:
    def conversation(count: int) -> Trial:
        path = {"PYTHONPATH": str(Path(talkative_agent.__file__).parents[1])}
        return opening(
            client.run(str(count), agent="talkative", name=f"talk{count}x", env=path), f"End{count}."
        )

    def log(lines: int) -> Trial:
        command = f"yes '{_LINE}' | head -n {lines}; printf 'End%s.' {lines}"
        return opening(client.run(command, name=f"log{lines}x"), f"End{lines}.")

    def opening(task: Task, last_words: str) -> Trial:
        def trial() -> float:
            taken = window.open(task, last_words)
            window.press(_HIDE)  # which drops all that was read
            return taken

        mark_seen(client._connection, client.wait(task))
        return trial

    with private_home(_SETTINGS) as client, _window() as window:
        long, short = medians(conversation(messages), conversation(100), runs=runs)
        yield Measure(f"open {messages:,} messages against 100", "ms", long, short, max_ratio=2)
        long, short = medians(log(size // (len(_LINE) + 1)), log(100), runs=runs)
        yield Measure(f"open a {size / 1e9:g} GB log against 100 lines", "ms", long, short, max_ratio=2)
