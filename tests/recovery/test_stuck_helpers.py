"""A fork server or a spare worker that is stopped or stuck holds nothing up."""

import os
import signal

import psutil
import pytest
from harness import DEADLINE, finished, is_alive, until
from patched import patch_supervisor
from probes import alive, is_stopped

from sup.supervisor.client.daemon import daemon_status

# The first process to find the file takes it, and then never returns.
HANG_ONCE = """
import importlib, time
from sup.supervisor.daemon.runners.local import spares
spares._FIRST_PATIENCE = 0.5
owner = getattr(importlib.import_module({module!r}), {kind!r}, None) or importlib.import_module({module!r})
def hang_once(*arguments, original=getattr(owner, {function!r})):
    if {condition}:
        try:
            os.rename({trap!r}, {trap!r} + f".{{os.getpid()}}")
            time.sleep(120)
        except FileNotFoundError:
            pass
    return original(*arguments)
setattr(owner, {function!r}, hang_once)
"""


def stop_helpers(sup):
    """Stops the fork server and its spare, and returns their pids."""
    server = psutil.Process(daemon_status(sup.connection, start=True)["fork_server_pid"])
    pids = [server.pid, *(spare.pid for spare in until(server.children))]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    until(lambda: all(map(is_stopped, pids)))
    return pids


def run_a_queue(sup):
    """Each of several queued tasks runs once, although no client waits for them."""
    sup.client.group("queue", parallel=1, paused=True)
    for number in range(4):
        sup.client.run(f"echo {number} >> ran", group="queue")
    sup.client.group("queue", paused=False)
    ran = sup.work / "ran"
    until(lambda: ran.exists() and "3" in ran.read_text())
    assert sup.client.wait("task_4", DEADLINE).status == "completed"
    assert ran.read_text() == "0\n1\n2\n3\n"


def check_replaced(sup, monkeypatch, module, kind, function, condition="True"):
    trap = sup.work / "trap"
    trap.touch()
    source = HANG_ONCE.format(
        module=module, kind=kind, function=function, condition=condition, trap=str(trap)
    )
    patch_supervisor(sup, monkeypatch, source)
    run_a_queue(sup)
    (taken,) = sup.work.glob("trap.*")
    until(lambda: not is_alive(int(taken.suffix[1:])))


def test_the_queue_goes_on_when_they_are_stopped(sup):
    stop_helpers(sup)
    run_a_queue(sup)


def test_daemon_stop_ends_them_when_they_are_stopped(sup):
    pids = stop_helpers(sup)
    sup.connection.stop_supervisor()
    until(lambda: not alive(pids))


@pytest.mark.slow
def test_a_stuck_fork_server_is_replaced(sup, monkeypatch):
    is_worker = "arguments[0].__name__ == 'become_worker'"
    check_replaced(sup, monkeypatch, "sup.worker.forkserver", "", "_fork", is_worker)


def test_a_spare_that_never_connects_is_replaced(sup, monkeypatch):
    check_replaced(sup, monkeypatch, "sup.worker.main", "Worker", "ask_for_task")


def test_a_fork_server_that_died_is_reaped(either_sup):
    first = daemon_status(either_sup.connection, start=True)["fork_server_pid"]
    os.kill(first, signal.SIGKILL)
    until(lambda: not psutil.pid_exists(first))
    assert either_sup.client.get(finished(either_sup, "true")).status == "completed"
