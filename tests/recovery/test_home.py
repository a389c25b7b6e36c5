"""The home directory: who may read it, who may use it, and what happens when parts of it vanish."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from harness import DEADLINE, SUP, is_alive, until
from probes import (
    alive,
    alter_row,
    another_home,
    database,
    kill_together,
    needs_linux,
    outcome,
    refusal,
    require,
    running_supervisor,
    start,
    task_file,
)

from sup.protocol.home import Home
from sup.supervisor.client.daemon import daemon_status
from sup.supervisor.client.queries import processes
from sup.supervisor.client.removal import remove_many

NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc"]


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_the_home_is_private_whatever_the_umask_and_no_port_is_open(sup):
    sup.home.mkdir()
    sup.home.chmod(0o755)
    sup.cli("run", "-f", "echo", "hello", umask=0)
    sup.client.run(["sleep", "900"])
    assert mode(sup.home) == 0o700
    assert mode(sup.home / "tasks.db") == 0o600
    assert [path for path in sup.home.rglob("*") if mode(path) & 0o077] == []
    ours = {process.pid for process in sup.processes()}
    assert ours and [port for port in psutil.net_connections("inet") if port.pid in ours] == []


@pytest.mark.slow
@pytest.mark.cold
def test_a_tasks_environment_is_shown_nowhere_and_goes_with_its_row(sup):
    secret = {"API_KEY": "hunter2-" + os.urandom(8).hex()}
    shown = [
        sup.cli("run", "--json", "sleep", "900", env=secret),
        sup.cli("run", "--json", "no-such-command", env=secret, code=1),
        sup.cli("show", "task_1"),
        sup.cli("daemon", "status"),
    ]
    shown += [
        sup.client.tasks(),
        list(sup.client.events(0, follow=False)),
        processes(sup.connection, sup.client.get("task_1")),
    ]
    status = daemon_status(sup.connection)
    for pid in (status["pid"], status["fork_server_pid"], sup.client.get("task_1").worker_pid):
        shown += [psutil.Process(pid).environ(), psutil.Process(pid).cmdline()]
    assert secret["API_KEY"] not in str(shown)
    files = [path for path in sup.home.rglob("*") if path.is_file()]
    holders = {path.name for path in files if secret["API_KEY"].encode() in path.read_bytes()}
    assert holders and holders <= {"tasks.db", "tasks.db-wal"}
    remove_many(sup.connection, ["task_1", "task_2"], force=True)
    sup.connection.stop_supervisor()
    with database(sup) as connection:
        assert secret["API_KEY"] not in "".join(connection.iterdump())


@pytest.mark.slow
def test_commands_that_race_to_start_a_supervisor_share_one(sup):
    racers = [sup.spawn("run", "true") for _ in range(5)]
    printed = sorted(racer.communicate(timeout=DEADLINE) for racer in racers)
    assert printed == [(f"task_{number}\n", "") for number in range(1, 6)]
    socket = Path(Home(sup.home).socket).stat()
    assert "a supervisor is running" in sup.cli("daemon", "start", "--foreground", code=1).stderr
    assert os.path.samestat(socket, os.stat(Home(sup.home).socket))


@pytest.mark.slow
def test_a_home_in_use_in_another_pid_namespace_is_refused_by_name(sup):
    require(*NEW_PID_NAMESPACE, "true")
    task = sup.client.run(["sleep", "900"])
    for _ in ("with its supervisor", "with only its worker"):
        command = [*NEW_PID_NAMESPACE, SUP, "tasks"]
        done = subprocess.run(
            command, env=sup.environment(), capture_output=True, text=True, timeout=DEADLINE
        )
        assert done.returncode == 1
        assert str(sup.home) in done.stderr and os.readlink("/proc/self/ns/pid") in done.stderr
        sup.connection.stop_supervisor()
    assert sup.client.kill(task).signal == "SIGTERM"


def test_a_home_whose_pid_namespace_has_gone_can_be_used_again(sup):
    require(*NEW_PID_NAMESPACE, "true")
    command = [*NEW_PID_NAMESPACE, SUP, "run", "sleep", "900"]
    subprocess.run(command, env=sup.environment(), check=True, timeout=DEADLINE)
    assert outcome(sup.client.wait("task_1", 30)) == ("failed", "lost", None, None)


@needs_linux
@pytest.mark.slow
def test_a_later_pid_namespace_with_the_same_number_is_another_boot(sup):
    sup.client.group("slow", parallel=1, paused=True)
    task = sup.client.run("true", group="slow")
    sup.connection.stop_supervisor()
    note = json.loads((lock := sup.home / "supervisor.lock").read_text())
    lock.write_text(json.dumps(note | {"init_start": note["init_start"] + 1}))
    assert sup.client.get(task).detail.startswith("held since")
    assert "task_1 is held since" in sup.spawn("wait", task.id).stderr.readline()


def test_a_home_with_tasks_on_another_host_is_refused_by_name(sup):
    task = sup.client.run(["sleep", "900"])
    sup.connection.stop_supervisor()
    kill_together(task.worker_pid, task.pid)
    alter_row(sup, task, phase={"boot": "another-boot pid:[1]"})
    lock = sup.home / "supervisor.lock"
    note = lock.read_text()
    lock.write_text(json.dumps(json.loads(note) | {"host": "build-box"}))
    for _ in range(2):
        error = refusal(sup.client.tasks)
        assert (error.code, "build-box" in error.message) == ("foreign_home", True)
    lock.write_text(note)


def test_a_newer_database_is_refused_by_name_and_left_alone(sup):
    sup.supervisor_pid()
    sup.connection.stop_supervisor()
    with database(sup) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (sup.home / "tasks.db").read_bytes()
    complaint = sup.cli("tasks", code=1).stderr
    assert f"{sup.home}/tasks.db has format 99" in complaint and "upgrade sup" in complaint
    assert (sup.home / "tasks.db").read_bytes() == before
    until(lambda: not sup.processes())


def test_a_newer_log_is_refused_by_name(sup):
    task = sup.client.wait(sup.client.run(["true"]), 30)
    task_file(sup, task, "log2.0").touch()
    error = refusal(sup.client.output, task)
    assert (error.code, str(task_file(sup, task, "")) in error.message) == ("version", True)


def test_a_newer_task_directory_is_refused_by_name_and_its_task_not_declared_lost(sup):
    task = sup.client.run(["sleep", "900"])
    mark = task_file(sup, task, "started.1")
    until(lambda: "main" in mark.read_text())
    sup.connection.stop_supervisor()
    original = mark.read_text()
    mark.write_text(original.replace('"format":1', '"format":99'))
    try:
        assert f"{mark.parent} has format 99" in sup.cli("kill", task.id, code=1, timeout=15).stderr
    finally:
        mark.write_text(original)
        sup.connection.stop_supervisor()
    assert sup.client.kill(task).status == "killed"


def test_a_supervisor_whose_socket_vanished_becomes_reachable_again(either_sup):
    sup = either_sup
    task, supervisor = sup.client.run(["sleep", "900"]), sup.supervisor_pid()
    os.unlink(daemon_status(sup.connection)["socket"])
    assert sup.cli("run", "-f", "echo", "again").stdout == "again\n"
    assert sup.supervisor_pid() == supervisor
    assert sup.client.kill(task).signal == "SIGTERM"


@pytest.mark.parametrize("name", ["long" * 40, "hömé with spaces"], ids=["long", "not ascii"])
def test_a_home_that_cannot_hold_a_socket_has_it_in_a_short_private_directory(sup, name):
    with another_home(sup, name) as other:
        socket = Path(daemon_status(other.client._connection, start=True)["socket"])
        try:
            assert len(bytes(socket)) <= 100
            assert (mode(socket.parent), socket.parent.stat().st_uid) == (0o700, os.getuid())
            socket.unlink()
            assert other.cli("run", "-f", "echo $SUP_HOME").stdout == f"{other.home}\n"
        finally:
            other.client._connection.stop_supervisor()
            socket.unlink(missing_ok=True)


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to give a directory away")
def test_a_directory_of_another_user_is_refused(sup):
    sup.home.mkdir()
    os.chown(sup.home, 12345, -1)
    assert f"{sup.home} is not a directory of yours" in sup.cli("run", "true", code=1).stderr
    assert list(sup.home.iterdir()) == []


def test_a_supervisor_whose_home_was_deleted_exits_and_waiters_are_told(either_sup):
    sup = either_sup
    task, _ = start(sup, "ready wait-for go say more")
    follower = sup.spawn("output", "-f", task.id)
    follower.stdout.readline()
    status = daemon_status(sup.connection)
    shutil.rmtree(sup.home)
    until(lambda: not alive([status["pid"], status["fork_server_pid"]]))
    assert "was deleted" in follower.communicate(timeout=DEADLINE)[1]
    assert is_alive(task.pid)
    (sup.work / "go").touch()
    until(lambda: not sup.processes())
    assert not sup.home.exists()


def test_a_task_of_a_moved_home_makes_no_new_one_at_the_old_path(sup):
    sup.client.run("until test -e go; do sleep 0.01; done; sup run true 2>said; touch over")
    sup.connection.stop_supervisor()
    sup.home.rename(sup.work / "moved")
    (sup.work / "go").touch()
    until((sup.work / "over").exists)
    assert "was moved or deleted" in (sup.work / "said").read_text() and not sup.home.exists()


def test_a_launch_keeps_the_end_of_a_large_log(sup):
    Home(sup.home).create()
    (log := sup.home / "supervisor.log").write_text("noise\n" * 200_000 + "the cause of the crash\n")
    sup.supervisor_pid()
    assert log.read_text().endswith("the cause of the crash\n") and log.stat().st_size < 300_000


def test_a_task_of_a_deleted_home_leaves_no_mark_on_a_new_one_at_the_same_path(sup):
    old, _ = start(sup, "ready wait-for go say stale exit 7")
    supervisor = sup.supervisor_pid()
    shutil.rmtree(sup.home)
    assert sup.cli("run", "echo fresh; sleep 900").stdout == f"{old.id}\n"
    until(lambda: not is_alive(supervisor))
    (sup.work / "go").touch()
    until(lambda: not is_alive(old.worker_pid))
    assert running_supervisor(sup)
    assert sup.printed(old.id, "fresh") == "fresh\n"
    assert sup.client.get(old.id).status == "running"


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_deleted_lock_ends_no_wait_and_no_queue(sup, is_stopped):
    first = sup.client.run("until [ -e go ]; do sleep 0.02; done")
    second, pid = sup.client.run(["true"], after=first), sup.supervisor_pid()
    events = sup.spawn("events", "--since", "0", "--follow")
    waiter = sup.spawn("wait", second.id)
    assert events.stdout.readline()
    if is_stopped:
        sup.connection.stop_supervisor()
    (sup.home / "supervisor.lock").unlink()
    holder = until(Home(sup.home).lock_holder)
    (sup.work / "go").touch()
    assert waiter.wait(DEADLINE) == 0 and events.poll() is None
    assert is_stopped or holder == pid or not is_alive(pid)
