"""An exception that the supervisor did not foresee never leaves it wedged in silence."""

import os

import pytest
from harness import DEADLINE, finished, until
from patched import patch_supervisor
from probes import running_supervisor

from sup.supervisor.client.daemon import daemon_status

FAIL = """
from {module} import {kind}
def fail(*arguments, original={kind}.{method}):
    if os.path.exists({trap!r}) and {condition}:
        {disarm}
        raise KeyError("planted")
    return original(*arguments)
{kind}.{method} = fail
"""
HOST = "sup.supervisor.daemon.runners.local.runner", "LocalRunner"


@pytest.fixture
def plant(sup, monkeypatch):
    """Makes a method of the supervisor raise while the file `trap` is there."""
    trap = sup.work / "trap"

    def plant(module, kind, method, condition="True", once=False):
        disarm = f"os.unlink({str(trap)!r})" if once else "pass"
        patch_supervisor(sup, monkeypatch, FAIL.format(**locals() | {"trap": str(trap)}))
        first = sup.supervisor_pid()
        trap.touch()
        return first

    yield plant
    trap.unlink(missing_ok=True)
    log = sup.home / "supervisor.log"
    assert "KeyError: 'planted'" in log.read_text()
    os.truncate(log, 0)


def test_the_work_that_a_fault_cut_short_is_taken_up_by_a_new_supervisor(sup, plant):
    first = plant(*HOST, "launch", once=True)
    assert sup.client.get(finished(sup, "echo ran >> ran")).status == "completed"
    assert (sup.work / "ran").read_text() == "ran\n"
    assert sup.supervisor_pid() != first


@pytest.mark.slow
def test_a_fault_that_comes_back_is_told_of_and_costs_no_other_task(sup, plant):
    plant(*HOST, "launch", "arguments[1].spec.name == 'cursed'")
    sup.spawn("run", "--name", "cursed", "true")
    (warning,) = until(lambda: daemon_status(sup.connection, start=True)["warnings"])
    assert "KeyError('planted')" in warning and warning in sup.cli("tasks").stderr
    assert sup.client.wait(sup.client.run("true"), DEADLINE).status == "completed"
    (sup.work / "trap").unlink()
    sup.connection.stop_supervisor()
    assert sup.client.wait("task_1", DEADLINE).status == "completed"


@pytest.mark.slow
def test_a_supervisor_whose_every_turn_fails_does_not_stay(sup, plant):
    plant("sup.supervisor.daemon.server", "Server", "send_posted")
    listing = sup.spawn("tasks")
    until(lambda: (sup.home / "supervisor.log").read_text().count("exiting after that fault") >= 2)
    (sup.work / "trap").unlink()
    assert listing.wait(DEADLINE) == 0 and running_supervisor(sup)
