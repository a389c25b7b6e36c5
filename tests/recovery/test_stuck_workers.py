"""A worker that is stopped is woken, and one that is stuck is named, by whatever waits for it."""

import os
import signal

import pytest
from harness import DEADLINE, until
from patched import patch_supervisor
from probes import alive, is_stopped, start

# A worker that gets the order to pause never returns to its loop. The waits are a tenth of the real ones.
STICK_AT_PAUSE = """
import time
from sup.supervisor.daemon import awaited_workers
from sup.supervisor.daemon.runners.local import worker_link
from sup.worker.attempt import Attempt
awaited_workers._INTERVAL /= 10
worker_link._ANSWER_PATIENCE /= 10
Attempt.set_paused = lambda *_: time.sleep(120)
"""


def test_a_wait_for_a_queued_task_wakes_the_stopped_worker_ahead_of_it(sup, monkeypatch):
    patch_supervisor(sup, monkeypatch, STICK_AT_PAUSE)
    sup.client.group("one", parallel=1)
    first, _ = start(sup, "ready wait-for go", group="one")
    second = sup.client.run(["true"], group="one")
    os.kill(first.worker_pid, signal.SIGSTOP)
    until(lambda: is_stopped(first.worker_pid))
    (sup.work / "go").touch()
    assert sup.client.wait(second, DEADLINE).status == "completed"


@pytest.mark.slow
def test_a_stuck_worker_fails_an_order_is_told_of_once_in_a_wait_and_dies_with_a_kill(sup, monkeypatch):
    patch_supervisor(sup, monkeypatch, STICK_AT_PAUSE)
    task, pids = start(sup, "ready sleep")
    named = f"the worker of {task.id} (pid {task.worker_pid}) does not answer"
    complaint = sup.cli("pause", task.id, code=1).stderr
    assert named in complaint and "may still take effect" in complaint
    assert "was not carried out" in sup.cli("interrupt", task.id, code=1).stderr
    waits = [sup.spawn("wait", task.id), sup.spawn("output", "-f", task.id)]
    for wait in waits:
        assert named in wait.stderr.readline()
    assert sup.cli("kill", task.id).stdout.startswith(f"{task.id} was ended without its worker")
    assert alive([task.worker_pid, *pids]) == []
    for wait in waits:
        assert named not in wait.communicate(timeout=DEADLINE)[1]
