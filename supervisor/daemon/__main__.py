"""`python -m sup.supervisor.daemon HOME detached|restart|foreground DEATHS`: becomes the home's supervisor."""

import contextlib
import gc
import json
import os
import resource
import signal
import sys
import warnings

from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home, Owner
from sup.protocol.jsonvalues import Json
from sup.supervisor.daemon.handlers import HANDLERS
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.home_lock import HomeLock
from sup.supervisor.daemon.local.forkserver import QUIT, ForkServer, start_fork_server
from sup.supervisor.daemon.supervisor import Supervisor
from sup.worker.system import linux

_RAISED_LIMITS = ("NOFILE", "NPROC", "CPU", "FSIZE", "AS", "DATA")
_MOST_DESCRIPTORS = 1 << 20


def _shed_inheritance() -> None:
    """Whoever started the supervisor must leave no mark on it or on later tasks."""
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
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    _shed_inheritance()
    previous = home.owner() or Owner()
    lock = HomeLock(home)
    if not lock.acquire() or after_crash and lock.says_stopped():
        return None

    def fork_server() -> ForkServer:
        return start_fork_server(home, descriptor_limit, deaths)

    gc.freeze()
    server = fork_server()
    linux.name_process("sup-supervisor")
    try:
        supervisor = Supervisor(home, lock, previous, server, fork_server)
    except BaseException:
        os.write(server.orders, QUIT)
        raise
    supervisor.switchboard.serve(HANDLERS, lambda envelope: Call(supervisor, envelope))
    return supervisor


def main() -> None:
    home, detached, deaths = Home(sys.argv[1]), sys.argv[2] != "foreground", int(sys.argv[3])
    # The starter's pipe moves off stdout, so that the fork server does not hold it open.
    starter = os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    supervisor = None
    verdict: Json
    try:
        if detached and os.fork():
            os._exit(0)
        supervisor = _start(home, deaths, sys.argv[2] == "restart")
        verdict = {"started": supervisor is not None}
    except SupError as error:
        verdict = {"error": error.to_dict()}
    except OSError as error:
        verdict = {"error": SupError(Code.UNAVAILABLE, f"cannot start the supervisor: {error}").to_dict()}
    if detached:
        with contextlib.suppress(BrokenPipeError):
            os.write(starter, b"\n" + json.dumps(verdict).encode())
    elif not supervisor:
        reason = verdict.get("error", {}).get(
            "message", "a supervisor is running; `sup daemon stop` it first"
        )
        print(f"sup: {reason}", file=sys.stderr, flush=True)
    os.close(starter)
    if supervisor:
        supervisor.run()
    os._exit(1)


main()
