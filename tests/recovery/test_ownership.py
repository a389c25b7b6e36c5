"""Files and processes count as a task's only where that is proved, whatever was done to the home."""

import shutil
from functools import partial
from pathlib import Path

import psutil
import pytest
from harness import Sup, finished, is_alive, until
from probes import (
    alive,
    database,
    is_stopped,
    kill_both_daemons,
    kill_together,
    outcome,
    refusal,
    start,
    task_file,
)


@pytest.fixture
def second(sup):
    """A harness for a home beside the first, which the test makes by a copy or a move."""
    other = Sup(sup.home.parent / "second", sup.home.parent / "second-work", sup.config)
    yield other
    other.close()


def copy_home(sup, second):
    shutil.copytree(sup.home, second.home, ignore=shutil.ignore_patterns("socket"))


def lose_table(sup):
    sup.connection.stop_supervisor()
    for path in sup.home.glob("tasks.db*"):
        path.unlink()


def test_a_number_whose_directory_exists_is_skipped_and_the_directory_outlives_a_clean(sup):
    old = finished(sup, "echo old")
    lose_table(sup)
    notes = sup.home / "tasks" / "2" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    done = sup.cli("run", "-f", "echo new; exit 3", code=3)
    assert (old, done.stdout, sup.client.get("last").id) == ("task_1", "new\n", "task_3")
    sup.cli("clean", "--all")
    assert sorted(path.name for path in (sup.home / "tasks").iterdir()) == ["1", "2"]
    assert [path.name for path in notes.parent.iterdir()] == ["notes.txt"]


def test_a_directory_that_appears_while_a_task_is_queued_is_neither_used_nor_deleted(sup):
    sup.cli("group", "default", "--pause")
    tasks = [sup.client.run("touch ran") for _ in range(2)]
    for task in tasks:
        task_file(sup, task, "").mkdir()
        task_file(sup, task, "prompt.txt").write_text("mine")
    sup.client.kill(tasks[0])
    sup.cli("group", "default", "--resume")
    failed = sup.client.wait(tasks[1], 30)
    assert (failed.reason, "did not make" in failed.detail) == ("start_failed", True)
    sup.cli("clean", "--all")
    assert sup.client.tasks() == [] and not (sup.work / "ran").exists()
    assert [path.name for path in (sup.home / "tasks").glob("*/*")] == ["prompt.txt"] * 2


@pytest.mark.parametrize("is_of_0_1", [False, True])
def test_a_restored_table_does_not_take_another_tasks_files(sup, is_of_0_1):
    sup.cli("group", "default", "--pause")
    task = sup.client.run("echo restored; exit 3")
    sup.connection.stop_supervisor()
    backup = {path: path.read_bytes() for path in sup.home.glob("tasks.db*")}
    lose_table(sup)
    assert finished(sup, "echo other") == task.id
    sup.connection.stop_supervisor()
    if is_of_0_1:
        next(task_file(sup, task, "").glob("token.*")).unlink()
    for path, data in backup.items():
        path.write_bytes(data)
    assert sup.cli("output", task.id).stdout == ""
    sup.cli("group", "default", "--resume")
    assert sup.client.wait(task, 30).exit_code == 3
    assert sup.client.output(task).stdout == "restored\n"
    sup.client.remove(task)
    (aside,) = (sup.home / "tasks").iterdir()
    assert any(b"other" in path.read_bytes() for path in aside.iterdir())


def test_a_directory_of_0_1_loses_only_the_files_that_sup_made(sup):
    task = sup.client.get(finished(sup, "echo old"))
    until(lambda: sup.client.get(task).worker_pid is None)
    next(task_file(sup, task, "").glob("token.*")).unlink()
    task_file(sup, task, "notes.txt").write_text("mine")
    sup.client.remove(task)
    assert [path.name for path in task_file(sup, task, "").iterdir()] == ["notes.txt"]


def test_another_tasks_log_is_not_shown_though_its_token_was_left_behind(sup):
    first, other = (sup.client.get(finished(sup, f"echo {word}")) for word in ("one", "two"))
    until(lambda: not any(task.worker_pid for task in sup.client.tasks()))
    emptied, source = task_file(sup, first, ""), task_file(sup, other, "")
    for path in list(emptied.iterdir()):
        path.unlink()
    for path in (*source.glob("log1.*"), source / "written"):
        shutil.copy(path, emptied)
    assert f"{emptied} has no token" in refusal(sup.client.output, first.id).message
    shutil.copy(source / "started.1", emptied)
    output = sup.client.output(first.id)
    assert (output.stdout, output.dropped_bytes) == ("", 4)


def test_a_copy_of_a_home_signals_nothing_and_starts_nothing(sup, second):
    sup.cli("group", "one", "--parallel", "1")
    running = sup.client.run("echo ran >> count; read line", stdin=True, group="one", restart="always")
    queued = sup.client.run("echo queued >> count", group="one")
    until((sup.work / "count").exists)
    copy_home(sup, second)
    worker = psutil.Process(running.worker_pid)
    worker.suspend()
    try:
        assert [task.status for task in second.client.tasks()] == ["running", "queued"]
        assert "the home was moved or copied" in second.client.get(queued.id).detail
        for act in (second.client.kill, second.client.pause, partial(second.client.remove, force=True)):
            error = refusal(act, running.id)
            assert (error.code, f"`kill {worker.pid}`" in error.message) == ("foreign_home", True)
        assert is_stopped(worker.pid)  # Not even a SIGCONT has reached it.
    finally:
        worker.resume()
    second.client._connection.stop_supervisor()
    # The original's next attempt carries the same token, and the copy's worker is dead by then.
    sup.client.send(running, "end")
    again = until(lambda: (task := sup.client.get(running)).attempt == 2 and task.pid and task)
    until(lambda: not is_alive(running.worker_pid))
    lost = second.client.get(running.id)
    assert (outcome(lost), lost.attempt) == (("failed", "lost", None, None), 1)
    assert second.client.get(queued.id).status == "queued"
    assert is_alive(again.pid) and sup.client.get(running).attempt == 2
    sup.client.kill(running)
    assert (sup.work / "count").read_text().count("queued") == 1


@pytest.mark.parametrize("has_supervisor", [True, False])
@pytest.mark.slow
def test_a_moved_home_holds_its_queue_and_otherwise_works(sup, second, has_supervisor):
    sup.cli("group", "one", "--parallel", "1")
    running = sup.client.run(["cat"], stdin=True, group="one")
    queued = sup.client.run("echo ran", group="one")
    supervisor = sup.supervisor_pid()
    if not has_supervisor:
        sup.connection.stop_supervisor()
    sup.home.rename(second.home)
    assert second.cli("run", "-f", "echo $SUP_HOME").stdout == f"{second.home}\n"
    assert outcome(second.client.kill(running.id)) == ("killed", "requested", None, "SIGTERM")
    assert second.client.get(queued.id).status == "queued"
    second.cli("group", "one", "--resume")
    assert second.client.wait(queued.id, 30).status == "completed"
    assert not is_alive(supervisor) and not sup.home.exists()


@pytest.mark.parametrize("name", ["lock", "started.1"])
def test_a_live_worker_is_adopted_though_one_of_its_files_is_gone(sup, name):
    task = sup.client.run(["cat"], stdin=True)
    until(lambda: "main" in task_file(sup, task, "started.1").read_text())
    sup.connection.stop_supervisor()
    task_file(sup, task, name).unlink()
    sup.client.send(task, "alive", eof=True)
    assert sup.client.wait(task, 30).status == "completed"


def test_the_first_answer_after_a_recovery_is_true(sup):
    ended, _ = start(sup, "ready wait-for go exit 7")
    lost, orphans = start(sup, "child [ setsid ready sleep ] ready sleep", 2)
    kill_both_daemons(sup)
    kill_together(lost.worker_pid)
    (sup.work / "go").touch()
    until(lambda: not is_alive(ended.worker_pid))
    shown = {task["id"]: task["reason"] for task in sup.json("tasks")}
    assert (shown, alive(orphans)) == ({ended.id: "exit", lost.id: "lost"}, [])


def test_ends_keep_their_order_when_the_clock_was_set_back(sup):
    first = finished(sup, ["true"])
    sup.connection.stop_supervisor()
    with database(sup) as connection:
        ahead = "2999-01-01T00:00:00.000Z"
        paths = "'$.phase.ending.ended_at', ?1, '$.phase.then.ending.ended_at', ?1"
        connection.execute(f"UPDATE tasks SET ended_at = ?1, state = json_replace(state, {paths})", [ahead])
    later = finished(sup, ["true"])
    assert [task.id for task in sup.client.tasks()] == [later, first]
    assert sup.client.wait_any([later, first], 30).id == first
    until(lambda: not any(task.worker_pid for task in sup.client.tasks()))
    sup.cli("clean")
    assert sup.client.tasks() == []


def test_ends_that_no_supervisor_saw_keep_their_order(sup):
    tasks = [start(sup, f"ready wait-for go{number}")[0] for number in range(3)]
    sup.connection.stop_supervisor()
    for number in (1, 2, 0):
        Path(f"go{number}").touch()
        until(task_file(sup, tasks[number], "exit.1").exists)
    assert [task.id for task in sup.client.tasks()] == [tasks[number].id for number in (0, 2, 1)]


def test_a_mistyped_name_gets_the_likely_one(sup):
    finished(sup, ["true"], name="api")
    assert "did you mean api?" in refusal(sup.client.get, "ap").message
    assert "did you mean" not in refusal(sup.client.get, "web").message
