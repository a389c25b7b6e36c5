"""A table that is older than the tasks' files catches up with them, and runs nothing a second time."""

import shutil

import pytest
from harness import DEADLINE, is_alive, until
from probes import refusal, task_file

from sup.supervisor.client.queries import details


def back_up_table(sup):
    """Gives the function that restores it."""
    sup.connection.stop_supervisor()
    backup = {path: path.read_bytes() for path in sup.home.glob("tasks.db*")}

    def restore():
        sup.connection.stop_supervisor()
        for path, data in backup.items():
            path.write_bytes(data)

    return restore


def attempt_of(sup, task, attempt):
    return until(lambda: (now := sup.client.get(task)).attempt == attempt and now.pid and now)


def test_a_backup_that_is_restored_into_the_very_same_directory_holds_its_queue(sup):
    sup.client.group("one", parallel=1)
    first = sup.client.run("until [ -e go ]; do sleep 0.05; done", group="one")
    deploy = sup.client.run("echo deploy >> ran", group="one")
    sup.connection.stop_supervisor()
    (sup.work / "go").touch()
    until(lambda: not is_alive(first.worker_pid))
    backup = shutil.copytree(sup.home, sup.work / "backup", ignore=shutil.ignore_patterns("socket"))
    sup.client.wait(deploy, DEADLINE)
    sup.connection.stop_supervisor()
    until(lambda: not sup.processes())
    # The files that are still there are overwritten, so they keep their inodes, as the home does.
    shutil.rmtree(sup.home / "tasks")
    shutil.copytree(backup, sup.home, dirs_exist_ok=True)
    assert sup.client.get(deploy).detail.startswith("held since")
    assert (sup.work / "ran").read_text() == "deploy\n"
    assert len(list(sup.home.glob("stamp.*"))) == 1


def test_queued_rows_whose_tasks_have_started_since_catch_up_and_the_rest_are_held(sup):
    sup.client.group("one", parallel=1)
    sup.cli("group", "one", "--pause")
    ended, removed, running, waiting = (
        sup.client.run(f"echo {number} >> ran; {rest}", group="one", stdin=True)
        for number, rest in enumerate(["exit 3", "true", "cat", "true"])
    )
    restore = back_up_table(sup)
    sup.cli("group", "one", "--resume")
    running = attempt_of(sup, running, 1)
    sup.client.remove(removed.id, force=True)
    restore()
    shown = {task.id: task for task in sup.client.tasks()}
    assert (shown[ended.id].exit_code, shown[running.id].pid) == (3, running.pid)
    assert all(shown[task.id].detail.startswith("held since") for task in (removed, waiting))
    assert "is running" in refusal(sup.client.remove, running).message
    sup.client.kill(removed)
    sup.cli("group", "one", "--resume")
    assert sup.client.get(waiting).detail == "waiting for a slot in one"
    assert sup.client.kill(running).signal == "SIGTERM" and not is_alive(running.pid)
    sup.client.wait(waiting, DEADLINE)
    assert (sup.work / "ran").read_text().split() == ["0", "1", "2", "3"]


@pytest.mark.slow
def test_tasks_that_have_restarted_since_are_adopted_or_finished(sup):
    script = "echo >> {0}; [ $(wc -l < {0}) -lt 4 ] && exit 1; {1}"
    running = sup.client.run(script.format("a", "exec sleep 900"), restart="on-failure")
    ended = sup.client.run(script.format("b", "exit 0"), restart="on-failure")
    restore = back_up_table(sup)
    running = attempt_of(sup, running, 4)
    sup.client.wait(ended, DEADLINE)
    assert not task_file(sup, running, "started.1").exists()
    restore()
    shown = {task.id: (task.status, task.attempt) for task in sup.client.tasks()}
    assert shown == {running.id: ("running", 4), ended.id: ("completed", 4)}
    assert details(sup.connection, running).restarts == 3
    assert sup.client.kill(running).status == "killed" and not is_alive(running.pid)


def test_an_agent_that_was_resumed_since_is_adopted(sup, agents):
    task = agents.start("say first", keep=True)
    agents.rest(task)
    sup.client.kill(task)
    restore = back_up_table(sup)
    resumed = sup.client.resume(task)
    restore()
    found = sup.client.get(task)
    assert (found.status, found.attempt, found.pid, found.activity) == ("running", 2, resumed.pid, "idle")
    assert agents.ask(task, "say again").strip() == "again"
    assert sup.client.kill(task).status == "killed" and not is_alive(resumed.pid)
