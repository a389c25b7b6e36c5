"""A long queue: what it costs while it waits, and whether it drains as fast as a short one."""

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks.homes import own_memory, own_processes, private_home
from benchmarks.report import Measure
from benchmarks.timing import seconds
from sup.supervisor.client.daemon import daemon_status

_IDLE_PROCESSES = 3  # the supervisor, the fork server and a spare worker
_PARALLEL = 4
_PATIENCE = 3600


class _Costs(NamedTuple):
    filling: float
    processes: float
    memory: float
    draining: float
    supervisor_cpu: float


def measures(quick: bool) -> Iterator[Measure]:
    few = 30 if quick else 1000
    many = 10 * few
    # Short queues on both sides of the long one, so that a drift in the machine's speed hits both sizes.
    before, long, after = _costs(few), _costs(many), _costs(few)
    short = _Costs(*map(statistics.mean, zip(before, after, strict=True)))
    yield Measure(f"processes added by {many} queued tasks", "", long.processes, at_most=0)
    yield Measure(f"PSS added by {many} queued tasks", "MB", long.memory)
    yield Measure(f"queueing {many}, against {few}", "s", long.filling, short.filling)
    yield Measure(f"draining {many}, against {few}", "s", long.draining, short.draining, max_ratio=11)
    yield Measure("the supervisor's CPU time for that", "s", long.supervisor_cpu, short.supervisor_cpu)


def _costs(count: int) -> _Costs:
    with private_home() as client:
        supervisor = psutil.Process(daemon_status(client._connection)["pid"])
        client.group("queue", parallel=_PARALLEL, paused=True)
        while len(own_processes(client.home)) < _IDLE_PROCESSES:
            time.sleep(0.01)
        memory = own_memory(client.home)
        filling = seconds(lambda: [client.run(["true"], group="queue") for _ in range(count)])
        processes, memory = (
            len(own_processes(client.home)) - _IDLE_PROCESSES,
            own_memory(client.home) - memory,
        )

        def drain() -> None:
            client.group("queue", paused=False)
            client.wait_all(timeout=_PATIENCE, group="queue")

        cpu = sum(supervisor.cpu_times()[:2])
        draining = seconds(drain)
        cpu = sum(supervisor.cpu_times()[:2]) - cpu
        if (completed := len(client.tasks(status="completed", group="queue"))) != count:
            raise RuntimeError(f"only {completed} of {count} tasks completed")
        return _Costs(filling, processes, memory, draining, cpu)
