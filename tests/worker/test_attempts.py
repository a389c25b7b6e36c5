"""An attempt runs once, ends with its cause, and leaves nothing in its worker's process."""

import resource
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import SUPPORT, until
from worker_driver import stdout_of

from sup.protocol import wire
from sup.protocol.jobspec import UNLIMITED, AgentSpec, TerminalSize, ToolServer
from sup.protocol.messages import orders
from sup.protocol.messages.reports import OrderAnswered
from sup.protocol.task import Reason
from sup.protocol.taskfiles import TaskFiles
from sup.protocol.why import detail_of

BURN_CPU = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"]


@pytest.mark.slow
def test_a_second_attempt_in_one_process_gets_nothing_from_the_first(driver):
    assert (driver.first_state["cwd"], driver.first_state["attempts"]) == ("/", 0)
    first = driver.run(driver.order(BURN_CPU, umask=0o027, time_limit=600, memory=2**32, stdin=True))
    order = driver.order(["pwd"], pty=TerminalSize(80, 24))
    second = driver.run(order)
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert stdout_of(order) == f"{driver.work}\r\n"
    assert second.cpu_seconds < 0.25 and first.cpu_seconds >= 0.5


def test_an_attempt_whose_mark_was_pruned_does_not_run_again(driver):
    order = driver.order(["echo", "ran"])
    for attempt in range(1, 6):
        driver.run(replace(order, attempt=attempt))
    assert not Path(order.directory, "started.1").exists()
    driver.send(order)
    assert driver.state_when_spare() == driver.first_state
    assert stdout_of(order) == "ran\n" * 5


def test_the_peak_memory_of_one_attempt_is_not_that_of_the_next(driver):
    # This worker is no fork, and so begins with the peak of the process that started it.
    own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    size = own_peak + 100 * 2**20
    assert driver.run(driver.order([sys.executable, "-c", f"b'x' * {size}"])).peak_memory >= size
    assert (driver.run(driver.order(["true"])).peak_memory or 0) < size / 2


def test_an_agent_and_a_stopped_task_leave_nothing_in_the_process(driver):
    agent = AgentSpec(prompt="say hello", permissions="ask")
    command = [sys.executable, str(SUPPORT / "scripted_agent.py"), "--state", str(driver.work)]
    ending = driver.run(driver.order(command, agent=agent))
    assert (ending.reason, ending.detail) == (Reason.EXIT, None)
    driver.send(driver.order(["sleep", "600"], pty=TerminalSize(80, 24)))
    driver.send(orders.Keys("keys", "", TerminalSize(80, 24)))
    driver.send(orders.Stop("stop", "the test", 600))
    assert detail_of(driver.ending().detail) == "killed by the test"


@pytest.mark.slow
def test_a_fault_of_any_kind_before_the_spawn_fails_the_start_with_its_cause(driver):
    def without_cwd(order):
        fields = wire.decode(wire.encode(order))
        del fields["spec"]["cwd"]
        return fields

    def unchanged(order):
        return order

    for order, damage, cause in [
        (driver.order(["touch", "ran"]), without_cwd, "spec.cwd must be a string"),
        (driver.order([]), unchanged, "its worker failed: IndexError"),
        (driver.order(["touch", "ran"], agent=AgentSpec()), unchanged, "its worker failed: AssertionError"),
        (driver.order(["no-such-program"], pty=TerminalSize(80, 24)), unchanged, "command not found"),
    ]:
        ending = driver.run(damage(order))
        assert ending.reason == Reason.START_FAILED and cause in ending.detail
        assert TaskFiles(order.directory, 1).read_record().ending == ending
    assert not (driver.work / "ran").exists()


def test_a_fault_just_after_the_spawn_ends_the_process_too(driver):
    spec = AgentSpec(permissions="ask", tool_server=ToolServer(name="s", command="s", args=[], env={}))
    order = driver.order(["sleep", "600"], agent=spec)
    del order.environment["SUP_TASK"]
    ending = driver.run(order)
    assert ending.reason == Reason.START_FAILED and "its worker failed: KeyError" in ending.detail
    assert TaskFiles(order.directory, 1).read_record().leftovers == 0


def test_an_attempt_that_was_claimed_already_is_not_run_again(driver):
    order = driver.order(["sh", "-c", "echo ran >> runs"])
    ending = driver.run(order)
    driver.send(replace(order, token=wire.new_id()))
    assert driver.state_when_spare() == driver.first_state
    assert (driver.work / "runs").read_text() == "ran\n"
    assert TaskFiles(order.directory, 1).read_record().ending == ending


def test_an_order_that_cannot_be_read_is_refused_and_the_task_runs_on(driver):
    driver.send(driver.order(["cat"], stdin=True))
    driver.send({"op": "levitate", "id": "new"})
    answered = driver.receive(OrderAnswered)
    assert (answered.order_id, answered.answer.error.code) == ("new", "unsupported")
    driver.send(orders.Input("input", "", eof=True))
    assert driver.ending().exit_code == 0


def test_a_new_directory_at_the_same_path_is_never_written_to(driver):
    order = driver.order(["sh", "-c", "cat; echo late"], stdin=True)
    directory, moved = Path(order.directory), driver.work / "moved"
    driver.send(order)
    until(lambda: (mark := TaskFiles(order.directory, 1).read_mark()) and mark.main)
    shutil.move(directory, moved)
    directory.mkdir()
    ending = driver.run(orders.Input("input", "", eof=True))
    assert list(directory.iterdir()) == []
    assert TaskFiles(str(moved), 1).read_record().ending == ending


@pytest.mark.slow
def test_limits_may_be_unlimited_or_unknown_to_this_python(driver):
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    limits = {"RLIMIT_CORE": UNLIMITED, "RLIMIT_FUTURE": 1, "RUSAGE_SELF": 1, "RLIMIT_NOFILE": 99}
    script = "from resource import *; print(getrlimit(RLIMIT_CORE)[0], getrlimit(RLIMIT_NOFILE)[0])"
    order = driver.order([sys.executable, "-c", script], limits=limits)
    assert driver.run(order).exit_code == 0
    assert stdout_of(order) == f"{hard} 99\n"
