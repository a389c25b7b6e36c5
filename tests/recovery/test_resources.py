"""Running out of disk, descriptors or processes, or reaching a limit, costs only the new task."""

import contextlib
import itertools
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DEADLINE, SUP, is_alive, until
from probes import alive, kill_both_daemons, outcome, refusal, require, start

from sup.supervisor import Client, SupError


@pytest.fixture
def small_disk(sup):
    """The home is on a disk of its own; the value fills it."""
    sup.home.mkdir()
    require("mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "sup-test", sup.home)

    def fill():
        with open(sup.home / "filler", "ab", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(4096))

    try:
        yield fill
    finally:
        try:
            sup.close()
        finally:
            subprocess.run(["umount", "--lazy", sup.home], check=True)


def test_a_full_disk_blocks_no_task_and_refuses_a_new_one(sup, small_disk):
    size = 4 * 2**20
    flood, _ = start(sup, f"ready wait-for go flood {size} exit 7")
    first_line = len(sup.client.output(flood).stdout)
    sleeper = sup.client.run(["sleep", "900"])
    small_disk()
    (sup.work / "go").touch()
    ended = sup.client.wait(flood, 30)
    assert outcome(ended) == ("failed", "exit", 7, None)
    assert ended.dropped_bytes > 0
    assert ended.dropped_bytes + len(sup.client.output(flood).stdout) == first_line + size
    # A short frame may still fit into the log's last block after longer ones were dropped, so there may be two gaps.
    gaps = [chunk.dropped for chunk in sup.client.stream(flood) if chunk.dropped]
    assert sum(gaps) == ended.dropped_bytes
    assert sup.client.output(flood, tail=1).dropped_bytes in itertools.accumulate(reversed(gaps))
    assert "no space left" in sup.cli("run", "touch", "ran", code=1).stderr
    assert [task["id"] for task in sup.json("tasks")] == [sleeper.id, flood.id]
    assert sup.client.kill(sleeper).status == "killed"
    sup.client.remove(flood)
    (sup.home / "filler").unlink()
    assert sup.client.wait(sup.client.run(["true"]), 30).status == "completed"
    assert not (sup.work / "ran").exists()


def test_output_that_a_full_disk_took_from_the_start_is_marked_while_the_task_runs(sup, small_disk):
    task = sup.client.run("until test -e go; do sleep 0.02; done; echo lost; sleep 900")
    follower = sup.spawn("output", "-f", task.id)
    small_disk()
    (sup.work / "go").touch()
    assert "(5 bytes) were dropped here" in follower.stderr.readline()
    assert sup.client.output(task).dropped_bytes == 5


def test_on_a_full_disk_an_exit_is_recorded_and_a_new_supervisor_can_kill_and_remove(sup, small_disk):
    ending, _ = start(sup, "ready wait-for go exit 7")
    sleeper = sup.client.run(["sleep", "900"])
    kill_both_daemons(sup)
    small_disk()
    (sup.work / "go").touch()
    until(lambda: not is_alive(ending.worker_pid))
    small_disk()
    assert outcome(sup.client.wait(ending, 30)) == ("failed", "exit", 7, None)
    assert sup.client.kill(sleeper).status == "killed"
    sup.client.remove(ending)
    small_disk()
    sup.kill_supervisor()
    assert [(task.id, task.status) for task in sup.client.tasks()] == [(sleeper.id, "killed")]


def test_output_is_kept_again_once_there_is_room_and_the_gap_is_told(sup, small_disk):
    task, _ = start(sup, "ready wait-for go flood 1000000 touch flooded wait-for room say again")
    small_disk()
    (sup.work / "go").touch()
    until(lambda: os.path.exists("flooded") and sup.client.get(task).dropped_bytes)
    (sup.home / "filler").unlink()
    (sup.work / "room").touch()
    ended, output = sup.client.wait(task, 30), sup.client.output(task)
    assert output.stdout.endswith("again\n")
    assert output.dropped_bytes == ended.dropped_bytes > 0


def start_limited(sup, limits):
    subprocess.run(
        ["bash", "-c", f"{limits}; exec sup daemon start"],
        env=sup.environment(),
        check=True,
        timeout=DEADLINE,
    )


@pytest.mark.slow
def test_running_out_of_descriptors_fails_the_new_task_only(sup):
    start_limited(sup, "ulimit -n 80")
    supervisor, tasks = sup.supervisor_pid(), []
    with pytest.raises(SupError, match="out of file descriptors") as caught:
        for _ in range(80):
            tasks.append(sup.client.run(["sleep", "900"]))
    assert outcome(caught.value.task) == ("failed", "start_failed", None, None)
    assert len(alive(task.pid for task in tasks)) == len(sup.client.tasks(live=True)) == len(tasks) > 0
    sup.client.kill(tasks[0])
    assert sup.client.wait(sup.client.run(["true"]), 30).status == "completed"
    assert sup.supervisor_pid() == supervisor


def test_too_many_clients_get_a_refusal_and_waits_leave_room_for_a_kill(sup):
    start_limited(sup, "ulimit -n 80")
    supervisor, task, refusals = sup.supervisor_pid(), sup.client.run(["sleep", "900"]), []

    def wait():
        with Client(sup.home) as client:
            try:
                return client.wait(task, DEADLINE).status
            except SupError as error:
                refusals.append(error)

    with ThreadPoolExecutor(100) as threads:
        waits = [threads.submit(wait) for _ in range(100)]
        until(lambda: len(refusals) >= 60)
        others = [sup.client.run(["sleep", "900"]) for _ in range(3)]
        late = refusal(sup.client.run, ["true"])
        assert "cannot start yet" in late.message and late.may_take_effect
        sup.cli("kill", task.id)
    assert "killed" in {each.result() for each in waits}
    assert {(error.code, "no file descriptor for another" in error.message) for error in refusals} == {
        ("limit", True)
    }
    assert sup.client.wait(late.task, DEADLINE).status == "completed"
    assert (sup.supervisor_pid(), len(alive(other.pid for other in others))) == (supervisor, 3)


@pytest.mark.slow
def test_a_low_soft_limit_on_descriptors_does_not_limit_the_supervisor(sup):
    start_limited(sup, "ulimit -Sn 32")
    tasks = [sup.client.run(["sleep", "900"]) for _ in range(20)]
    assert len(alive(task.pid for task in tasks)) == 20


@pytest.mark.slow
def test_running_out_of_processes_fails_the_new_task_only(sup):
    # The limit counts a user's processes and spares root, so sup runs as a user who has no others.
    user = 3_000_000 + os.getpid()
    reading = "+dac_read_search"  # the interpreter may be in root's home
    as_user = ["setpriv", f"--reuid={user}", f"--inh-caps={reading}", f"--ambient-caps={reading}"]
    require(*as_user, "prlimit", "--nproc=30", "true")
    sup.home.mkdir()
    os.chown(sup.home, user, -1)

    def cli(*arguments, limit=()):
        command = [*as_user, *limit, SUP, *arguments]
        return subprocess.run(
            command, env=sup.environment(), capture_output=True, text=True, timeout=DEADLINE
        )

    assert cli("daemon", "start", limit=["prlimit", "--nproc=24"]).returncode == 0
    try:
        pids = []
        while (done := cli("run", "--json", "sleep", "900")).returncode == 0 and len(pids) < 24:
            pids.append(json.loads(done.stdout)["pid"])
        assert "out of processes" in done.stderr
        assert json.loads(done.stdout)["reason"] == "start_failed"
        assert alive(pids) == pids != []
        assert cli("kill", "--all").returncode == 0
        assert alive(pids) == []
        assert cli("run", "-f", "echo", "again").stdout == "again\n"
    finally:
        cli("daemon", "stop", "--kill")
        until(lambda: not sup.processes())


def test_tasks_nest_eight_deep_unless_the_settings_allow_more(sup, monkeypatch):
    def child_of(token):
        monkeypatch.setenv("SUP_TOKEN", token)
        with Client(sup.home) as inside:
            task = inside.run("echo $SUP_TOKEN")
        return sup.printed(task, "\n").strip()

    token = ""
    for _ in range(8):
        token = child_of(token)
    error = refusal(child_of, token)
    assert error.code == "limit"
    assert "8 deep" in error.message and f"max_depth in {sup.config}" in error.message
    sup.config.write_text("max_depth = 9\n")
    child_of(token)
    assert (sup.client.get("last").id, sup.client.get("last").parent) == ("task_9", "task_8")


def test_the_running_limit_counts_live_tasks_only(sup):
    sup.config.write_text("max_running = 2\n")
    assert sup.client.wait(sup.client.run("sleep 900 &"), 30).leftovers == 1
    first, second = (sup.client.run(["sleep", "900"]) for _ in range(2))
    sup.client.pause(second)
    error = refusal(sup.client.run, ["true"])
    assert error.code == "limit"
    assert "2 tasks are running" in error.message and f"max_running in {sup.config}" in error.message
    sup.client.kill(first)
    assert sup.client.run(["true"]).id == "task_4"
