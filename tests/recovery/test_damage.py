"""A damaged database or task file gives a true row, or an error that names it, and removal leaves no secret."""

import os
import signal

import pytest
from harness import finished, is_alive, until
from probes import database, kill_together, outcome, refusal, start, task_file

from sup.supervisor.client.removal import remove_many


def zero_root_page(sup, name):
    with database(sup) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
    with open(sup.home / "tasks.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


@pytest.mark.parametrize("name", ["environments", "tasks", "specs", "events", "replays", "groups"])
def test_a_damaged_page_is_named_and_the_remedy_works(sup, name):
    finished(sup, ["true"])
    sup.connection.stop_supervisor()
    zero_root_page(sup, name)
    error = refusal(sup.client.run, "touch ran")
    assert (error.code, f"{sup.home}/tasks.db is damaged" in error.message) == ("storage", True)
    sup.cli("daemon", "stop")
    for path in sup.home.glob("tasks.db*"):
        path.rename(sup.work / path.name)
    assert sup.cli("run", "-f", "echo works").stdout == "works\n"
    assert not (sup.work / "ran").exists()


def test_one_damaged_row_leaves_the_others_alone_and_can_be_removed(sup):
    damaged, whole = finished(sup, "echo kept"), finished(sup, ["true"])
    until(lambda: not any(task.worker_pid for task in sup.client.tasks()))
    sup.connection.stop_supervisor()
    with database(sup) as connection:
        connection.execute("UPDATE tasks SET state = '{\"pha' WHERE number = 1")
    shown = {task["id"]: task["reason"] for task in sup.json("tasks")}
    assert shown == {damaged: "lost", whole: "exit"}
    assert sup.client.output(damaged).stdout == "kept\n"
    sup.cli("rm", damaged)
    assert [path.name for path in (sup.home / "tasks").iterdir()] == ["2"]


def test_a_running_task_with_a_damaged_row_is_adopted_or_else_keeps_its_files(sup):
    sup.client.group("paused", parallel=1)
    sup.cli("group", "paused", "--pause")
    adopted, restarting, tokenless = (
        sup.client.run("echo kept; cat", stdin=True, restart=policy) for policy in (None, "always", None)
    )
    queued = sup.client.run(["true"], group="paused")
    sup.printed(tokenless, "kept")
    sup.connection.stop_supervisor()
    with database(sup) as connection:
        connection.execute("UPDATE tasks SET state = 'junk' WHERE number != 3")
        connection.execute("UPDATE specs SET origin = 'junk' WHERE number = 3")
    assert sup.client.get(queued).reason == "lost"
    assert "is running" in refusal(sup.client.remove, adopted).message
    assert sup.client.kill(adopted).status == "killed" and not is_alive(adopted.pid)
    sup.client.send(restarting, eof=True)
    until(lambda: (task := sup.client.get(restarting)).attempt == 2 and task.pid)
    for act in (sup.client.kill, sup.client.remove):
        assert f"`kill {tokenless.worker_pid}`" in refusal(act, tokenless).message
    assert sup.client.output(tokenless.id).stdout == "kept\n"
    os.kill(tokenless.worker_pid, signal.SIGTERM)
    until(lambda: not is_alive(tokenless.worker_pid))
    sup.client.remove(tokenless)


def test_a_directory_that_cannot_be_made_is_named(sup):
    sup.supervisor_pid()
    (sup.home / "tasks").rmdir()
    (sup.home / "tasks").symlink_to("nowhere")
    message = refusal(sup.client.run, ["true"]).message
    assert f"{sup.home}/tasks/1: " in message and "must be yours to write" in message


def test_a_task_does_not_run_with_a_damaged_environment(sup):
    sup.cli("group", "default", "--pause")
    task = sup.client.run("touch ran")
    sup.connection.stop_supervisor()
    with database(sup) as connection:
        connection.execute("UPDATE environments SET variables = replace(variables, 'PATH', 'PAT_')")
    sup.cli("group", "default", "--resume")
    failed = sup.client.wait(task, 30)
    assert (failed.reason, "damaged" in failed.detail) == ("start_failed", True)
    assert not (sup.work / "ran").exists()
    assert sup.client.wait(sup.client.run(["true"]), 30).status == "completed"


def test_a_damaged_exit_record_is_no_outcome_and_causes_no_second_run(sup):
    damages = ["{}", "null", '{"format": 1}', "\0" * 99]
    tasks = [start(sup, "ready wait-for go", restart="on-failure")[0] for _ in damages]
    sup.connection.stop_supervisor()
    (sup.work / "go").touch()
    for task, damage in zip(tasks, damages, strict=True):
        until(lambda task=task: not is_alive(task.worker_pid))
        task_file(sup, task, "exit.1").write_text(damage)
    for lost in sup.client.wait_all(tasks, 30):
        assert (lost.reason, lost.attempt, "exit record is damaged" in lost.detail) == ("lost", 1, True)


def test_a_task_whose_files_cannot_be_read_is_named_and_goes_on_once_they_can(sup):
    task = sup.client.run(["sleep", "900"])
    sup.connection.stop_supervisor()
    obstacle = task_file(sup, task, "exit.1")
    obstacle.mkdir()
    error = refusal(sup.client.kill, task)
    assert (error.code, str(obstacle) in error.message) == ("storage", True)
    assert sup.client.get(task).status == "running"
    obstacle.rmdir()
    kill_together(task.worker_pid)
    assert outcome(sup.client.wait(task, 30)) == ("failed", "lost", None, None)


def test_a_removed_tasks_environment_and_input_are_in_no_file(sup, agents):
    def holders():
        files = [path for path in sup.home.rglob("*") if path.is_file()]
        return [path.name for path in files if b"hunter2" in path.read_bytes()]

    shell = sup.json("run", "--stdin", "--env", "A=hunter2a", "cat >/dev/null", env={"B": "hunter2b"})["id"]
    sup.client.send(shell, "hunter2c" * 2000, eof=True)
    agent = agents.start("say hunter2d")
    sup.client.wait_all([shell, agent], 30)
    assert holders()
    remove_many(sup.connection, [shell, agent], force=True)
    assert holders() == []
    assert (sup.home / "tasks.db-wal").stat().st_size >= 2**20  # The room for a full disk is still there.
