"""What the probes and trials need of a manager. A driver runs in a cell, whose directory is its cwd."""

import contextlib
import itertools
import os
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

# Seconds from the stop signal to SIGKILL, for every manager that has such a setting.
GRACE = 2
_numbers = itertools.count(1)


class Use(StrEnum):
    """What is being measured, for managers whose best settings depend on it."""

    SPEED = "speed"
    OUTPUT = "output"
    REST = "rest"


class Refused(Exception):
    """The manager answered with an error."""


class Unsupported(Exception):
    """This interface has no way to do it."""


class Outcome(NamedTuple):
    """How a task stands, in the manager's own words."""

    state: str
    exit_code: int | None = None

    def __str__(self) -> str:
        return self.state + ("" if self.exit_code is None else f", exit {self.exit_code}")


def happens(condition: Callable[[], object], within: float, every: float = 0.01) -> bool:
    deadline = time.monotonic() + within
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True


def until(condition: Callable[[], object], what: str, within: float = 30, every: float = 0.01) -> None:
    if not happens(condition, within, every):
        raise TimeoutError(f"waited {within} s for {what}")


def new_name() -> str:
    return f"task{next(_numbers)}"


def run(*argv: str, check: bool = True) -> str:
    # No timeout: with one, subprocess polls for the exit, which would add to every figure.
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if check and done.returncode:
        raise Refused(f"{Path(argv[0]).name} exited {done.returncode}: {done.stdout.strip()}")
    return done.stdout.strip()


def start_daemon(*argv: str, socket_path: str) -> int:
    """The pid of a daemon that stays in the foreground, once it listens."""

    def listens() -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(socket_path) == 0

    with contextlib.suppress(FileNotFoundError):
        os.remove(socket_path)
    pid = subprocess.Popen(argv, start_new_session=True).pid
    until(listens, f"{argv[0]} to listen")
    return pid


class Driver(ABC):
    pid: int  # of the process that the crash trials kill
    client_pid: int | None = None  # of a process that the driver needs to reach the API
    has_wait = True
    runs_once = True  # a task that exits is not started again

    def __init__(self, use: Use, programs: Path) -> None:
        self.use = use
        self.programs = programs
        self.root = Path.cwd()

    def program(self, name: str) -> str:
        return str(self.programs / name)

    @abstractmethod
    def start(self) -> None:
        """Starts the manager, also after a crash, and returns once it takes requests."""

    @abstractmethod
    def submit(self, argv: Sequence[str]) -> str: ...

    @abstractmethod
    def wait(self, task: str) -> None: ...

    def wait_all(self, tasks: Sequence[str]) -> None:
        for task in tasks:
            self.wait(task)

    @abstractmethod
    def kill(self, task: str) -> None: ...

    def list_tasks(self) -> None:
        """Prints the table of tasks, as a user would."""
        raise Unsupported

    def outcome(self, task: str) -> Outcome | None:
        """None if the manager does not know the task."""
        raise Unsupported

    def log(self, task: str) -> Path:
        return self.root / f"{task}.log"

    def output(self, task: str) -> str:
        return self.log(task).read_text()

    def capture(self, line: str, size: int) -> None:
        """Runs a shell line, and returns when its log has `size` bytes."""
        # The task lives on, because pm2 drops what it has not read when a task exits.
        log = self.log(self.submit(["/bin/sh", "-c", f"{line}; exec sleep 3600"]))
        until(lambda: log.exists() and log.stat().st_size >= size, "the output", within=150, every=0.005)
