"""An exception that nobody foresaw, or a file that cannot be used, ends a task with that cause."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import DEADLINE, SUPPORT, is_alive, until
from probes import refusal, task_file

from sup.protocol.jobspec import AgentSpec
from sup.protocol.messages import orders
from sup.protocol.messages.reports import OrderAnswered, StateChanged
from sup.protocol.task import Reason
from sup.protocol.taskfiles import TaskFiles

PLANTED = "its worker failed: RuntimeError('planted')"
FAMILY = "trap '' PIPE; sleep 600 & echo $! > child; read line; while echo out; do sleep 0.01; done; wait"


def started(driver, order):
    driver.send(order)
    return driver.receive(StateChanged, lambda message: message.report.main).report.main.pid


def record_of(order):
    return until(TaskFiles(order.directory, 1).read_record)


@pytest.mark.slow
@pytest.mark.parametrize(
    "methods",
    [
        ["logwriter.LogWriter.write"],
        ["shell.ShellChannel.carry_out"],
        ["shell.ShellChannel.carry_out", "system.stopper.Stopper.__init__"],
        ["logwriter.LogWriter.write", "shell.ShellChannel.agent_report", "shell.ShellChannel.ended"],
    ],
    ids=["output", "order", "stopping too", "reporting too"],
)
def test_a_fault_ends_the_task_with_its_cause_and_stops_its_tree(driver, methods):
    order = driver.order(["sh", "-c", FAMILY], stdin=True)
    main, pid_file = started(driver, order), driver.work / "child"
    child = int(until(lambda: pid_file.exists() and pid_file.read_text()))
    for method in methods:
        driver.plant_fault(f"sup.worker.{method}")
    driver.send(orders.Input("input", "Cg==", eof=False))
    answer = driver.receive(OrderAnswered).answer
    assert (answer.error.message == PLANTED) if "carry_out" in methods[0] else not answer.error
    record = record_of(order)
    assert (record.ending.reason, record.ending.detail, record.leftovers) == (Reason.LOST, PLANTED, 0)
    assert not is_alive(main) and not is_alive(child)
    assert driver.state_when_spare() == driver.first_state


def test_a_fault_at_the_exit_is_not_taken_for_success(driver):
    driver.plant_fault("sup.worker.shell.ShellChannel.outcome_of_exit")
    ending = driver.run(driver.order(["true"]))
    assert (ending.reason, ending.detail, ending.exit_code) == (Reason.LOST, PLANTED, None)


def test_a_fault_in_a_conversation_ends_the_agent(driver):
    driver.plant_fault("sup.worker.agent.turns.Turns.advance")
    command = [sys.executable, str(SUPPORT / "scripted_agent.py"), "--state", str(driver.work)]
    order = driver.order(command, agent=AgentSpec(prompt="say hello", permissions="ask"))
    main = started(driver, order)
    assert record_of(order).ending.detail == PLANTED and not is_alive(main)


@pytest.mark.parametrize("name, damage", [("lock", os.mkdir), ("exit.1.room", os.mkfifo), ("", Path.touch)])
def test_a_file_that_cannot_be_used_is_named_and_nothing_runs(driver, name, damage):
    order = driver.order(["touch", "ran"])
    path = Path(order.directory, name)
    path.parent.mkdir(exist_ok=True)
    damage(path)
    ending = driver.run(order)
    assert ending.reason == Reason.START_FAILED and f"{path}: " in ending.detail
    assert not (driver.work / "ran").exists()


def test_the_exit_record_is_written_though_its_room_was_deleted(driver):
    order = driver.order(["cat"], stdin=True)
    started(driver, order)
    Path(order.directory, "exit.1.room").unlink()
    assert driver.run(orders.Input("input", "", eof=True)) == record_of(order).ending


def test_a_task_whose_directory_is_deleted_still_ends_with_its_outcome(sup):
    task = sup.client.run("read line; echo more; exit 3", stdin=True)
    shutil.rmtree(task_file(sup, task, ""))
    sup.client.send(task, "go")
    assert sup.client.wait(task, DEADLINE).exit_code == 3


@pytest.mark.slow
def test_a_prompt_that_cannot_be_read_or_stored_fails_and_the_agent_goes_on(sup, agents):
    task = agents.start(keep=True)
    agents.rest(task)
    agents.client.send(task, "sleep 600")
    until(lambda: not list(task_file(sup, task, "").glob("prompt.*")))
    agents.client.send(task, "say never")
    (stored,) = task_file(sup, task, "").glob("prompt.*")
    stored.unlink()
    os.mkfifo(stored)
    agents.client.interrupt(task)
    agents.client.resume(task)
    assert "its file is missing or damaged" in agents.rest(task).detail
    assert agents.ask(task, "say again").strip() == "again"
    shutil.rmtree(task_file(sup, task, ""))
    assert "has been deleted" in refusal(agents.client.send, task, "say more").message
