"""After a night, the table says what each agent needs, and a prompt sets any of them to work again."""

import json
import shlex
from pathlib import Path

import pytest
from agents import script, update
from harness import DEADLINE, until
from probes import refusal
from repositories import shell

from sup.protocol.messages.queries import MarkSeen

COST = update("usage_update", used=1, size=9, cost={"amount": 0.25, "currency": "USD"})
NOTHING = {"files": 0, "added": 0, "removed": 0}


def rows(sup, *options):
    lines = sup.cli("tasks", *options).stdout.splitlines()
    return {line.split()[0]: " ".join(line.split()) for line in lines[1:]}


def standing(sup, task):
    task = sup.client.get(task)
    return task.changes and task.changes["added"], task.check_outcome


@pytest.mark.slow
def test_the_work_of_an_agent_that_fails_is_counted(sup, agents, repository):
    work = ("run", "seq 2 > new")
    tasks = [
        agents.start(script(work, "error 1 broken"), worktree="broken"),
        agents.start(script(work, "tool read x", "hang"), worktree="spent", max_steps=1),
    ]
    assert [task.reason for task in sup.client.wait_all(tasks, DEADLINE)] == ["agent_error", "budget"]
    assert all("attention +2 -0" in rows(sup)[task.id] for task in tasks)


@pytest.mark.slow
def test_an_agent_that_has_changed_nothing_is_not_announced_as_work_that_is_done(sup, agents, repository):
    alone = agents.finish("say which?", worktree="alone", check="true")
    lines = ["say which?", "touch new", "error 1 broken"]
    options = {"agent": alone.agent, "worktree": "w{#}", "check": "true", "group": "night", "parallel": 2}
    batch = sup.client.wait_all(sup.client.run_each(lines, "{}", **options), DEADLINE)
    assert "review (no changes)" in rows(sup, "--type", "agent")[batch[0].id]
    stored = map(json.loads, sup.cli("events", "--since", "0", "--no-follow").stdout.splitlines())
    assert [event["summary"] for event in stored if "notification" in event] == [
        "ended without changes; read its answer",
        "the batch in night has ended: 2 completed, 1 failed; 1 of the completed changed nothing",
    ]


@pytest.mark.slow
def test_the_table_lists_all_needs_first_and_folds_what_has_passed(sup, agents, repository):
    work = script(("run", "seq 3 > new"), "tool read x", COST, ("say", "All \x1b[2J done."))
    done = agents.start(work, worktree="done", check="true")
    moved = agents.start("run 'git mv file other'", worktree="moved")
    broken = agents.start("run 'echo > new'", worktree="broken", check="false", max_checks=1)
    reader = agents.start("say fine", worktree="reader", permissions="deny")
    sup.client.wait_all([done, moved, broken, reader], DEADLINE)
    assert "review (no changes)" in rows(sup)[reader.id]
    sup.connection.call(MarkSeen([reader.id]))
    cut = agents.start("touch new ; say begun ; hang", worktree="cut")
    agents.said(cut, "begun")
    sup.client.kill(cut)
    asking = agents.rest(agents.start("ask ls"))
    tries = [sup.client.wait(sup.client.push(moved), DEADLINE) for _ in range(2)]
    sup.client.wait_all([sup.client.run("true") for _ in range(10)], DEADLINE)

    table = rows(sup)
    (failed_check,) = [task.id for task in sup.client.tasks(status="failed") if task.parent == broken.id]
    assert list(table)[:4] == [asking.id, broken.id, failed_check, cut.id]
    assert " answer needs input " in table[asking.id] and "attention +1 -0" in table[broken.id]
    assert "done review +3 -0, check passed" in table[done.id]
    assert "review 1 file, no check" in table[moved.id] and "review (not counted)" in table[cut.id]
    assert len(table) == 7 + 10 + 1 and reader.id not in table
    assert [each.id in table for each in tries] == [False, True]
    assert len(rows(sup, "--all")) == len(sup.json("tasks")) == 6 + 4 + 10

    table = rows(sup, "--type", "agent")
    assert "0.25 USD" in table[done.id] and table[done.id].endswith("All \\x1b[2J done.")
    shown = sup.cli("show", done.id).stdout.splitlines()
    fields = [" ".join(line.split()) for line in shown if line.startswith(("cost  ", "changes  "))]
    assert fields == ["changes 1 file, +3 -0", "cost 0.25 USD"]
    assert "nothing (no changes)" in table[reader.id]
    assert table["Total"].endswith("6 agents above: 0.25 USD, without 5 that reported no cost.")
    assert sup.client.select(status="needs_input") == [asking.id]
    assert list(rows(sup, "--status", "needs_input,killed")) == [asking.id, cut.id]

    merge = sup.client.wait(sup.client.merge(done), DEADLINE)
    table = rows(sup, "--status", "completed,failed")
    assert merge.status == "completed" and merge.id not in table and done.id not in table
    assert "nothing (merged)" in rows(sup, "--all")[done.id]
    assert "was merged or removed" in refusal(sup.client.send, done, "more").message
    shell("git -C .sup/worktrees/moved commit -qm moved --allow-empty; git merge -q --no-edit moved")
    sup.client.clean()
    assert sup.client.get(moved).changes == NOTHING


@pytest.mark.slow
def test_a_count_follows_interrupts_resumes_and_the_other_tasks_of_the_worktree(sup, agents, repository):
    first = agents.finish("say nothing", worktree="w")
    assert first.changes == NOTHING
    writer = agents.start("run 'seq 2 > new' ; wait go", worktree="w", keep=True, check="true")
    agents.said(writer, "exit 0")
    until(lambda: sup.client.get(first).changes is None)
    sup.client.interrupt(writer)
    until(lambda: standing(sup, writer) == standing(sup, first) == (2, "unchecked"))
    agents.ask(writer, ("run", "seq 4 > new"))
    assert standing(sup, writer) == standing(sup, first) == (4, "passed")
    assert agents.ask(first, "say read") == "read\n"
    assert sup.client.get(first).attempt == 2 and standing(sup, writer) == (4, "passed")
    sup.client.wait(sup.client.run("echo more >> new", worktree="w"), DEADLINE)
    assert standing(sup, writer) == standing(sup, first) == (4, "unchecked")


@pytest.mark.slow
def test_no_count_hides_what_is_written_after_it(sup, agents, repository):
    go = sup.work / "go"
    late = f"until [ -e {go} ]; do sleep 0.05; done; seq 2 > new"
    lines = {
        "command": ("run", shlex.join(["sup", "run", late])),
        "agent": ("run", shlex.join(["sup", "run", "--agent", "scripted", "--keep", script(("run", late))])),
        "leftover": ("detach", late),
    }
    tasks = [
        agents.start(script(line), worktree=name, keep=name == "command") for name, line in lines.items()
    ]
    sup.client.wait_all(tasks[1:], DEADLINE)
    until(lambda: agents.conversation(tasks[0])["turns"] == 1 and sup.client.get(tasks[0]).activity == "idle")
    assert [sup.client.get(task).changes for task in tasks] == [None] * 3
    go.touch()
    # The kept agent hears of its command's end, and counts again after that turn.
    until(lambda: sup.client.get(tasks[0]).changes == {"files": 1, "added": 2, "removed": 0})


def test_a_count_has_what_the_check_wrote_and_no_verdict_of_another_check(sup, agents, repository):
    shell("echo one > tracked; git add tracked; git commit -qm tracked")
    task = agents.finish("say nothing", worktree="w", check="echo two >> tracked")
    assert standing(sup, task) == (1, "passed")
    assert sup.client.set(task, check="false").check_outcome == "unchecked"
    assert sup.client.set(task, check="").check_outcome == "none"


def test_a_prompt_resumes_no_agent_whose_worktree_is_being_merged(sup, agents, repository):
    agent = agents.finish("touch new", worktree="w")
    sup.client.set(agent, check=f"until [ -e {Path.cwd()}/go ]; do sleep 0.05; done")
    sup.client.merge(agent)
    assert "while a merge of its worktree is under way" in refusal(sup.client.send, agent, "more").message
    assert sup.client.get(agent).attempt == 1
