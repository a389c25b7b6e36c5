"""Runs in a cell: pid 1 reaps orphans, and its child starts the manager and answers `Cell.ask`."""

import importlib
import json
import os
import select
import signal
import sys
from pathlib import Path

from benchmarks.peers.driver import Unsupported, Use


def _be_init(child: int) -> None:
    """Until the child fails or the requests end, which they also do if the benchmark is killed."""
    ends = select.poll()
    ends.register(0, select.POLLHUP)
    ends.register(os.pidfd_open(child))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    ends.poll()


def _serve(manager: str, interface: str, use: str, programs: str) -> None:
    # What the manager inherits must not be the requests or the replies.
    requests, replies = open(os.dup(0)), open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.chdir(os.environ["HOME"])
    sys.setswitchinterval(1e-4)  # a thread that reads the clock must not wait for its turn
    module = importlib.import_module(f"benchmarks.peers.drivers.{manager}")
    driver = getattr(module, interface)(Use(use), Path(programs))
    driver.start()
    for request in requests:
        module_name, probe, arguments = json.loads(request)
        try:
            result = getattr(importlib.import_module(module_name), probe)(driver, *arguments)
        except Unsupported:
            result = None
        print(json.dumps(result), file=replies)


if child := os.fork():
    _be_init(child)
else:
    _serve(*sys.argv[1:])
