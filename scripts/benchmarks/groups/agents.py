"""Agents: what a worker costs, and how much a crowd of streaming agents delays one of them."""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator

import psutil

from benchmarks import streaming_agent
from benchmarks.homes import private_home
from benchmarks.report import Measure
from benchmarks.timing import medians
from sup.supervisor import Client, Task

_PAUSE = 0.02
_COMMAND = [sys.executable, "-I", "-S", streaming_agent.__file__, str(_PAUSE)]
_SETTINGS = f"agents.streaming.command = {json.dumps(_COMMAND, ensure_ascii=False)}"


def measures(quick: bool) -> Iterator[Measure]:
    count, updates, interrupts = (5, 25, 5) if quick else (50, 501, 101)
    with private_home(_SETTINGS) as client:
        watched = _start(client)
        update_alone = _update_delay(client, watched, updates)
        interrupt_alone = _interrupt_delay(client, watched, interrupts)
        crowd = [_start(client) for _ in range(count - 1)]
        update = _update_delay(client, watched, updates)
        interrupt = _interrupt_delay(client, watched, interrupts)
        workers = [_streaming_worker(client, task) for task in (watched, *crowd)]
        memory = statistics.mean(worker.memory_full_info().pss for worker in workers)
    yield Measure(f"PSS for each worker of {count} streaming agents", "MB", memory)
    yield Measure(f"update to follower, {count} agents against 1", "ms", update, update_alone, max_ratio=3)
    yield Measure(
        f"interrupt to agent, {count} agents against 1", "ms", interrupt, interrupt_alone, max_ratio=3
    )


def _start(client: Client) -> Task:
    task = client.run("stream", agent="streaming", keep=True)
    next(_delays(client, task))
    return task


def _delays(client: Client, task: Task) -> Iterator[float]:
    """For each update from now on, the time from the agent's writing it to a follower's having its text."""
    began = time.monotonic()
    for chunk in client.stream(task, tail=0, follow=True):
        arrived = time.monotonic()
        if chunk.data[:1].isdigit() and (written := float(chunk.data)) > began:
            yield arrived - written
    raise RuntimeError(f"{task.id} ended: {client.get(task).detail}")


def _update_delay(client: Client, task: Task, updates: int) -> float:
    return statistics.median(itertools.islice(_delays(client, task), 1, updates + 1))


def _interrupt_delay(client: Client, task: Task, runs: int) -> float:
    def interrupt() -> float:
        asked = time.monotonic()
        client.interrupt(task)
        heard = float(client.result(task).rpartition("cancelled ")[2])
        client.send(task, "stream")
        next(_delays(client, task))
        return heard - asked

    return medians(interrupt, runs=runs)[0]


def _streaming_worker(client: Client, task: Task) -> psutil.Process:
    if (task := client.get(task)).activity != "busy":
        raise RuntimeError(f"{task.id} stopped streaming: {task.detail}")
    return psutil.Process(task.worker_pid)
