"""Work on a large set: what it costs, and how long a kill of another task takes meanwhile."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.homes import SUP, await_command_server, private_home
from benchmarks.report import Measure
from benchmarks.timing import Trial, command, medians, seconds
from sup.supervisor import Client
from sup.supervisor.client.daemon import daemon_status
from sup.supervisor.tools.toolbox import ToolRun

_QUEUE = "run --each lines -g held true"
_STEPS = (
    _QUEUE,
    "tasks --json",
    "kill -g held",
    "wait -g held --ended",
    "tasks --all",
    "restart -g held",
    "rm -g held --force",
)
_KILLS = 40
_PAUSE_BETWEEN_KILLS = 0.03
_TAB = (
    "_SUP_COMPLETE=complete_fish",
    "_TYPER_COMPLETE_FISH_ACTION=get-args",
    "_TYPER_COMPLETE_ARGS=sup kill ",
)


def measures(quick: bool) -> Iterator[Measure]:
    count = 2000 if quick else 20_000
    yield from _kills_meanwhile(count)
    yield from _listings(count, runs=5 if quick else 15)
    few = 10 if quick else 100
    many, some = medians(partial(_after, 10 * few), partial(_after, few), runs=1 if quick else 3, warm_ups=0)
    yield Measure(f"{10 * few:,} --after as many, against {few}", "s", many, some, max_ratio=12)


def _prepare(client: Client, count: int) -> None:
    client.group("held", parallel=2, paused=True)
    Path("lines").write_text("".join(f"{number}\n" for number in range(count)))


def _kills_meanwhile(count: int) -> Iterator[Measure]:
    with private_home() as client:
        _prepare(client, count)
        supervisor = psutil.Process(daemon_status(client._connection)["pid"])
        before = supervisor.memory_info().rss
        for words in _STEPS:
            kills = [partial(client.kill, client.run(["sleep", "3600"])) for _ in range(_KILLS + 11)]
            at_rest = statistics.median(_after_a_pause(kills.pop()) for _ in range(11))
            began, delays = time.perf_counter(), []
            with subprocess.Popen(
                [SUP, *words.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as work:
                cpu = sum(supervisor.cpu_times()[:2])
                # The command's own start, and its printing, leave the supervisor at rest.
                while work.poll() is None:
                    time.sleep(_PAUSE_BETWEEN_KILLS)
                    cpu, earlier = sum(supervisor.cpu_times()[:2]), cpu
                    if kills and cpu > earlier:
                        delays.append(seconds(kills.pop()))
                        cpu = sum(supervisor.cpu_times()[:2])
            taken = time.perf_counter() - began
            if work.returncode != words.startswith("wait"):
                raise RuntimeError(f"`sup {words}` exited {work.returncode}")
            yield Measure(f"sup {words}, {count:,}", "s", taken)
            if delays:
                median = statistics.median(delays)
                yield Measure(
                    "  a kill meanwhile, median, against at rest", "ms", median, at_rest, max_ratio=10
                )
                yield Measure("  a kill meanwhile, longest", "ms", max(delays), at_rest)
            if words == _QUEUE:
                yield Measure("  the supervisor's added RSS", "MB", supervisor.memory_info().rss - before)
            client.kill_all(grace=0, group="default")
            client.clean(all=True, group="default")


def _after_a_pause(action: partial[object]) -> float:
    time.sleep(_PAUSE_BETWEEN_KILLS)
    return seconds(action)


def _listings(count: int, runs: int) -> Iterator[Measure]:
    def sup(client: Client, *words: str) -> Trial:
        return command("env", f"SUP_HOME={client.home}", *words)

    def tool(client: Client) -> Trial:
        def trial() -> float:
            with mock.patch.dict(os.environ, SUP_HOME=client.home):
                return seconds(lambda: ToolRun({}).run("TaskList", {}))

        return trial

    with private_home() as empty, private_home() as short, private_home() as long:
        for client, size in ((short, 100), (long, count)):
            _prepare(client, size)
            sup(client, SUP, *_QUEUE.split())()
        for client in (empty, short, long):
            await_command_server(client.home)
        for title, trial in {
            "sup tasks --limit 1": lambda client: sup(client, SUP, "tasks", "--limit", "1"),
            "Tab after sup kill": lambda client: sup(client, *_TAB, SUP),
            "Client.tasks(limit=10)": lambda client: lambda: seconds(lambda: client.tasks(limit=10)),
            "TaskList": tool,
        }.items():
            slow, quick = medians(trial(long), trial(short), runs=runs)
            yield Measure(f"{title}, {count:,} queued against 100", "ms", slow, quick, max_ratio=1.5)
        for state in ("queued", "ended"):
            full, none = medians(sup(long, SUP, "tasks", "-q"), sup(empty, SUP, "tasks", "-q"), runs=runs)
            yield Measure(f"sup tasks -q, {count:,} {state} against none", "ms", full, none, max_ratio=3)
            long.kill_all()


def _after(count: int) -> float:
    """Times a batch whose tasks each come after every task of another."""
    with private_home() as client:
        client.group("first", parallel=2, paused=True)
        first = client.run_each(range(count), ["true"], group="first")
        second = client.run_each(range(count), ["true"], parallel=2, after=[task.id for task in first])

        def drain() -> None:
            client.group("first", paused=False)
            if any(task.status != "completed" for task in client.wait_all(second)):
                raise RuntimeError("a task of the second batch has not completed")

        return seconds(drain)
