"""`warm_interpreter.py LISTENER supervisor|sup SUPERVISORS` runs its program in a fork for each call.

SUPERVISORS is the address of the interpreter that runs the supervisors which the program starts. See warm.py.
"""

import contextlib
import ctypes
import gc
import marshal
import os
import runpy
import select
import socket
import sys

from sup.protocol import launch


def load_supervisor():
    import sup.supervisor.daemon.supervisor  # noqa: F401

    def run(command):
        module, *arguments = command[command.index("-m") + 1 :]
        sys.argv[1:] = arguments
        runpy.run_module(module, run_name="__main__")

    return run


def load_sup():
    import rich.table  # noqa: F401

    from sup.supervisor.cli.program import run_command
    from sup.supervisor.cli.server.preload import preload

    preload()

    def run(command):
        sys.argv[:] = command
        os._exit(run_command())

    return run


def start_supervisors_through(address):
    cold_command = launch.supervisor_command
    call = [sys.executable, "-IS", os.path.join(os.path.dirname(__file__), "warm_call.py"), address]

    def supervisor_command(*arguments):
        command, environment = cold_command(*arguments)
        return [*call, *command], environment

    launch.supervisor_command = supervisor_command


def take_environment(environment):
    """Also rewrites what /proc shows, by which sup and the tests tell whose process this is."""
    os.environb.clear()
    os.environb.update(environment)
    with open("/proc/self/stat") as file:
        start, end = map(int, file.read().rpartition(")")[2].split()[47:49])
    block = b"".join(b"%s=%s\0" % entry for entry in environment.items())
    assert len(block) < end - start, "the environment is too large for a warm start"
    ctypes.memmove(start, block.ljust(end - start, b"\0"), end - start)


def become(request, descriptors):
    command, environment, leads_session = marshal.loads(request)
    *streams, directory = descriptors
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    os.fchdir(directory)
    os.closerange(3, max(descriptors) + 256)
    if leads_session:
        os.setsid()
    take_environment(environment)
    return command


def serve(listener):
    """Returns the command in each fork, and exits in the interpreter itself once its stdin closes."""
    callers = {}
    while True:
        ready = select.select([0, listener, *callers], [], [])[0][0]
        if ready == 0:
            os._exit(0)
        if ready is listener:
            caller = listener.accept()[0]
            request, descriptors, _, _ = socket.recv_fds(caller, 1 << 20, 4)
            if not request:
                caller.close()
                continue
            if not (pid := os.fork()):
                for each in (listener, caller, *(other for _, other in callers.values())):
                    each.close()
                return become(request, descriptors)
            callers[os.pidfd_open(pid)] = pid, caller
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            pid, caller = callers.pop(ready)
            os.close(ready)
            with caller, contextlib.suppress(BrokenPipeError):
                caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


run = {"supervisor": load_supervisor, "sup": load_sup}[sys.argv[2]]()
start_supervisors_through(sys.argv[3])
gc.freeze()
run(serve(socket.socket(fileno=int(sys.argv[1]))))
