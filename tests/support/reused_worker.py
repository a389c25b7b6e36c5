"""Runs a worker that asks for another task after each one. Before it asks, it prints what its process holds."""

import gc
import json
import os
import pkgutil
import signal
import sys

import psutil

from sup.protocol.home import Home
from sup.worker.attempt import Attempt
from sup.worker.main import Worker
from sup.worker.system.loop import Loop


def process_state():
    gc.collect()
    umask = os.umask(0)
    os.umask(umask)
    return {
        "cwd": os.getcwd(),
        "umask": umask,
        "handlers": {number: repr(signal.getsignal(number)) for number in signal.valid_signals()},
        "descriptors": psutil.Process().num_fds(),
        # A timer or a descriptor that was still in the loop would keep its attempt alive.
        "attempts": sum(isinstance(found, Attempt) for found in gc.get_objects()),
    }


def ask_again():
    print(json.dumps(process_state()), flush=True)
    worker.ask_for_task()


def plant_fault(name):
    """Makes the method with this dotted name raise from now on."""

    def broken(*_):
        raise RuntimeError("planted")

    owner, _, method = name.rpartition(".")
    setattr(pkgutil.resolve_name(owner), method, broken)
    print("planted", flush=True)


def read_line():
    if not (line := os.read(0, 4096)):
        os._exit(0)
    plant_fault(line.decode().strip()) if line.strip() else ask_again()


loop = Loop()
worker = Worker(loop, Home(sys.argv[1]), on_busy=lambda: None, on_done=lambda: loop.later(0, ask_again))
# The test writes an empty line once the worker has connected, so that its socket counts as a descriptor.
loop.on_readable(0, read_line)
worker.ask_for_task()
loop.run()
