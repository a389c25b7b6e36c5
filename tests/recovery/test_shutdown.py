"""A shutdown sends SIGTERM to every process, in any order."""

import itertools
import os
import signal

import pytest
from harness import DEADLINE, is_alive, until
from probes import is_stopped, outcome

LOST = ("failed", "lost", None, None)
TIDY = "trap 'exit 0' TERM; echo up; sleep 900 & wait"


def started(sup, line=TIDY, **options):
    task = sup.client.run(line, **options)
    sup.printed(task, "up")
    return sup.client.get(task)


@pytest.mark.parametrize("order", [*itertools.permutations(["task", "worker", "supervisor"])], ids="-".join)
def test_a_task_that_exits_0_is_lost_and_not_restarted(sup, order):
    task = started(sup, restart="always")
    pids = {"task": task.pid, "worker": task.worker_pid, "supervisor": sup.supervisor_pid()}
    # As systemd does, this holds the worker until all have the signal. It then hears of the exit as well.
    os.kill(task.worker_pid, signal.SIGSTOP)
    until(lambda: is_stopped(task.worker_pid))
    for name in order:
        os.kill(pids[name], signal.SIGTERM)
        if name != "worker":
            until(lambda name=name: not is_alive(pids[name]))
    os.kill(task.worker_pid, signal.SIGCONT)
    sup.supervisor_pid()  # A wait that meets the old one's socket would sit the stop out.
    ended = sup.client.wait(task, DEADLINE)
    assert (outcome(ended), ended.attempt) == (LOST, 1) and "SIGTERM" in ended.detail


def test_the_signal_may_reach_the_worker_just_after_it_has_reaped_the_task(sup):
    task = sup.client.run("(kill $$; while kill -0 $$; do :; done; kill $PPID) & wait")
    assert outcome(sup.client.wait(task, DEADLINE)) == LOST


def test_a_task_that_alone_gets_the_signal_keeps_its_own_outcome(sup):
    task = started(sup, "echo up; exec sleep 900")
    os.kill(task.pid, signal.SIGTERM)
    assert outcome(sup.client.wait(task, DEADLINE)) == ("failed", "signal", None, "SIGTERM")


def test_a_kill_that_reaches_the_worker_as_a_sigterm_is_a_kill(sup):
    task = started(sup, "trap '' TERM; echo up; sleep 900", grace=60)
    os.kill(task.worker_pid, signal.SIGTERM)
    ended = sup.client.kill(task, grace=0)
    assert outcome(ended) == ("killed", "requested", None, "SIGKILL") and ended.detail.startswith("killed by")
