"""Becomes the home's supervisor: `python -m sup.supervisor.daemon HOME detached|restart|foreground DEATHS`."""

import contextlib
import gc
import os
import resource
import signal
import sys

from sup.protocol import codec
from sup.protocol.errors import Fault, SupError
from sup.protocol.home import Home
from sup.protocol.launch import LaunchResult, start_error
from sup.protocol.portability import USES_LINUX
from sup.supervisor.daemon.home_lock import HomeLock
from sup.supervisor.daemon.local.forkserver import ForkServer, start_fork_server
from sup.supervisor.daemon.supervisor import Supervisor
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


def _start(home: Home, deaths: int, after_crash: bool) -> Supervisor | None:
    """Builds the supervisor, unless there is one already or the last was stopped on purpose."""
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    _shed_inheritance()
    lock = HomeLock(home)
    if not lock.acquire():
        return None
    previous = lock.read_owner()
    if after_crash and previous.stopped:
        return None
    lock.check_handed_over(previous)

    def new_fork_server() -> ForkServer:
        # ZeroMQ's threads run by now. A fork that is not followed by an exec is then unsafe on macOS.
        return start_fork_server(home, descriptor_limit, deaths, afresh=not USES_LINUX)

    # The modules are shared with every worker from here on, and a collection would write to them all.
    gc.freeze()
    fork_server = start_fork_server(home, descriptor_limit, deaths)
    linux.name_process("sup-supervisor")
    try:
        return Supervisor(home, lock, previous, fork_server, new_fork_server)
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
    supervisor = None
    try:
        if is_detached and os.fork():
            os._exit(0)
        supervisor = _start(home, deaths, after_crash=mode == "restart")
        result = LaunchResult(started=supervisor is not None)
    except SupError as error:
        result = LaunchResult(error=Fault.of(error))
    except OSError as error:
        result = LaunchResult(error=Fault.of(start_error(error)))
    if is_detached:
        with contextlib.suppress(BrokenPipeError):
            os.write(starter, b"\n" + codec.encode(result).encode())
    elif not supervisor:
        reason = (
            result.error.message if result.error else "a supervisor is running; `sup daemon stop` it first"
        )
        print(f"sup: {reason}", file=sys.stderr, flush=True)
    os.close(starter)
    if supervisor:
        supervisor.run()
    os._exit(1)


main()
