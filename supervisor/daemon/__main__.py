"""Becomes the home's supervisor: `python -m sup.supervisor.daemon HOME detached|restart|foreground DEATHS`."""

import contextlib
import gc
import os
import resource
import signal
import sys
from collections.abc import Callable
from functools import partial

from sup.protocol import USES_LINUX, VERSION, codec
from sup.protocol.errors import Fault, SupError
from sup.protocol.home import Home
from sup.protocol.launch import LaunchResult, start_error
from sup.supervisor.daemon.home_lock import HomeLock
from sup.worker.forkserver import start_fork_server
from sup.worker.system import linux

_RAISED_LIMITS = ("NPROC", "CPU", "FSIZE", "AS", "DATA")
# Elsewhere a new fork server closes every possible descriptor with a call of its own.
_MOST_DESCRIPTORS = 1 << 20 if USES_LINUX else 1 << 16


def _shed_inheritance() -> None:
    """Undoes what the starter passed on, so that it leaves no mark on the supervisor or on later tasks."""
    os.chdir("/")
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    for name in _RAISED_LIMITS:
        kind = getattr(resource, "RLIMIT_" + name)
        hard = resource.getrlimit(kind)[1]
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (hard, hard))
    _raise_descriptor_limit()


def _raise_descriptor_limit() -> None:
    """Takes the highest limit that is granted, which on macOS may lie far below the hard one."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = hard if 0 <= hard <= _MOST_DESCRIPTORS else _MOST_DESCRIPTORS
    while wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        except (ValueError, OSError):
            wanted //= 2


def _start(home: Home, deaths: int, after_crash: bool) -> tuple[Callable[[], None], list[str]] | None:
    """Gives the supervisor's loop and its notices, unless there is one already or the last was stopped on purpose."""
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    _shed_inheritance()
    lock = HomeLock(home)
    if not lock.acquire():
        return None
    previous = lock.read_owner()
    if after_crash and previous.stopped:
        return None
    lock.check_handed_over(previous)

    gc.freeze()  # A collection would write to the pages that the two processes share.
    fork_server = start_fork_server(home, descriptor_limit, deaths)
    linux.name_process("sup-supervisor")
    try:
        # This comes after the fork, so that no worker carries the supervisor's code.
        from sup.supervisor.daemon.supervisor import Supervisor

        # A later fork server gets a new interpreter, since ZeroMQ's threads make a fork unsafe by then.
        new_fork_server = partial(start_fork_server, home, descriptor_limit, deaths, afresh=True)
        supervisor = Supervisor(home, lock, previous, fork_server, new_fork_server)
        return supervisor.run, supervisor.upgrade_notices() if previous.version != VERSION else []
    except BaseException:
        os.kill(fork_server.pid, signal.SIGKILL)
        raise


def main() -> None:
    home, mode, deaths = Home(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    is_detached = mode != "foreground"
    # The starter's pipe moves off stdout, so that the fork server does not hold it open.
    starter = os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    serve = None
    try:
        if is_detached and os.fork():
            os._exit(0)
        serve, notices = _start(home, deaths, after_crash=mode == "restart") or (None, [])
        result = LaunchResult(started=serve is not None, notices=notices)
    except SupError as error:
        result = LaunchResult(error=Fault.of(error))
    except OSError as error:
        result = LaunchResult(error=Fault.of(start_error(error)))
    if is_detached:
        with contextlib.suppress(BrokenPipeError):
            os.write(starter, b"\n" + codec.encode(result).encode())
    elif not serve:
        reason = (
            result.error.message if result.error else "a supervisor is running; `sup daemon stop` it first"
        )
        print(f"sup: {reason}", file=sys.stderr, flush=True)
    os.close(starter)
    if serve:
        serve()
    os._exit(1)


main()
