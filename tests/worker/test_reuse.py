"""A worker goes on to the next task of a queue, and nothing that was meant for the last one reaches that."""

import os
import shutil
import signal
import sys

import pytest
from harness import DEADLINE, is_alive, until
from probes import another_home, needs_linux, task_file

from sup.protocol.messages import orders
from sup.protocol.messages.reports import OrderAnswered, StateChanged
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor.client.queries import processes

pytestmark = needs_linux

GATED = "until [ -e go ]; do sleep 0.02; done"
SURROUNDINGS = (
    "umask; ulimit -n; nice; ionice; taskset -pc $$ | cut -d: -f2; pwd; echo $X; cat /proc/self/oom_score_adj"
)


def queue(sup, *jobs):
    """Queues each command, or command with options, behind one slot. No reply names a worker."""
    sup.client.group("one", parallel=1, paused=True)
    jobs = [(job, {}) if isinstance(job, str) else job for job in jobs]
    tasks = [sup.client.run(command, group="one", **options) for command, options in jobs]
    sup.client.group("one", paused=False)
    return tasks


def mark_of(sup, task):
    files = TaskFiles(str(task_file(sup, task, "")), 1)
    return until(lambda: (mark := files.read_mark()) and mark.main and mark)


def test_a_queue_shares_one_worker_which_passes_nothing_on_and_leaves_with_the_last_task(sup):
    sup.client.group("one", parallel=1, paused=True)
    (sup.work / "elsewhere").mkdir()
    probe = f"{SURROUNDINGS}; ls /proc/self/fd"
    first = sup.client.run(probe, group="one")
    command = f"umask 077; ulimit -n 99; X=1 nice -n 3 taskset -c 0 sup run -g one --time-limit 1 '{probe}'"
    odd = sup.client.wait(sup.client.run(command, cwd="elsewhere", no_parent=True), DEADLINE)
    odd = sup.client.output(odd).stdout.strip()
    last = sup.client.run(f"sleep 1.1; {probe}", group="one")
    sup.client.group("one", paused=False)
    assert sup.client.wait(last, DEADLINE).exit_code == 0
    outputs = [sup.client.output(task).stdout for task in (first, odd, last)]
    assert outputs[0] == outputs[2] and outputs[1].startswith("0077\n99\n")
    (worker,) = {mark_of(sup, task).worker for task in (first, sup.client.get(odd), last)}
    until(lambda: not is_alive(worker.pid))


def test_a_worker_whose_pid_was_shown_gets_no_other_task(sup):
    first, second, third = queue(sup, GATED, "until [ -e on ]; do sleep 0.02; done", "exec sleep 900")
    shown = until(lambda: sup.client.get(first).worker_pid)
    (sup.work / "go").touch()
    listed = mark_of(sup, second).worker.pid
    until(lambda: listed in [process.parent for process in processes(sup.connection, second)])
    (sup.work / "on").touch()
    assert len({shown, listed, mark_of(sup, third).worker.pid}) == 3


def test_a_worker_that_was_changed_or_signalled_or_had_leftovers_is_not_reused(sup):
    changes = ["renice -n 5 -p $PPID", "prlimit --pid $PPID --nofile=300:", "kill -HUP $PPID"]
    await_file = "until grep -qs main $SUP_HOME/tasks/${{SUP_TASK#task_}}/{}; do sleep 0.01; done".format
    changes += [f"{await_file('started.1')}; echo 7 > /proc/$PPID/oom_score_adj", f"{await_file('exit.1')} &"]
    changes += ["ionice -c 3 -p $PPID", "kill $PPID; sleep 900"]
    tasks = queue(sup, SURROUNDINGS, *changes, ("sleep 900", {"time_limit": 0.05}), SURROUNDINGS)
    sup.client.wait(tasks[-1], DEADLINE)
    assert len({mark_of(sup, task).worker for task in tasks[1:]}) == len(tasks) - 1
    assert sup.client.output(tasks[0]).stdout == sup.client.output(tasks[-1]).stdout


@pytest.mark.parametrize("lost", ["exit.1", ""], ids=["record", "directory"])
def test_an_old_table_does_not_take_a_reused_worker_for_that_of_its_task(sup, lost):
    first, second = queue(sup, GATED, "exec sleep 900")
    worker = mark_of(sup, first).worker
    until(lambda: any(event["type"] == "started" for event in sup.client.events(since=0, follow=False)))
    backup = {path: path.read_bytes() for path in sup.home.glob("tasks.db*")}
    with another_home(sup) as copy:
        shutil.copytree(sup.home, copy.home, ignore=shutil.ignore_patterns("socket"))
        assert copy.client.get(first).status == "running"
        (sup.work / "go").touch()
        assert mark_of(sup, second).worker == worker
        assert copy.client.wait(first, DEADLINE).reason == "lost"
        copy.client.kill(second)
    sup.connection.stop_supervisor()
    for path, data in backup.items():
        path.write_bytes(data)
    (os.unlink if lost else shutil.rmtree)(task_file(sup, first, lost))
    assert sup.client.kill(first).reason == "lost"
    assert sup.client.get(second).status == "running" and is_alive(mark_of(sup, second).main.pid)


def final_report(driver, order):
    driver.send(order)
    return driver.receive(StateChanged, lambda message: message.report.final).report


def test_what_comes_between_two_tasks_belongs_to_the_first(driver):
    report = final_report(driver, driver.order(["true"]))
    if os.environ["SUP_PORTABLE"]:
        assert not report.is_reusable
        return
    driver.send(orders.Stop("late", "the test", 0))
    driver.send(orders.Input("same", "", eof=True))
    second = driver.order([sys.executable, "-c", "input('')"], stdin=True)
    driver.send(second)
    driver.send(orders.Input("same", "Cg==", eof=False))
    answers = [driver.receive(OrderAnswered) for _ in range(3)]
    assert [(each.token, bool(each.answer.error)) for each in answers] == [
        (report.token, False),
        (report.token, True),
        (second.token, False),
    ]
    report = driver.receive(StateChanged, lambda message: message.report.final).report
    assert report.ending.exit_code == 0 and report.is_reusable
    # The worker has both when it goes on.
    third = driver.order(["true"])
    for number in (signal.SIGSTOP, signal.SIGTERM):
        driver.process.send_signal(number)
    driver.send(third)
    driver.process.send_signal(signal.SIGCONT)
    assert driver.state_when_spare() == driver.first_state
    assert not os.path.exists(third.directory)
