"""A worktree's setup as a task, and the worktrees that outlast their tasks."""

import contextlib
import os
import sqlite3

import pytest
from harness import DEADLINE, until
from probes import refusal
from repositories import shell

from sup.supervisor.daemon.store.migrations import migrate_rows_of_2

COMMIT = "echo new >file && git commit -qam precious"


def setups(sup):
    return [task for task in sup.client.tasks() if task.role == "setup"]


def test_tasks_wait_for_one_setup_and_do_not_start_if_it_fails(sup, repository):
    gate = repository.parent / "gate"
    os.mkfifo(gate)
    line = f"echo $WORD >>made; exit $(cat {gate})"
    shell(f"git config sup.worktreeSetup '{line}'")
    first = sup.cli("run", "--worktree", "w", "--env", "WORD=a", "touch ran")
    assert "the setup of its worktree" in first.stderr
    second = sup.client.run("touch ran", worktree="w")
    (setup,) = setups(sup)
    assert (setup.parent, setup.description) == (first.stdout.strip(), f"setup: {line}")
    gate.write_text("3")
    assert {task.reason for task in sup.client.wait_all([setup.parent, second], DEADLINE)} == {"dependency"}

    again = sup.client.run("cat made; test ! -e ran", worktree="w", env={"WORD": "b"})
    sup.kill_supervisor()
    gate.write_text("0")
    assert sup.client.wait("last", DEADLINE).status == "completed"
    assert sup.client.output(again).stdout == "a\nb\n"
    for task in (sup.client.run("true", worktree="w"), sup.client.rerun(again)):
        assert sup.client.wait(task, DEADLINE).status == "completed"
    assert len(setups(sup)) == 2
    sup.client.clean(all=True)
    until(lambda: sup.client.tasks() == [])


def test_the_program_of_a_setup_loads_none_of_the_tasks_modules(sup, repository):
    shell("echo 'raise SystemExit(9)' >json.py; git add .; git commit -qm json")
    shell("git config sup.worktreeSetup 'echo $PYTHONPATH >made'")
    task = sup.client.wait(sup.client.run("cat made", worktree="w", env={"PYTHONPATH": "."}), DEADLINE)
    assert (task.status, sup.client.output(task).stdout) == ("completed", ".\n")


def test_a_worktree_that_an_earlier_attempt_had_is_said_to_be_gone(sup, repository):
    task = sup.client.wait(sup.client.run("true", worktree="w"), DEADLINE)
    shell(f"git worktree remove {task.worktree_path}")
    assert "was merged or removed" in refusal(sup.client.restart, task).message
    assert "is gone" in refusal(sup.client.diff, task).message


@pytest.mark.slow
def test_a_kept_worktree_is_looked_at_again_until_it_is_merged_or_discarded(sup, repository):
    merged, dropped, direct = (
        sup.client.wait(
            sup.client.run(f"echo {name} > src/code; {COMMIT}", worktree=name, name=f"{name}-task"), DEADLINE
        )
        for name in ("merged", "dropped", "direct")
    )
    assert "Removed the worktree" in sup.cli("rm", "--discard", direct.id).stdout
    assert sup.client.clean(all=True) == []
    sup.cli("rm", merged.id, dropped.id)
    sup.connection.stop_supervisor()
    kept = sup.cli("clean").stdout
    assert kept.count("unmerged commit") == 2 and "`sup rm --discard NAME`" in kept
    shell("git merge -q merged")
    assert f"Removed the worktree {merged.worktree_path}" in sup.cli("clean").stdout
    assert refusal(sup.client.remove, "dropped-task").code == "not_found"
    sup.client.remove("dropped-task", discard=True)
    assert refusal(sup.client.remove, dropped, discard=True).code == "not_found"
    assert sup.cli("clean").stdout == "Removed 0 tasks.\n"
    assert shell("git branch --format='%(refname:short)'; git worktree list | wc -l").split() == ["main", "1"]


def test_setups_that_format_2_stored_still_run(sup, repository):
    shell("git config sup.worktreeSetup 'echo set > .env'")
    sup.client.group("held", parallel=2, paused=True)
    options = {"worktree": "w", "group": "held"}
    tasks = [sup.client.run("cat .env", **options)]
    tasks += sup.client.run_each(["a"], "cat .env", **options | {"worktree": "{}"})
    sup.connection.stop_supervisor()
    with contextlib.closing(sqlite3.connect(sup.home / "tasks.db")) as database, database:
        change = "UPDATE specs SET spec = replace(spec, '.git.setup', ?) WHERE number = ? AND spec LIKE '%.git.setup%'"
        assert (
            database.executemany(change, [(".worktrees.setup", 1), (".worktrees.planning", 2)]).rowcount == 2
        )
        migrate_rows_of_2(database)
    sup.client.group("held", paused=False)
    assert [sup.client.output(task).stdout for task in sup.client.wait_all(tasks, DEADLINE)] == ["set\n"] * 2
