"""What a new supervisor makes of what it finds: no task is forgotten, and no command runs twice."""

import dataclasses
import json
import os
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from harness import SUP, is_alive, until
from probes import (
    alive,
    alter_row,
    bystander,
    database,
    is_stopped,
    kill_both_daemons,
    kill_together,
    outcome,
    running_supervisor,
    start,
    task_file,
)

from sup.protocol import wire
from sup.protocol.messages.control import Kill
from sup.supervisor.client.daemon import daemon_status
from sup.supervisor.daemon.model.state import Queued
from sup.worker.system.identity import BOOT


def test_a_held_lock_is_adopted_a_record_finishes_and_a_bare_mark_is_lost(either_sup):
    sup = either_sup
    held = sup.client.run(["cat"], stdin=True)
    recorded, _ = start(sup, "ready wait-for go say ok exit 7")
    # Its processes outlive the worker, so they must not have inherited the lock.
    marked, orphans = start(sup, "child [ setsid ready sleep ] ready sleep", 2)
    kill_both_daemons(sup)
    kill_together(marked.worker_pid)
    (sup.work / "go").touch()
    until(lambda: not is_alive(recorded.worker_pid))
    assert outcome(sup.client.wait(recorded, 30)) == ("failed", "exit", 7, None)
    assert sup.client.output(recorded).stdout.endswith("ok\n")
    assert outcome(sup.client.wait(marked, 30)) == ("failed", "lost", None, None)
    assert alive(orphans) == []
    assert sup.client.send(held, "still here", eof=True).pid == held.pid
    assert sup.client.wait(held, 30).status == "completed"
    assert sup.client.output(held).stdout == "still here\n"


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT], ids=["worker dies", "worker wakes"])
def test_a_row_that_no_worker_had_claimed_is_started_once(sup, fate):
    status = daemon_status(sup.connection, start=True)
    (spare,) = until(psutil.Process(status["fork_server_pid"]).children)
    os.kill(status["fork_server_pid"], signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        spare.suspend()
        until(lambda: is_stopped(spare.pid))
        running = pool.submit(sup.client.run, "echo ran >> count")
        until(sup.client.tasks)
        os.kill(status["pid"], signal.SIGSTOP)
        # The supervisor wakes a worker that owes it an answer, but only after half a second.
        kill_together(status["fork_server_pid"], status["pid"])
        spare.send_signal(fate)
        assert running.result(30).id == "task_1"
    assert sup.client.wait("task_1", 30).status == "completed"
    until(lambda: not is_alive(spare.pid))
    assert (sup.work / "count").read_text() == "ran\n"
    assert len(sup.client.tasks()) == 1


def test_a_row_that_was_stored_but_not_yet_launched_is_started(sup):
    task = sup.client.wait(sup.client.run("echo ran >> count"), 30)
    sup.connection.stop_supervisor()
    # Back to how it stood after its first commit.
    (sup.work / "count").unlink()
    shutil.rmtree(task_file(sup, task, ""))
    queued = {"kind": "queued"} | dataclasses.asdict(Queued(boot=BOOT))
    with database(sup) as connection:
        connection.execute(
            "UPDATE tasks SET status = 'queued', active = 1, ended_at = NULL, end_order = NULL, "
            "state = json_set(state, '$.phase', json(?))",
            [json.dumps(queued)],
        )
    assert sup.client.wait(task, 10).status == "completed"
    assert (sup.work / "count").read_text() == "ran\n"


@pytest.mark.slow
def test_a_restart_that_was_already_on_its_way_does_not_undo_a_daemon_stop(sup):
    # Holds back the supervisor that the fork server starts, which alone has this path.
    hooks = sup.work / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(
        f"import os, time\nif os.path.exists({str(hooks / 'hold')!r}):\n"
        f"    open({str(hooks / 'held')!r}, 'w').close()\n"
        f"    while os.path.exists({str(hooks / 'hold')!r}): time.sleep(0.01)\n"
    )
    sup.cli("daemon", "start", env={"PYTHONPATH": str(hooks)})
    fork_server = daemon_status(sup.connection)["fork_server_pid"]
    (hooks / "hold").touch()
    try:
        sup.kill_supervisor()
        until((hooks / "held").exists)
        sup.supervisor_pid()
        sup.connection.stop_supervisor()
    finally:
        (hooks / "hold").unlink()
    until(lambda: not is_alive(fork_server))
    assert running_supervisor(sup) is None


def test_a_request_sent_again_acts_once_even_on_a_new_supervisor(sup, monkeypatch):
    def repeated(request_id, call, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(wire, "new_id", lambda: request_id)
            return call(*arguments, **options).id

    for _ in range(2):
        for _ in range(2):
            assert repeated("run", sup.client.run, "echo ran >> count; cat", stdin=True) == "task_1"
            assert repeated("send", sup.client.send, "last", "once") == "task_1"
        sup.kill_supervisor()
    sup.printed("task_1", "once")

    def kill_last():
        # A client of 0.1 leaves it to the supervisor to say what `last` means.
        return sup.connection.call(Kill(["last"])).stopped[0].task

    assert repeated("kill", kill_last) == "task_1"
    newer = sup.client.run(["sleep", "900"])
    assert repeated("kill", kill_last) == "task_1"
    assert sup.client.get(newer).status == "running"
    assert (sup.work / "count").read_text() == "ran\n"
    assert sup.client.output("task_1").stdout == "once\n"


def test_every_command_runs_exactly_once_while_supervisors_are_killed(sup):
    sup.supervisor_pid()
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(sup.client.run, f"echo {number} >> count") for number in range(40)]
        for landmark in runs[5::12]:
            landmark.result(30)
            sup.kill_supervisor()
        tasks = sup.client.wait_all([run.result(30) for run in runs], 30)
    assert {task.status for task in tasks} == {"completed"}
    assert sorted(map(int, (sup.work / "count").read_text().split())) == list(range(40))
    assert sorted(task.id for task in sup.client.tasks()) == sorted(task.id for task in tasks)


def test_a_recycled_pid_gets_no_signal(either_sup):
    sup = either_sup
    with bystander() as stranger:
        task = sup.client.run(["sleep", "900"])
        mark = task_file(sup, task, "started.1")
        until(lambda: "main" in mark.read_text())
        sup.connection.stop_supervisor()
        kill_together(task.worker_pid, task.pid)
        first, second = map(json.loads, mark.read_text().splitlines())
        first["worker"][0] = second["main"][0] = stranger.pid
        mark.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
        alter_row(sup, task, phase={"worker": first["worker"], "main": second["main"]})
        assert outcome(sup.client.kill(task)) == ("failed", "lost", None, None)


def test_after_a_reboot_running_tasks_are_lost_and_their_pids_mean_nothing(sup):
    # Its process stays, to stand for a stranger that has the same pid and start time in the new boot.
    task, _ = start(sup, "say before ready sleep")
    finished, _ = start(sup, "ready wait-for go exit 7")
    sup.connection.stop_supervisor()
    (sup.work / "go").touch()
    kill_together(task.worker_pid)
    until(lambda: not is_alive(finished.worker_pid))
    try:
        for row in (task, finished):
            alter_row(sup, row, phase={"boot": "an-earlier-boot pid:[1]"})
        lost = sup.client.wait(task, 30)
        assert outcome(lost) == ("failed", "lost", None, None)
        assert "restarted" in lost.detail
        assert sup.client.output(task).stdout.startswith("before\n")
        assert outcome(sup.client.wait(finished, 30)) == ("failed", "exit", 7, None)
        sup.client.kill(task)
        assert is_alive(task.pid)
    finally:
        kill_together(task.pid)


@pytest.mark.slow
def test_the_units_commands_replace_a_supervisor_and_leave_its_tasks_alone(sup):
    task = sup.client.run(["cat"], stdin=True)
    lines = sup.cli("daemon", "unit").stdout.splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    assert (unit["KillMode"], shlex.split(unit["Environment"])) == ("process", [f"SUP_HOME={sup.home}"])
    for _ in range(2):
        sup.cli(*shlex.split(unit["ExecStartPre"])[1:])
        main = sup.spawn(*shlex.split(unit["ExecStart"])[1:])
        until(lambda main=main: running_supervisor(sup) == main.pid)
    main.terminate()
    assert main.wait(30) == 0
    sup.client.send(task, eof=True)
    assert sup.client.wait(task, 30).status == "completed"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.slow
def test_systemd_accepts_the_unit_with_odd_paths(sup):
    odd = sup.work / "a b%né$x"
    odd.mkdir()
    (odd / "sup").symlink_to(SUP)
    environment = os.environ | {"SUP_HOME": f'{odd}/"\\', "XDG_RUNTIME_DIR": str(sup.work)}
    unit = subprocess.check_output([odd / "sup", "daemon", "unit"], env=environment)
    (sup.work / "sup.service").write_bytes(unit)
    command = ["systemd-analyze", "--user", "verify", "./sup.service"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "sup.service" not in done.stderr, done.stderr
