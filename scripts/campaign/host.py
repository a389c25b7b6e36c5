"""The campaign's other host, which the tests' stand-in for `ssh` reaches, and the faults that hit it or its link."""

import contextlib
import json
import os
import random
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from far_hosts import FarHosts

from campaign import sandbox
from campaign.jobs import HOST
from campaign.ledger import FAULTS, note
from campaign.processes import Process, everyone, fork
from sup.protocol import codec
from sup.supervisor import Client, SupError, Task

Steps = Iterator[float]

WEIGHTS = {
    "cut link": 8,
    "drop link": 6,
    "kill relay": 6,
    "kill far supervisor": 6,
    "crash host": 2,
    "reboot host": 2,
}
# The processes of a link, each with a part of its command line.
_LINK = {
    "sshd": "stand_in_ssh.py --serve",
    "ssh": "stand_in_ssh.py",
    "login shell": "--norc -c",
    "relay": "-m sup.supervisor.relay",
}
LINK_ROLES = tuple(_LINK)


def link_role(process: Process) -> str | None:
    line = process.read("cmdline")
    return next((role for role, words in _LINK.items() if words in line), None)


def is_far(process: Process) -> bool:
    return f"/{sandbox.HOSTS}/{HOST}/home " in process.read("environ")


def await_link(client: Client) -> None:
    """Leaves it to sup to try again, as a user does who only looks."""
    while any(host["state"] != "connected" for host in client.hosts()):
        time.sleep(0.05)


class Host:
    def __init__(self, seed: int) -> None:
        hosts = FarHosts(Path(sandbox.HOSTS).resolve())
        os.environ["PATH"] = f"{hosts.bin}:{os.environ['PATH']}"
        self._machine = hosts.host(HOST)
        # Its tasks work in its home directory, and write to the same ledger.
        for name in ("campaign", "ledger"):
            (self._machine.home / name).symlink_to(Path(name).resolve())
        self._chance = random.Random(f"host {seed}")
        self._is_away = False
        self.faults: dict[str, Callable[[], Steps]] = {
            "cut link": self._cut,
            "drop link": self._drop,
            "kill relay": lambda: self._kill(lambda process: link_role(process) == "relay"),
            "kill far supervisor": lambda: self._kill(_is_far_supervisor),
            "crash host": lambda: self._crash(reboot=False),
            "reboot host": lambda: self._crash(reboot=True),
        }

    def rows(self) -> list[Task]:
        """As its own `sup` lists them."""
        return codec.decode(list[Task], json.loads(self._machine.sup("tasks", "--json").stdout))

    def stop_daemon(self) -> None:
        self._machine.sup("daemon", "stop")

    def log(self) -> str:
        logs = self._machine.home.glob(".sup-far/*/home/supervisor.log")
        return "".join(log.read_text(errors="replace") for log in logs)

    def _a_while(self) -> float:
        return self._chance.uniform(0.05, 1.0)

    @contextlib.contextmanager
    def _away(self, refuse: bool) -> Iterator[None]:
        began, self._is_away = time.monotonic(), True
        self._machine.cut(refuse)
        yield
        self._machine.mend()
        self._is_away = False
        note(FAULTS, "away", began)

    def _may_go_away(self) -> bool:
        return not self._is_away and any(link_role(process) == "relay" for process in everyone())

    def _cut(self) -> Steps:
        """Half the time the near end gives up, so that what it had sent reaches a stale relay at the mend."""
        if self._may_go_away():
            with self._away(refuse=False):
                yield self._a_while()
                if self._chance.random() < 0.5:
                    yield from self._kill(lambda process: link_role(process) == "ssh")
                    yield self._a_while()

    def _drop(self) -> Steps:
        if self._may_go_away():
            self._machine.drop()
            with self._away(refuse=True):
                yield self._a_while()

    def _kill(self, is_victim: Callable[[Process], bool]) -> Steps:
        if victims := list(filter(is_victim, everyone())):
            victim = self._chance.choice(victims)
            note(FAULTS, "away", time.monotonic())
            victim.send(signal.SIGKILL)
            yield 0

    def _crash(self, reboot: bool) -> Steps:
        if not self._may_go_away():
            return
        with self._away(refuse=True):
            self._halt()
            yield self._a_while()
            self._halt()  # A connection that was being opened may have got in.
            if reboot:
                note(FAULTS, "reboot")
                self._machine.reboot()
        if reboot:
            helper = fork(_release_queues)
            while not os.waitpid(helper, os.WNOHANG)[0]:
                yield 0.05

    def _halt(self) -> None:
        """All are frozen first, so that a worker's task is known for sure."""
        frozen: set[int] = set()
        while running := [each for each in everyone() if each.pid not in frozen and is_far(each)]:
            for process in running:
                process.freeze()
                frozen.add(process.pid)
                if task := process.task():
                    note(FAULTS, "killed", task, process.name, process.pid)
        self._machine.crash()


def _is_far_supervisor(process: Process) -> bool:
    return process.name == "sup-supervisor" and is_far(process)


def _release_queues() -> None:
    """As the user must after a reboot. The other faults go on meanwhile, so it may take several tries."""
    while True:
        with contextlib.suppress(SupError), Client() as client:
            # An answer from the host means that the mirror has the groups which it had before the reboot.
            client.group("default", paused=False, on=HOST)
            for name in {task.group for task in client.tasks(on=HOST, status="queued")}:
                client.group(name, paused=False, on=HOST)
            return
        time.sleep(0.2)
