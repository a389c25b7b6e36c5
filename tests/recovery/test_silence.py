"""A supervisor that is stopped or stuck is named, with the remedy. A command gives up, and a wait goes on."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DEADLINE, is_alive, until
from patched import patch_supervisor
from probes import is_stopped, refusal, running_supervisor

from sup.supervisor.client.obstacles import kill_supervisor

pytest_plugins = ["ui_driver"]


@contextlib.contextmanager
def stopped_supervisor(sup):
    pid = sup.supervisor_pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: is_stopped(pid))
        yield pid
    finally:
        if is_alive(pid):
            os.kill(pid, signal.SIGCONT)


@pytest.fixture
def impatient(sup):
    """Ends before the home is cleaned up, which may take a busy machine longer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sup.supervisor.client.connection._PING_INTERVAL", 0.5)
        patch.setattr("sup.supervisor.client.link._LEAST_TIME_BETWEEN_PINGS", 0)
        yield


BUSY = """
from sup.supervisor.daemon.store.table import Table
add = Table.add
def add_slowly(*arguments):
    while not os.path.exists({go!r}):
        pass
    add(*arguments)
Table.add = add_slowly
"""


def test_a_supervisor_that_computes_is_waited_for_and_not_called_stuck(sup, monkeypatch, impatient, caplog):
    patch_supervisor(sup, monkeypatch, BUSY.format(go=str(sup.work / "go")))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sup.client.run, "true")
        try:
            until(lambda: "is busy" in caplog.text)
        finally:
            (sup.work / "go").touch()
    assert running.result().id == "task_1" and "does not answer" not in caplog.text


@pytest.mark.slow
def test_commands_explain_a_stopped_supervisor_waits_go_on_and_daemon_stop_ends_it(sup):
    task = sup.client.run("until [ -e go ]; do sleep 0.1; done; echo over; exit 7", name="job")
    with stopped_supervisor(sup) as pid:
        commands = [sup.spawn("tasks", "--json"), sup.spawn("run", "--json", "true")]
        waiter, follower = sup.spawn("wait", "job"), sup.spawn("output", "-f", "job")
        for command, may_take_effect in zip(commands, (False, True), strict=True):
            printed, complaint = command.communicate(timeout=DEADLINE)
            sentence, facts = complaint.splitlines()
            assert (command.returncode, printed) == (1, "")
            assert f"(pid {pid})" in sentence and "`sup daemon stop`" in sentence
            assert ("may still take effect" in sentence) is may_take_effect
            assert json.loads(facts)["error"] == {
                "code": "unavailable",
                "message": sentence.removeprefix("sup: "),
                "may_take_effect": may_take_effect,
            }
        for wait in (waiter, follower):
            assert f"(pid {pid})" in wait.stderr.readline()
        assert f"(pid {pid}) did not answer, so it was killed" in sup.cli("daemon", "stop").stdout
    assert not is_alive(pid) and is_alive(task.pid) and running_supervisor(sup) is None
    (sup.work / "go").touch()
    sup.supervisor_pid()
    assert waiter.wait(DEADLINE) == 7 and "pid" not in waiter.stderr.read()
    assert follower.communicate(timeout=DEADLINE) == ("over\n", "")


def test_waits_under_way_tell_once_of_each_silence_and_go_on(sup, impatient, caplog):
    gate = sup.client.run(["cat"], stdin=True)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(sup.client.wait, gate, DEADLINE) for _ in range(3)]
        for count in (1, 2):
            with stopped_supervisor(sup) as pid:
                until(lambda count=count: len(caplog.messages) == count)
                error = refusal(sup.client.pause, 99)
            assert (error.code, error.may_take_effect) == ("unavailable", True)
            assert len(caplog.messages) == count and f"(pid {pid})" in caplog.messages[-1]
            # This answer comes on the waits' own link, and so ends the silence for them too.
            pool.submit(sup.client.get, gate).result()
        sup.client.send(gate, eof=True)
        assert {wait.result().status for wait in waits} == {"completed"}


def test_a_slow_request_to_a_live_supervisor_is_not_taken_for_silence(sup, impatient, caplog):
    task = sup.client.run("trap '' TERM; echo up; sleep 900")
    sup.printed(task, "up")
    assert sup.client.kill(task, grace=2.5).signal == "SIGKILL"
    assert not caplog.messages


def test_a_timeout_names_the_silence(sup):
    task = sup.client.run(["sleep", "900"])
    with stopped_supervisor(sup) as pid:
        error = refusal(sup.client.wait, task, 0)
    assert (error.code, error.may_take_effect) == ("timeout", False) and f"(pid {pid})" in error.message


@pytest.mark.slow
def test_the_window_tells_of_the_silence_and_goes_on(sup, impatient, open_ui):
    ui = open_ui()
    with stopped_supervisor(sup) as pid:
        ui.sees(f"(pid {pid})")
    sup.client.run(["sleep", "900"])
    ui.counts(1)


def test_a_stranger_that_holds_the_lock_is_named_and_not_killed(sup):
    sup.supervisor_pid()
    sup.connection.stop_supervisor()
    program = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), fcntl.LOCK_EX); input('held\\n')"
    command = [sys.executable, "-c", program, sup.home / "supervisor.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stranger:
        stranger.stdout.readline()
        assert f"process {stranger.pid} holds" in refusal(kill_supervisor, sup.connection.home).message
        stranger.communicate(b"\n")
    assert stranger.returncode == 0
