"""The death of any one process costs at most one task."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from harness import SUP, bad_child, is_alive, until
from probes import alive, kill_both_daemons, kill_together, outcome, running_supervisor, start, task_file

from sup.supervisor.client.daemon import daemon_status


def test_a_task_that_crashes_is_the_only_one_to_notice(sup):
    neighbour = sup.client.run(["sleep", "900"])
    before = daemon_status(sup.connection)
    for steps, name in [("segfault", "SIGSEGV"), ("child [ sleep ] kill-group", "SIGKILL")]:
        task = sup.client.run(bad_child("say", "last words", *steps.split()))
        assert outcome(sup.client.wait(task, 30)) == ("failed", "signal", None, name)
        assert sup.client.output(task).stdout == "last words\n"
        until(lambda task=task: not is_alive(task.worker_pid))
    assert daemon_status(sup.connection) == before
    assert sup.client.get(neighbour).status == "running" and is_alive(neighbour.pid)


def test_a_dead_worker_loses_its_task_whose_processes_are_then_ended(either_sup):
    sup = either_sup
    neighbour = sup.client.run(["sleep", "900"])
    by_descent, by_token = "child [ setsid clear-env ready sleep ]", "orphan [ setsid ready sleep ]"
    by_session = "orphan [ setpgid clear-env ready sleep ]"
    task, pids = start(sup, f"{by_descent} ignore-term {by_token} {by_session} ready sleep", 4, grace=0.2)
    printed = sup.client.output(task).stdout
    os.kill(task.worker_pid, signal.SIGKILL)
    lost = sup.client.wait(task, 30)
    assert (*outcome(lost), lost.leftovers) == ("failed", "lost", None, None, 0)
    assert alive(pids) == []
    assert sup.client.output(task).stdout == printed
    assert sup.client.get(neighbour).status == "running" and is_alive(neighbour.pid)


def test_a_dead_worker_leaves_neither_a_paused_tree_nor_leftovers(either_sup):
    sup = either_sup
    paused, frozen = start(sup, "child [ setsid ready sleep ] ready sleep", 2)
    finished, leftovers = start(sup, "child [ clear-env ready sleep ] wait-for go")
    (sup.work / "go").touch()
    sup.client.pause(paused)
    assert sup.client.wait(finished, 30).leftovers == 1
    kill_together(paused.worker_pid, finished.worker_pid)
    assert sup.client.wait(paused, 30).reason == "lost"
    until(lambda: not sup.client.get(finished).leftovers)
    assert alive(frozen + leftovers) == []
    assert sup.client.get(finished).status == "completed"


def test_the_fork_server_restarts_a_dead_supervisor_and_no_byte_is_lost(either_sup):
    sup = either_sup
    counter = sup.client.run("seq 100000; until [ -e go ]; do sleep 0.02; done; seq 100001 200000; exit 7")
    sleeper = sup.client.run(["sleep", "900"])
    dead = sup.kill_supervisor()
    (sup.work / "go").touch()
    assert until(lambda: running_supervisor(sup)) != dead
    assert outcome(sup.client.wait(counter, 30)) == ("failed", "exit", 7, None)
    assert sup.client.output(counter).stdout.split() == [str(number + 1) for number in range(200000)]
    assert sup.client.get(sleeper).pid == sleeper.pid
    assert outcome(sup.client.kill(sleeper)) == ("killed", "requested", None, "SIGTERM")


def test_the_supervisor_restarts_a_dead_fork_server_which_guards_it_in_turn(either_sup):
    sup = either_sup
    task = sup.client.run(["sleep", "900"])
    before = daemon_status(sup.connection)
    kill_together(before["fork_server_pid"])
    assert sup.client.wait(sup.client.run(["true"]), 30).status == "completed"
    until(lambda: daemon_status(sup.connection)["fork_server_pid"] not in (None, before["fork_server_pid"]))
    assert sup.kill_supervisor() == before["pid"]
    until(lambda: running_supervisor(sup))
    assert sup.client.kill(task).signal == "SIGTERM"


def test_idle_workers_that_die_cost_no_task(sup):
    fork_server = psutil.Process(daemon_status(sup.connection, start=True)["fork_server_pid"])
    kill_together(*(spare.pid for spare in until(fork_server.children)))
    assert sup.client.wait(sup.client.run(["true"]), 30).status == "completed"


def test_capture_and_limits_go_on_with_both_dead_until_the_next_command(sup):
    size = 20 * 2**20
    flood, _ = start(sup, f"ready wait-for go flood {size}", max_output="1M")
    first_line = len(sup.client.output(flood).stdout)
    limited = sup.client.run(["sleep", "900"], time_limit=1)
    kill_both_daemons(sup)
    (sup.work / "go").touch()
    until(lambda: not alive([flood.worker_pid, limited.worker_pid]))
    assert running_supervisor(sup) is None
    assert sum(log.stat().st_size for log in task_file(sup, flood, "").glob("log*")) <= 2**20
    assert sup.json("show", limited.id)["reason"] == "time_limit"
    ended = sup.client.get(flood)
    assert ended.status == "completed"
    assert ended.dropped_bytes + len(sup.client.output(flood).stdout) == first_line + size


@pytest.mark.parametrize("crash", [lambda sup: sup.kill_supervisor(), kill_both_daemons], ids=["one", "both"])
def test_waiters_and_followers_carry_on_through_a_crash(sup, crash):
    task = sup.client.run(
        bad_child("say", "one", "wait-for", "go", "say", "two", "wait-for", "end", "exit", 7)
    )
    waiter, follower = sup.spawn("wait", task.id), sup.spawn("output", "-f", task.id)
    assert follower.stdout.readline() == "one\n"
    crash(sup)
    (sup.work / "go").touch()
    assert follower.stdout.readline() == "two\n"
    (sup.work / "end").touch()
    assert waiter.wait(30) == 7
    assert follower.communicate(timeout=30)[0] == ""


def test_a_kill_and_a_pause_outlast_the_supervisor(sup):
    paused = sup.client.pause(sup.client.run(["sleep", "900"]))
    stubborn, _ = start(sup, "ignore-term ready sleep")
    events = sup.client.events()
    killer = sup.spawn("kill", "--grace", "1", stubborn.id)
    next(event for event in events if event["type"] == "stopping")
    sup.kill_supervisor()
    assert killer.wait(30) == 0
    assert not is_alive(stubborn.pid)
    assert outcome(sup.client.get(stubborn)) == ("killed", "requested", None, "SIGKILL")
    assert sup.client.get(paused).status == "paused"
    assert sup.client.resume(paused).status == "running"


def test_daemon_stop_leaves_tasks_running_and_waiters_start_nothing(sup):
    task = sup.client.run(bad_child("say", "one", "wait-for", "go", "say", "two", "exit", 7))
    # The choice of `--all` is stored, which shows when the wait has begun.
    journal = sup.home / "tasks.db-wal"
    waiter = sup.spawn("wait", "--all")
    until(lambda: b"chosen[1]" in journal.read_bytes())
    follower = sup.spawn("output", "-f", task.id)
    assert follower.stdout.readline() == "one\n"
    assert "leaving 1 task running" in sup.cli("daemon", "stop").stdout
    (sup.work / "go").touch()
    assert follower.stdout.readline() == "two\n"
    until(lambda: not is_alive(task.worker_pid))
    assert running_supervisor(sup) is None
    assert waiter.poll() is None
    assert sup.client.get(task).exit_code == 7
    assert waiter.wait(30) == 7
    assert follower.communicate(timeout=30)[0] == ""


def test_daemon_stop_with_kill_leaves_no_process(sup):
    start(sup, "orphan [ setsid ready sleep ] sleep")
    sup.client.wait(sup.client.run("sleep 900 &"), 30)
    sup.cli("daemon", "stop", "--kill")
    until(lambda: not sup.processes())


def test_a_task_outlives_its_client_and_the_terminal_it_came_from(sup):
    terminal, theirs = os.openpty()
    # The tests themselves may have been started with `nohup`.
    login = (
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
        "os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [SUP, "run", "-f", *bad_child("say", "up", "wait-for", "go", "say", "on", "sleep")]
    with subprocess.Popen(
        [sys.executable, "-c", login, *command], stdin=theirs, env=sup.environment()
    ) as client:
        os.close(theirs)
        with open(terminal, "rb", buffering=0) as screen:
            next(line for line in screen if b"up" in line)
            supervisor = running_supervisor(sup)
        assert client.wait(30) == -signal.SIGHUP
    follower = sup.spawn("output", "-f", "task_1")
    assert follower.stdout.readline() == "up\n"
    follower.kill()
    (sup.work / "go").touch()
    sup.printed("task_1", "on")
    assert sup.client.get("task_1").status == "running"
    assert running_supervisor(sup) == supervisor
