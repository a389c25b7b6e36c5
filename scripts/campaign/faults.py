"""The faults. Each is a generator that yields the seconds until its next step, so that they overlap.

A fault notes what it has done in the ledger. One that finds no victim ends without yielding.
"""

import contextlib
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

from campaign import host, ledger, sandbox
from campaign.bystanders import Bystanders
from campaign.host import Host, Steps, is_far
from campaign.jobs import Job
from campaign.ledger import FAULTS, note
from campaign.processes import Process, everyone, find, named

_WEIGHTS = {
    "kill supervisor": 12,
    "kill fork server": 5,
    "kill worker": 20,
    "kill client": 10,
    "kill task": 6,
    "stop supervisor": 5,
    "stop fork server": 4,
    "stop worker": 8,
    "stop client": 5,
    "kill supervisor and fork server": 4,
    "kill supervisor and worker": 5,
    "reuse pids": 4,
    "daemon stop": 2,
    "reinstall": 2,
    "upgrade": 2,
    "fill disk": 6,
}
_NEW_SUPERVISOR = ("kill supervisor", "daemon stop", "upgrade")


def schedule(chance: random.Random, count: int, spare_supervisor: bool, has_host: bool) -> list[str]:
    """Every kind comes once before any comes twice."""
    weights = _WEIGHTS | (host.WEIGHTS if has_host else {})
    kinds = [kind for kind in weights if not (spare_supervisor and kind.startswith(_NEW_SUPERVISOR))]
    first = [] if spare_supervisor else chance.sample(kinds, len(kinds))
    return (first + chance.choices(kinds, [weights[kind] for kind in kinds], k=count))[:count]


class Faults:
    def __init__(self, seed: int, clients: dict[int, Job], bystanders: Bystanders, far: Host | None) -> None:
        self._chance = random.Random(f"victims {seed}")
        self._clients = clients
        self._bystanders = bystanders
        self._under_way: set[str] = set()
        self._kinds: dict[str, Callable[[], Steps]] = {
            "kill client": partial(self._hit_client, signal.SIGKILL),
            "stop client": partial(self._hit_client, signal.SIGSTOP),
            "kill task": self._kill_task,
            "reuse pids": self._reuse_pids,
            "daemon stop": self._stop_daemon,
            "reinstall": partial(self._reinstall, upgrade=False),
            "upgrade": partial(self._reinstall, upgrade=True),
            "fill disk": self._fill_disk,
            **(far.faults if far else {}),
        }

    def begin(self, kind: str) -> Steps:
        if kind in self._kinds:
            return self._kinds[kind]()
        verb, _, roles = kind.partition(" ")
        victims = [self._pick(role) for role in roles.split(" and ")]
        found = [victim for victim in victims if victim]
        return (self._kill if verb == "kill" else self._stop)(found) if found == victims else iter(())

    def _pick(self, role: str) -> Process | None:
        if role == "supervisor":
            # Also one that is still starting, and has yet to take its name.
            starting = [
                process for process in named("python") if "supervisor.daemon" in process.read("cmdline")
            ]
            found = named("sup-supervisor") + starting
        elif role == "fork server":
            found = named("sup-forks")
        else:
            # With one thread, it is a worker's child on its way to becoming the task.
            found = [process for process in named("sup-worker") if process.threads > 1]
        found = [process for process in found if not is_far(process)]
        return self._chance.choice(found) if found else None

    def _a_while(self) -> float:
        return self._chance.uniform(0.05, 0.7)

    def _kill(self, victims: list[Process]) -> Steps:
        # All are frozen first: none can react to another's death, and a worker's task is known for sure.
        for victim in victims:
            victim.freeze()
        for victim in victims:
            frozen = find(victim.pid) or victim  # a fresh fork may have become a worker since it was picked
            note(FAULTS, "killed", frozen.task(), frozen.name, victim.pid)
            victim.send(signal.SIGKILL)
        yield 0

    def _stop(self, victims: list[Process]) -> Steps:
        (victim,) = victims
        note(FAULTS, "stopped", victim.name, victim.pid)
        victim.send(signal.SIGSTOP)
        yield self._a_while()
        victim.send(signal.SIGCONT)

    def _hit_client(self, number: int) -> Steps:
        if not self._clients:
            return
        pid, job = self._chance.choice(list(self._clients.items()))
        note(job.key, "client", signal.Signals(number).name)
        os.killpg(pid, number)
        yield self._a_while()
        if self._clients.get(pid) is job:
            os.killpg(pid, signal.SIGCONT)

    def _running(self) -> list[tuple[Job, Process]]:
        """Of the jobs that have a client: the main processes."""
        return [
            (job, Process(start.pid, start.birth))
            for served in self._clients.values()
            for job in served.members
            for start in ledger.read(job.key, "start")
            if start.writer_is_alive()
        ]

    def _kill_task(self) -> Steps:
        if running := self._running():
            job, main = self._chance.choice(running)
            note(job.key, "struck", main.pid)
            main.send(signal.SIGKILL)
            yield 0

    def _reuse_pids(self) -> Steps:
        """A task and its worker die while the supervisor is stopped, and strangers get their pids."""
        processes = {process.pid: process for process in everyone() if not is_far(process)}
        supervisors = [process for process in processes.values() if process.name == "sup-supervisor"]
        pairs = [
            (job, main, worker)
            for job, main in self._running()
            if main.pid in processes and (worker := processes.get(processes[main.pid].parent))
            if worker.name == "sup-worker"
        ]
        if not supervisors or not pairs:
            return
        job, main, worker = self._chance.choice(pairs)
        supervisors[0].freeze()
        note(job.key, "struck", main.pid)
        yield from self._kill([worker, main])
        yield 0.05  # for them to be reaped
        for victim in (worker, main):
            self._bystanders.inherit(victim.pid, then_leave=self._chance.random() < 0.5)
        yield 0.05
        supervisors[0].send(signal.SIGCONT)

    def _stop_daemon(self) -> Steps:
        note(FAULTS, "daemon-stop")
        yield from command("daemon", "stop")

    def _reinstall(self, upgrade: bool) -> Steps:
        """As pip does it: the old files go, and the new ones come bit by bit."""
        if "install" in self._under_way:
            return
        with self._period("install"):
            sandbox.uninstall()
            if upgrade:
                sandbox.raise_version()
            for folder in self._chance.sample(sandbox.FOLDERS, len(sandbox.FOLDERS)):
                yield self._a_while() / 4
                sandbox.install(folder)
        if upgrade:
            yield from command("tasks", "--limit", "1")

    def _fill_disk(self) -> Steps:
        if "full" in self._under_way:
            return
        with self._period("full"):
            sandbox.fill_disk(self._chance.choice((0, 0, 160 * 1024)))
            yield self._a_while()
            sandbox.free_disk()

    @contextlib.contextmanager
    def _period(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        self._under_way.add(name)
        yield
        self._under_way.remove(name)
        note(FAULTS, name, began)


def command(*arguments: str) -> Steps:
    process = subprocess.Popen(
        [*sandbox.SUP, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    yield 0.05
    while process.poll() is None:
        yield 0.05
