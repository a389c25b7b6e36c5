"""Reads the system's processes: from /proc, which is several times faster, or else through psutil."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol import USES_LINUX

# Only a kernel that was built with CONFIG_PROC_CHILDREN lists the children of each thread.
LISTS_CHILDREN = USES_LINUX and os.path.exists("/proc/thread-self/children")


class Process(NamedTuple):
    """Describes one process at one moment."""

    pid: int
    start: float  # This is on the scale of `system.clock()`.
    parent: int
    process_group: int
    session: int
    dead: bool
    stopped: bool
    cpu_seconds: float
    memory: int
    name: str


class ProcFiles:
    """Reads processes from Linux's /proc. One that is gone or hidden gives None or an empty answer."""

    # A process never has an earlier start time than its parent.
    is_clock_monotonic = True
    _ticks = os.sysconf("SC_CLK_TCK")
    _page = os.sysconf("SC_PAGE_SIZE")

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def pids_from(self, root: int) -> Iterator[int]:
        """Gives the process and its descendants, parents first, at a cost that no other process adds to."""
        stack, seen = [root], set()
        while stack:
            if (pid := stack.pop()) not in seen:
                seen.add(pid)
                yield pid
                with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                    for thread in os.listdir(f"/proc/{pid}/task"):
                        stack += map(int, self._read(f"{pid}/task/{thread}/children").split())

    def process(self, pid: int) -> Process | None:
        head, _, tail = self._read(f"{pid}/stat").rpartition(b") ")
        if not (fields := tail.split()):
            return None
        return Process(
            pid=pid,
            start=int(fields[19]) / self._ticks,
            parent=int(fields[1]),
            process_group=int(fields[2]),
            session=int(fields[3]),
            # A process whose first thread has exited shows as a zombie while the others run.
            dead=fields[0] in b"ZX" and int(fields[17]) <= 1,
            stopped=fields[0] in b"Tt",
            cpu_seconds=sum(map(int, fields[11:15])) / self._ticks,
            memory=int(fields[21]) * self._page,
            name=os.fsdecode(head.partition(b"(")[2]),
        )

    def start_of(self, pid: int) -> float | None:
        fields = self._read(f"{pid}/stat").rpartition(b") ")[2].split()
        return int(fields[19]) / self._ticks if fields else None

    def variable(self, pid: int, *names: str) -> list[str | None]:
        environment = b"\0" + self._read(f"{pid}/environ")
        found = (environment.partition(b"\0%s=" % name.encode())[2].partition(b"\0")[0] for name in names)
        return [os.fsdecode(value) or None for value in found]

    def command(self, pid: int) -> list[str]:
        return [os.fsdecode(word) for word in self._read(f"{pid}/cmdline").rstrip(b"\0").split(b"\0") if word]

    def session_serial(self, pid: int) -> str | None:
        """Gives the kernel's name for the process's Unix session, which unlike its id is never reused."""
        return self._read(f"{pid}/autogroup").partition(b" ")[0].decode() or None

    def clock(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def boot_id(self) -> str:
        return self._read("sys/kernel/random/boot_id").decode().strip()

    @staticmethod
    def _read(path: str) -> bytes:
        try:
            descriptor = os.open(f"/proc/{path}", os.O_RDONLY)
            try:
                return b"".join(iter(lambda: os.read(descriptor, 65536), b""))
            finally:
                os.close(descriptor)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""


class Psutil:
    """Gives the same answers as `ProcFiles` on a system without /proc.

    When the system's clock is set, psutil moves the start times of all processes by the same amount. They
    serve as identities here, so the move is measured on process 1 and taken out again.
    """

    # macOS notes a start by the time of day, which may be set back.
    is_clock_monotonic = False

    def __init__(self) -> None:
        import psutil

        self._psutil = psutil
        # Linux counts from the boot, so that both readers give a process the same identity.
        self._shift = psutil.boot_time() if sys.platform == "linux" else 0.0
        self._start_of_first = psutil.Process(1).create_time() - self._shift

    def pids(self) -> list[int]:
        return self._psutil.pids()

    def process(self, pid: int) -> Process | None:
        try:
            facts = self._psutil.Process(pid).as_dict(["ppid", "status", "cpu_times", "memory_info", "name"])
            return Process(
                pid=pid,
                start=self._start(pid),
                parent=facts["ppid"],
                process_group=os.getpgid(pid),
                session=os.getsid(pid),
                dead=facts["status"] == self._psutil.STATUS_ZOMBIE,
                stopped=facts["status"] == self._psutil.STATUS_STOPPED,
                cpu_seconds=sum(facts["cpu_times"][:4]) if facts["cpu_times"] else 0.0,
                memory=facts["memory_info"].rss if facts["memory_info"] else 0,
                name=facts["name"] or "",
            )
        except (self._psutil.Error, OSError):
            return None

    def start_of(self, pid: int) -> float | None:
        try:
            return self._start(pid)
        except (self._psutil.Error, OSError):
            return None

    def _start(self, pid: int) -> float:
        while True:
            before, created = self._shift, self._psutil.Process(pid).create_time()
            self._shift = self._psutil.Process(1).create_time() - self._start_of_first
            if self._shift == before:
                return round(created - before, 6)

    def variable(self, pid: int, *names: str) -> list[str | None]:
        try:
            environment = self._psutil.Process(pid).environ()
        except (self._psutil.Error, OSError):
            environment = {}
        return [environment.get(name) for name in names]

    def command(self, pid: int) -> list[str]:
        try:
            return self._psutil.Process(pid).cmdline()
        except (self._psutil.Error, OSError):
            return []

    def session_serial(self, pid: int) -> str | None:
        return None

    def clock(self) -> float:
        return ProcFiles().clock() if sys.platform == "linux" else time.time()

    def boot_id(self) -> str:
        if sys.platform == "linux":
            return ProcFiles().boot_id()  # This is the file that Linux's sysctl would read.
        import subprocess

        answer = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], capture_output=True)
        return answer.stdout.decode().strip()


system = ProcFiles() if USES_LINUX else Psutil()
