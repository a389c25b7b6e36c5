"""What makes a task ready, and that the tries of `--ready-cmd` leave no trace."""

import os
import signal
import sys

import pytest
from harness import DEADLINE, is_alive, until
from probes import alive, outcome, refusal, task_file

from sup.protocol.messages.reports import StateChanged
from sup.protocol.taskfiles import TaskFiles

GATED = "until [ -e go ]; do sleep 0.02; done"
# One child leaves the session and loses its parent, and one drops its environment.
HANGS = "(setsid sleep 900 & echo $! >> pids); env -i sleep 900 & echo $! >> pids; echo $$ >> pids; wait"


def once_started(line):
    """Gives a line whose first try, which comes before the task's command, fails at once."""
    return f"test -e tried || {{ touch tried; exit 1; }}; {line}"


def lines_of(sup, name, count):
    path = sup.work / name
    return until(lambda: path.exists() and len(lines := path.read_text().split()) >= count and lines)


def hanging_pids(sup, count=3):
    return [int(pid) for pid in lines_of(sup, "pids", count)]


@pytest.mark.slow
def test_the_line_is_tried_in_the_tasks_surroundings_until_it_passes_in_each_attempt(either_sup):
    sup, line = either_sup, "echo out; echo err >&2; echo $X >> ../tries; test -e up"
    (sup.work / "db").mkdir()
    sup.cli("run", "-n", "db", "--cwd", "db", "--env", "X=x", "--ready-cmd", line, "sleep", "900")
    web = sup.client.run(["true"], after="db")
    assert lines_of(sup, "tries", 2)[:2] == ["x", "x"]
    assert (sup.client.get("db").ready, sup.client.get(web).status) == (False, "queued")
    (sup.work / "db/up").touch()
    assert sup.client.wait(web, DEADLINE).status == "completed"
    assert line in sup.cli("show", "db").stdout and len(sup.client.tasks()) == 2
    assert (sup.client.output("db").stdout, sup.client.output("db").stderr) == ("", "")
    for name in ("db/up", "tries"):
        (sup.work / name).unlink()
    sup.client.restart("db")
    lines_of(sup, "tries", 2)
    assert sup.client.get("db").ready is False


def test_with_a_text_too_both_must_hold(sup):
    silent = sup.client.run(["sleep", "900"], ready="up", ready_cmd="true")
    task = sup.client.run("echo up; sleep 900", ready="up", ready_cmd="echo x >> tries; test -e go")
    lines_of(sup, "tries", 2)
    assert sup.client.get(task).ready is False
    (sup.work / "go").touch()
    sup.client.wait_ready(task, DEADLINE)
    assert sup.client.get(silent).ready is False


def test_a_line_that_passes_before_the_start_fails_the_task(either_sup):
    sup = either_sup
    (sup.work / "up").touch()
    error = refusal(sup.client.run, "touch ran", name="db", ready_cmd="test -e up", restart="always")
    assert "passed before it had started" in error.message
    assert sup.client.get("db").reason == "start_failed" and not (sup.work / "ran").exists()


@pytest.mark.slow
def test_a_stale_file_keeps_no_crashed_service_down_and_does_not_make_it_ready(sup):
    command = "test -e up || { touch up; exit 1; }; touch again; sleep 900"
    line = "test -e up; code=$?; test ! -e again || echo $code >> tries; exit $code"
    task = sup.client.run(command, ready_cmd=line, restart="always")
    lines_of(sup, "tries", 2)
    assert sup.client.get(task).ready is False and "passed before" in sup.client.output(task).stderr
    (sup.work / "up").unlink()
    until(lambda: "1" in lines_of(sup, "tries", 1))
    (sup.work / "up").touch()
    sup.client.wait_ready(task, DEADLINE)
    assert sup.client.get(task).attempt == 2


def test_a_kill_ends_the_try_that_comes_before_the_start(sup):
    starting = sup.spawn("run", "-n", "db", "--ready-cmd", HANGS, "sleep", "900")
    pids = hanging_pids(sup)
    assert sup.client.kill("db").status == "killed" and alive(pids) == []
    starting.wait(DEADLINE)


@pytest.mark.slow
def test_a_try_that_hangs_is_ended_with_all_it_started_and_the_task_is_spared(sup):
    line = once_started(f"test -e pids || {{ {HANGS}; }}")
    task = sup.client.run("(setsid sleep 900 & echo $! > own); sleep 900", ready_cmd=line)
    sup.client.wait_ready(task, DEADLINE)
    assert alive(hanging_pids(sup)) == [] and is_alive(int(*lines_of(sup, "own", 1)))


def test_a_try_ends_with_a_pause_and_with_the_task_and_is_no_leftover(either_sup):
    sup = either_sup
    task = sup.client.run(f"{GATED}; exit 3", ready_cmd=once_started(HANGS))
    first = hanging_pids(sup)
    sup.client.pause(task)
    assert alive(first) == []
    sup.client.resume(task)
    pids = hanging_pids(sup, 6)
    (sup.work / "go").touch()
    ended = sup.client.wait(task, DEADLINE)
    assert (outcome(ended), ended.leftovers, alive(pids)) == (("failed", "exit", 3, None), 0, [])


@pytest.mark.parametrize("is_worker_lost", [False, True])
def test_a_try_ends_with_a_kill_or_a_lost_worker(sup, is_worker_lost):
    task = sup.client.run(["sleep", "900"], ready_cmd=once_started(HANGS))
    pids = hanging_pids(sup)
    os.kill(task.worker_pid, signal.SIGKILL) if is_worker_lost else sup.client.kill(task)
    sup.client.wait(task, DEADLINE)
    assert alive(pids) == []


def test_a_try_does_not_count_against_the_memory_limit(sup):
    line = f"{sys.executable} -S -c 'import time; held = b\"x\" * 60_000_000; time.sleep(0.8)'"
    sup.client.wait_ready(
        sup.client.run(["sleep", "900"], memory="30M", ready_cmd=once_started(line)), DEADLINE
    )


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("printf up", {"ready": "up"}),
        ("head -c 300000 /dev/zero; printf up >&2; exit 1", {"ready": "up"}),
        ("printf up", {"ready": "up", "pty": True}),
    ],
)
def test_the_exit_record_tells_of_a_text_that_came_just_before_the_exit(sup, line, options):
    task = sup.client.wait(sup.client.run(line, **options), DEADLINE)
    assert TaskFiles(str(task_file(sup, task, "")), 1).read_record().is_ready


@pytest.mark.slow
def test_the_tries_leave_nothing_in_the_worker(driver):
    driver.send(driver.order(["sh", "-c", GATED], ready_cmd=["sh", "-c", once_started("true")]))
    driver.receive(StateChanged, lambda message: message.report.is_ready)
    (driver.work / "go").touch()
    assert driver.ending().exit_code == 0
    (driver.work / "tried").unlink()
    waits = ["sh", "-c", "until [ -e pids ]; do sleep 0.02; done"]
    assert driver.run(driver.order(waits, ready_cmd=["sh", "-c", once_started(HANGS)])).exit_code == 0


def test_a_batch_fills_in_the_line_as_data(sup):
    line = "a'; touch injected; '"
    tasks = sup.client.run_each(
        [line], "echo on {}; sleep 900", ready="on {}", ready_cmd="printf %s {} > seen-{#}"
    )
    sup.client.wait_ready(tasks, DEADLINE)
    assert (sup.work / "seen-1").read_text() == line and not (sup.work / "injected").exists()
    assert "inside quotes" in refusal(sup.client.run_each, ["a"], "true", ready_cmd="test -e '{}'").message


def test_an_empty_line_and_an_agents_are_refused(sup):
    assert "--ready-cmd is empty" in refusal(sup.client.run, "true", ready_cmd=" ").message
    assert "--ready-cmd is for a" in refusal(sup.client.run, "hi", agent="builtin", ready_cmd="true").message
