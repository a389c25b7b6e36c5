"""Becomes the home's supervisor: `python -m sup.supervisor.daemon HOME detached|restart|foreground DEATHS`."""

import contextlib
import gc
import os
import resource
import signal
import sys
import warnings

from sup.protocol import codec
from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.home import Home
from sup.protocol.launch import LaunchResult
from sup.supervisor.daemon.home_lock import HomeLock
from sup.supervisor.daemon.local.forkserver import ForkServer, start_fork_server
from sup.supervisor.daemon.supervisor import Supervisor
from sup.worker.system import linux

_RAISED_LIMITS = ("NOFILE", "NPROC", "CPU", "FSIZE", "AS", "DATA")
_MOST_DESCRIPTORS = 1 << 20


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
        unbounded = name == "NOFILE" and not 0 <= hard <= _MOST_DESCRIPTORS
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (_MOST_DESCRIPTORS if unbounded else hard, hard))
    # A replacement fork server is forked while ZeroMQ's threads run, and uses nothing of theirs.
    warnings.filterwarnings("ignore", r".*multi-threaded, use of fork", DeprecationWarning)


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

    def new_fork_server() -> ForkServer:
        return start_fork_server(home, descriptor_limit, deaths)

    # The modules are shared with every worker from here on, and a collection would write to them all.
    gc.freeze()
    fork_server = new_fork_server()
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
        result = LaunchResult(error=Fault(Code.UNAVAILABLE, f"cannot start the supervisor: {error}"))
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
