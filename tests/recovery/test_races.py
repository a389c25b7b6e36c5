"""Coincidences that the crash campaign can hit by chance, each brought about on purpose."""

import fcntl
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from harness import is_alive, until
from probes import is_stopped, kill_both_daemons, kill_together, needs_linux, outcome, refusal, task_file


@pytest.fixture
def launches(sup, monkeypatch):
    """A file with a line for each supervisor that is launched. One dies at once for each file `doom.N`."""
    (sup.work / "sitecustomize.py").write_text(
        "import glob, os, sys\n"
        "if 'sup.supervisor.daemon' in sys.orig_argv:\n"
        f"    print(file=open({str(sup.work / 'launches')!r}, 'a'), flush=True)\n"
        f"    for doom in glob.glob({str(sup.work / 'doom.*')!r}):\n"
        "        os.unlink(doom)\n"
        "        os.kill(os.getpid(), 9)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(sup.work))
    return sup.work / "launches"


def doom(sup, count):
    for number in range(count):
        (sup.work / f"doom.{number}").touch()


def test_clients_that_miss_the_supervisor_together_launch_one(sup, launches, monkeypatch):
    monkeypatch.setattr("sup.protocol.launch._TURN_PATIENCE", 30)
    with ThreadPoolExecutor(12) as pool:
        assert len(set(pool.map(lambda _: sup.supervisor_pid(), range(12)))) == 1
    assert launches.read_text() == "\n"


def test_a_client_that_was_stopped_in_its_turn_to_launch_holds_nobody_up_for_good(sup, monkeypatch):
    monkeypatch.setattr("sup.protocol.launch._TURN_PATIENCE", 0.1)
    sup.home.mkdir()
    turn = os.open(sup.home, os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)
        assert sup.client.tasks() == []
    finally:
        os.close(turn)


def test_a_command_outlasts_a_supervisor_that_dies_as_it_starts_but_not_many(sup, launches):
    doom(sup, 5)
    assert refusal(sup.client.tasks).code == "unavailable"
    assert sup.client.tasks() == []


@pytest.mark.slow
def test_a_wait_and_a_request_that_was_sent_outlast_many(sup, launches):
    task = sup.client.run(["true"])
    kill_both_daemons(sup)
    doom(sup, 5)
    assert sup.client.wait(task, 30).status == "completed"
    stubborn = sup.client.run("trap '' TERM; echo up; sleep 900")
    sup.printed(stubborn, "up")
    events = sup.client.events()
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(sup.client.kill, stubborn, grace=900)
        next(event for event in events if event["type"] == "stopping")
        doom(sup, 5)
        kill_both_daemons(sup)
        os.killpg(stubborn.pid, signal.SIGKILL)
        assert killing.result(30).status == "killed"


def test_a_session_id_that_was_recycled_while_the_supervisor_was_stopped_gets_no_signal(either_sup):
    sup = either_sup
    task, supervisor = sup.client.run(["sleep", "900"]), sup.supervisor_pid()
    mark = task_file(sup, task, "started.1")
    until(lambda: "main" in mark.read_text())
    os.kill(supervisor, signal.SIGSTOP)
    try:
        until(lambda: is_stopped(supervisor))
        kill_together(task.worker_pid, task.pid)
        # A daemon whose session's leader has left, and which stands for one that got the task's pid.
        line = "sleep 0.02; sleep 900 >/dev/null & echo $$ $!"
        answer = subprocess.run(["sh", "-c", line], start_new_session=True, stdout=subprocess.PIPE).stdout
        session, daemon = map(int, answer.split())
        first, second = map(json.loads, mark.read_text().splitlines())
        second["main"][0] = session
        mark.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert outcome(sup.client.wait(task, 30)) == ("failed", "lost", None, None)
    assert is_alive(daemon)
    kill_together(daemon)


@needs_linux
@pytest.mark.skipif(not os.path.exists("/proc/self/autogroup"), reason="needs the kernel's autogroups")
def test_an_orphan_with_only_the_session_is_ended_though_all_else_died_unseen(sup):
    task = sup.client.run("sleep 0.02; (env -i sleep 900 & echo $!); exec sleep 900")
    orphan, supervisor = int(sup.printed(task, "\n")), sup.supervisor_pid()
    until(lambda: psutil.Process(orphan).name() == "sleep" and psutil.Process(task.pid).name() == "sleep")
    until(lambda: "main" in task_file(sup, task, "started.1").read_text())
    os.kill(supervisor, signal.SIGSTOP)
    try:
        until(lambda: is_stopped(supervisor))
        kill_together(task.worker_pid, task.pid)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert sup.client.wait(task, 30).reason == "lost"
    assert not is_alive(orphan)


def test_a_task_whose_mark_names_no_worker_has_not_run_and_is_started(sup):
    sup.supervisor_pid()
    # As left by a worker that died as it claimed the task, or found the disk full.
    (sup.home / "tasks" / "1").mkdir()
    (sup.home / "tasks" / "1" / "started.1").touch()
    task = sup.client.wait(sup.client.run("echo ran >> count"), 30)
    assert task.status == "completed"
    assert (sup.work / "count").read_text() == "ran\n"
