"""Becomes a command server. Its arguments are the home, its name, a pidfd of the supervisor, and the time."""

import contextlib
import gc
import os
import signal
import socket
import sys
import time

from sup.supervisor.cli.server.circumstances import FOLDER, address_of, name_for, own_circumstances

# The kernel stamps files by a clock that lags by up to so much.
_TICK_NS = 20_000_000
_BACKLOG = 128


def _shed_inheritance() -> None:
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("sup-commands")


def main() -> None:
    home, name, supervisor, began = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    _shed_inheritance()
    if name_for(own_circumstances() or b"") != name:
        sys.exit("the server has not inherited its starter's circumstances")
    folder = os.open(os.path.join(home, FOLDER), os.O_PATH)

    from sup.supervisor.cli.server.fork import rehearse
    from sup.supervisor.cli.server.loop import Server
    from sup.supervisor.cli.server.preload import Build, preload

    preload()
    build = Build()
    list(rehearse(home, build.is_current))
    gc.freeze()  # A collection would write to the pages that the forks share.
    # A file that has changed since the start may have been loaded as it was before.
    if build.has_changed_between(began - _TICK_NS, time.time_ns()):
        os.ftruncate(2, 0)
        return
    address = address_of(folder, name)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(_BACKLOG)
        os.ftruncate(2, 0)
        Server(listener, supervisor, home, build.is_current).run()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address)


main()
os._exit(0)
