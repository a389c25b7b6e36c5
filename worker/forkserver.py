"""Runs the fork server, which forks a worker for each byte it is sent, and starts a supervisor if its own dies.

It has one thread, and only the worker's code. The first is forked as the supervisor starts, before that loads its
own code, so the two share the pages of what both need.
"""

import contextlib
import gc
import os
import resource
import signal
import struct
import sys
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.files import hold_build
from sup.protocol.home import Home
from sup.protocol.launch import launch_supervisor
from sup.worker.main import serve
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import warn
from sup.worker.system.pipes import open_pipe

FORK = b"f"
# An answer is the new worker's pid and start time, or else begins with minus the errno of the failed fork.
ANSWER = struct.Struct("qd")
_QUICK_DEATH = 2.0
_LAUNCH_TRIES = 10
_FEWEST_DESCRIPTORS = 256


class ForkServer(NamedTuple):
    """Holds the supervisor's ends of three pipes. Spare workers exit when the lifeline closes."""

    pid: int
    commands: int
    answers: int
    lifeline: int


def back_off(deaths: int) -> float:
    """Gives the wait before a restart, after so many quick deaths in a row."""
    return min(0.05 * 2.0 ** min(deaths, 10), 5.0) if deaths else 0.0


def deaths_after(deaths: int, started: float) -> int:
    return deaths + 1 if time.monotonic() - started < _QUICK_DEATH else 0


def start_fork_server(
    home: Home, descriptor_limit: int, supervisor_deaths: int, afresh: bool = False
) -> ForkServer:
    """Forks the fork server from this process, or with `afresh` gives it an interpreter of its own."""
    with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
        commands, answers, lifeline = (
            open_pipe(theirs, ours),
            open_pipe(ours, theirs),
            open_pipe(theirs, ours),
        )
        ends = (commands[0], answers[1], lifeline[0])
        numbers = (*ends, descriptor_limit, supervisor_deaths)
        if afresh:
            for descriptor in ends:
                os.set_inheritable(descriptor, True)
            command = [
                sys.executable,
                "-P",
                "-X",
                "utf8",
                "-m",
                "sup.worker.forkserver",
                home.path,
                *map(str, numbers),
            ]
            pid = os.posix_spawn(command[0], command, os.environ)
        else:
            pid = _fork(lambda: _serve(home, *numbers))
        ours.pop_all()
    return ForkServer(pid, commands[1], answers[0], lifeline[1])


def _fork(run: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        run()
    except BaseException:
        warn(traceback.format_exc())
    finally:
        # The child must never unwind into the parent's code, or finalise its objects.
        os._exit(0)


def _keep_only(*descriptors: int) -> None:
    start = 3
    for kept in sorted(descriptors):
        os.set_inheritable(kept, False)
        os.closerange(start, kept)
        start = kept + 1
    os.closerange(start, os.sysconf("SC_OPEN_MAX"))


def _serve(
    home: Home, commands: int, answers: int, lifeline: int, descriptor_limit: int, supervisor_deaths: int
) -> None:
    _keep_only(commands, answers, lifeline)
    hold_build()  # That has closed the lock which Python took at its start. The workers inherit this one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The modules are shared with every worker from here on, and a collection would write to them all.
    gc.freeze()
    # Most callers have the first one's limit, and a task that needs no change starts faster.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(descriptor_limit, _FEWEST_DESCRIPTORS), hard), hard))
    os.setsid()
    linux.name_process("sup-forks")
    # With this, the kernel reaps the workers.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    started, supervisor_pid = time.monotonic(), os.getppid()

    def become_worker() -> None:
        os.close(commands)
        os.close(answers)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        serve(home, lifeline)

    while os.read(commands, 1):
        try:
            # The supervisor may read this much later, when the pid alone could be a stranger's.
            answer = ANSWER.pack(*Identity.of(_fork(become_worker)))
        except OSError as error:
            answer = ANSWER.pack(-(error.errno or 1), 0)
        try:
            os.write(answers, answer)
        except BrokenPipeError:
            break
    # A supervisor that leaves on purpose kills this process first.
    _restart_supervisor(home, supervisor_pid, deaths_after(supervisor_deaths, started))


def _restart_supervisor(home: Home, dead_pid: int, deaths: int) -> None:
    # It takes more than one try if the package is in the middle of a reinstall.
    for tries in range(_LAUNCH_TRIES):
        time.sleep(back_off(deaths + tries))
        owner = home.owner()
        if owner is None or owner.stopped or (owner.pid != dead_pid and home.is_locked()):
            return
        try:
            if launch_supervisor(home, deaths, after_crash=True):
                return
        except SupError as error:
            warn(f"cannot start the supervisor again: {error}")


if __name__ == "__main__":
    _serve(Home(sys.argv[1]), *map(int, sys.argv[2:]))
