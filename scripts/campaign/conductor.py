"""Runs the campaign: `TASKS FAULTS FAR SEED PATIENCE`. It forks every client, so it opens no socket until the end."""

import contextlib
import heapq
import itertools
import logging
import os
import random
import signal
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from campaign import clients, ledger, report, rest, sandbox
from campaign.bystanders import Bystanders
from campaign.checks import Checker
from campaign.evidence import Evidence
from campaign.faults import Faults, command, schedule
from campaign.host import Host, Steps
from campaign.jobs import HOST, QUEUES, Job, jobs
from campaign.processes import fork
from sup.supervisor import Client

_CLIENTS = 20
_TICK = 0.01
_PAIRED = 0.2  # the share of faults that come in the same moment as the one before
# Where each act ends, and whether its faults spare the supervisor. The second act warms up the one whose
# footprint is compared across the third.
_ACTS = ((0.7, False), (0.8, True), (1.0, True))


class Hang(Exception):
    pass


class Conductor:
    def __init__(self, far: int, seed: int, patience: int) -> None:
        self._patience = patience
        self._chance = random.Random(f"faults {seed}")
        self._coming = jobs(seed, far)
        self._host = Host(seed) if far else None
        self._jobs: dict[str, Job] = {}
        self._clients: dict[int, Job] = {}
        self._bystanders = Bystanders()
        self._faults = Faults(seed, self._clients, self._bystanders, self._host)
        self._steps: list[tuple[float, int, Steps]] = []
        self._order = itertools.count()
        self._progress_at = self._nudged_at = time.monotonic()
        self._tasks = 0  # the jobs that have an id, or may yet get one
        self.injected: Counter[str] = Counter()
        self.evidence = Evidence()

    def run(self, tasks: int, faults: int) -> None:
        self._bystanders.add("a neighbour of the clients")
        self._bystanders.add("a task of another home", SUP_TASK="task_1", SUP_TOKEN="1-0", SUP_HOME="/other")
        self._aside(partial(_prepare, bool(self._host)))
        for end, spare_supervisor in _ACTS:
            count = round(faults * end) - self.injected.total()
            self._act(round(tasks * end), schedule(self._chance, count, spare_supervisor, bool(self._host)))
            self._aside(partial(rest.end_work, self._jobs, self._patience))
            self._look_around(has_daemon=True)
            with self._bounded():
                self.evidence.footprints.append(rest.footprint())
        with self._bounded():
            rest.gather(self._jobs, self.evidence)
            rest.stop_daemon()
            if self._host:
                rest.leave_host(self._host, self.evidence)
        self._look_around(has_daemon=False)
        self.evidence.harmed = self._bystanders.harmed()

    def _look_around(self, has_daemon: bool) -> None:
        expected = rest.idle_roles(bool(self._host)) if has_daemon else []
        self.evidence.strays += rest.collect_strays(set(self._bystanders.roles), expected, self._patience)

    @contextlib.contextmanager
    def _bounded(self) -> Iterator[None]:
        def expire(*_: object) -> None:
            raise Hang("sup hung with no fault under way")

        signal.signal(signal.SIGALRM, expire)
        signal.alarm(5 * self._patience)
        yield
        signal.alarm(0)

    def _aside(self, work: Callable[[], object]) -> None:
        with self._bounded():
            if os.waitpid(fork(work), 0)[1]:
                raise Hang("a call failed with no fault under way")

    def _act(self, tasks: int, kinds: list[str]) -> None:
        """Each fault is due once a certain number of tasks have been submitted, and a moment more."""
        marks = sorted(self._chance.uniform(self._tasks, tasks) for _ in kinds)
        waits = [0 if self._chance.random() < _PAIRED else self._chance.uniform(0, 0.05) for _ in kinds]
        for index in range(1, len(marks)):
            marks[index] = marks[index] if waits[index] else marks[index - 1]
        pending = deque(zip(marks, waits, kinds, strict=True))
        self._progress_at = last_fault = time.monotonic()
        while self._tasks < tasks or pending or self._clients or self._steps:
            # A fault may need more work than was asked for to find its victim.
            if (self._tasks < tasks or pending) and len(self._clients) < _CLIENTS:
                self._submit(next(self._coming))
            if not pending or pending[0][0] > self._tasks:
                last_fault = time.monotonic()
            elif time.monotonic() >= last_fault + pending[0][1] and self._inject(pending[0][2]):
                pending.popleft()
                # Each cut of the link may cost a pause of 30 s, so two in a row are no hang of sup's.
                self._progress_at = last_fault = time.monotonic()
                continue
            elif time.monotonic() > last_fault + self._patience:
                raise Hang(f"nothing was there for the fault `{pending[0][2]}`")
            while self._steps and self._steps[0][0] <= time.monotonic():
                self._step(heapq.heappop(self._steps)[2])
            self._reap()
            self._undo_daemon_stop()
            if time.monotonic() > self._progress_at + self._patience:
                self._give_up_on_clients()
            time.sleep(_TICK)

    def _submit(self, job: Job) -> None:
        self._jobs |= {member.key: member for member in job.members}
        self._clients[fork(partial(clients.serve, job))] = job
        self._tasks += 1

    def _inject(self, kind: str) -> bool:
        if has_begun := self._step(self._faults.begin(kind)):
            self.injected[kind] += 1
        return has_begun

    def _step(self, steps: Steps) -> bool:
        if (pause := next(steps, None)) is not None:
            heapq.heappush(self._steps, (time.monotonic() + pause, next(self._order), steps))
        return pause is not None

    def _reap(self) -> None:
        for pid, job in list(self._clients.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self._clients[pid]
                if ledger.read(job.key, "id"):
                    self._progress_at = time.monotonic()
                else:
                    self._tasks -= 1
                if status and not any(note.text == "SIGKILL" for note in ledger.read(job.key, "client")):
                    self.evidence.hangs.append(f"the client of {job.key} crashed")

    def _undo_daemon_stop(self) -> None:
        """After a deliberate stop, waiters wait for the next command, and there may be no client to give one."""
        is_quiet = time.monotonic() > max(self._progress_at, self._nudged_at) + 1
        if is_quiet and b'"stopped": true' in Path(sandbox.HOME, "supervisor.lock").read_bytes():
            self._nudged_at = time.monotonic()
            self._step(command("tasks", "--limit", "1"))

    def _give_up_on_clients(self) -> None:
        if not any(ledger.read(job.key, "id") for job in self._clients.values()):
            raise Hang("a command does not return, or no task is accepted any more")
        for pid, job in self._clients.items():
            calls = [note.text for note in ledger.read(job.key, "calling")]
            self.evidence.hangs.append(f"the client of {job.key} ({job.kind}) hangs after {calls}")
            ledger.note(job.key, "client", "SIGKILL")
            os.killpg(pid, signal.SIGKILL)
        self._progress_at = time.monotonic()


def _prepare(has_host: bool) -> None:
    with Client() as client:
        if has_host:
            client.add_host(HOST)
        for name, slots in QUEUES.items():
            client.group(name, parallel=slots)
            if has_host:
                client.group(name, parallel=slots, on=HOST)


def main(tasks: int, faults: int, far: int, seed: int, patience: int) -> int:
    logging.getLogger("sup").setLevel(logging.ERROR)  # Each waiter would say that the host is away.
    began, conductor = time.monotonic(), Conductor(far, seed, patience)
    try:
        conductor.run(tasks, faults)
    except Hang as hang:
        conductor.evidence.hangs.append(f"the campaign could not go on: {hang}")
    violations = Checker(conductor.evidence).violations()
    report.show(seed, time.monotonic() - began, conductor.injected, conductor.evidence, violations)
    return 1 if violations else 0


if __name__ == "__main__":
    try:
        sys.exit(main(*map(int, sys.argv[1:])))
    except KeyboardInterrupt:
        sys.exit(130)
