"""The processes of the campaign's pid namespace, read from /proc without sup's help."""

import contextlib
import os
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from campaign.ledger import birth_of, stat_of

_STOP_PATIENCE = 1.0


class Process(NamedTuple):
    pid: int
    birth: str
    name: str = ""
    parent: int = 0
    threads: int = 1

    @property
    def is_alive(self) -> bool:
        return birth_of(self.pid) == self.birth

    @property
    def is_asleep(self) -> bool:
        try:
            return all(stat_of(int(thread))[1:2] == ["S"] for thread in os.listdir(f"/proc/{self.pid}/task"))
        except OSError:
            return False

    def send(self, number: int) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)
        deadline = time.monotonic() + _STOP_PATIENCE
        while stat_of(self.pid)[1:2] not in ([], ["T"]) and time.monotonic() < deadline:
            time.sleep(0.0005)

    def read(self, name: str) -> str:
        try:
            return Path(f"/proc/{self.pid}/{name}").read_text().replace("\0", " ")
        except OSError:
            return ""

    def status(self, field: str) -> str:
        return self.read("status").partition(f"\n{field}:")[2].partition("\n")[0].strip()

    def descriptors(self) -> list[str]:
        targets = []
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{self.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    targets.append(os.readlink(link))
        return targets

    def task(self) -> str | None:
        """Of a worker: the task whose lock it has open."""
        locks = [Path(target) for target in self.descriptors() if target.endswith("/lock")]
        return f"task_{locks[0].parent.name}" if locks and self.name == "sup-worker" else None


def find(pid: int) -> Process | None:
    stat = stat_of(pid)
    return Process(pid, stat[20], stat[0], int(stat[2]), int(stat[18])) if stat else None


def everyone() -> list[Process]:
    return [process for name in os.listdir("/proc") if name.isdigit() and (process := find(int(name)))]


def named(name: str) -> list[Process]:
    return [process for process in everyone() if process.name == name]


def fork(work: Callable[[], object]) -> int:
    """Does the work in a child with a process group of its own, which exits 1 if that raises."""
    if pid := os.fork():
        os.setpgid(pid, pid)
        return pid
    try:
        os.setpgid(0, 0)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
