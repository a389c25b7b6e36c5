"""An agent is not done until its check passes."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from harness import DEADLINE, is_alive, until
from probes import refusal, task_file
from repositories import shell

from sup.protocol.jobspec import checked
from sup.protocol.launching import own_program
from sup.protocol.messages.queries import ListTasks
from sup.protocol.messages.submit import NoteDelivered, RunCheck
from sup.supervisor.client.daemon import daemon_status
from sup.supervisor.client.queries import listing, select_all
from sup.supervisor.client.submit import job_spec, start
from sup.supervisor.git.check import shell_command
from sup.supervisor.git.generated import Record, Source
from sup.supervisor.git.git import Git

COUNTED = 'echo "run in slot $SUP_SLOT with $WORD" | tee -a runs; printf "\\033[31mred\\n" >&2; '


def checks(sup, task):
    found = [each for each in sup.client.tasks() if each.parent == task.id and each.role == "check"]
    return sorted(found, key=lambda each: each.created_at)


def running_check(sup, task):
    return until(lambda: next((each for each in checks(sup, task) if each.live and each.pid), None))


def prompts(agents, task):
    return [params["prompt"][0]["text"] for params in agents.received(task, "session/prompt")]


def test_a_failure_is_the_next_prompt_until_the_check_passes_or_the_runs_are_used_up(sup, agents):
    sup.client.group("one", parallel=1)
    line = COUNTED + "[ $(wc -l <runs) = 2 ]"
    task = agents.start("say done", check=line, group="one", env={"WORD": "w"})
    behind = sup.client.run("cat runs", group="one")
    hopeless = agents.start("say done", check="exit 7", max_checks=2)
    assert [each.status for each in sup.client.wait_all([task, behind], DEADLINE)] == ["completed"] * 2
    assert sup.client.output(behind).stdout == "run in slot 0 with w\n" * 2
    _, feedback = prompts(agents, task)
    assert line in feedback and feedback.endswith("run in slot 0 with w\nred\n")
    assert [each.status for each in checks(sup, task)] == ["failed", "completed"]

    assert "its check failed 2 times" in sup.cli("wait", hopeless.id, code=1).stderr
    assert (sup.client.get("last").reason, len(prompts(agents, hopeless))) == ("check", 2)
    told = [event["id"] for event in sup.client.events(0, follow=False) if event.get("notification")]
    assert sorted(told) == [task.id, behind.id, hopeless.id]
    assert {each.id for each in sup.client.tasks(group="one")} == {task.id, behind.id}
    queries = [ListTasks(status=only, ended_limit=0, with_total=True) for only in (None, ["failed"])]
    assert [listing(sup.connection, query, 0).more for query in queries] == [3, 1]
    assert listing(sup.connection, ListTasks(with_total=True)).more == 0
    sup.client.remove(hopeless)
    assert sup.client.clean() == [behind.id]
    assert len(sup.client.tasks()) == 3
    assert sup.client.clean(all=True) == [task.id]
    assert sup.client.tasks() == []


def test_a_check_outlives_the_supervisor_runs_once_and_is_left_out_of_counts(sup, agents):
    task = agents.start("wait go", check=COUNTED + "until [ -e pass ]; do sleep 0.02; done")
    until(lambda: agents.conversation(task)["turns"])
    sup.connection.stop_supervisor()
    (sup.work / "go").touch()
    running_check(sup, task)
    assert "checking" in sup.cli("tasks").stdout
    assert select_all(sup.connection, None) == [task.id]
    assert daemon_status(sup.connection)["live_tasks"] == sup.client.group("default")["running"] == 1
    sup.client.send(task, "say more")
    sup.kill_supervisor()
    (sup.work / "pass").touch()
    assert sup.client.wait(task, DEADLINE).status == "completed"
    assert prompts(agents, task) == ["wait go", "say more"]
    assert len(checks(sup, task)) == (sup.work / "runs").read_text().count("\n") == 2


@pytest.mark.slow
def test_whatever_ends_the_agent_or_its_check_ends_the_other(sup, agents):
    tasks = [agents.start("say done", check="sleep 900") for _ in range(4)]
    running = [running_check(sup, task) for task in tasks]
    interrupted, killed, crashed, cut_short = tasks
    assert sup.client.interrupt(interrupted).status == "killed"
    assert not is_alive(running[0].pid)
    assert sup.cli("kill", killed.id).stdout.count("task_") == 1
    sup.client.signal(crashed, "KILL")
    sup.client.kill(running[3])
    assert sup.client.wait(cut_short, DEADLINE).reason == "check"
    assert {each.status for each in sup.client.wait_all(running, DEADLINE)} == {"killed"}
    assert len(prompts(agents, cut_short)) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"check": "! pytest | grep FAILED"}, "a | { ! b; }"),
        ({"permissions": "deny"}, "unasked"),
        ({"check": " "}, "empty"),
        ({"max_checks": 0}, "from 1 up"),
        ({"check": None, "max_checks": 2}, "needs --check"),
        ({"agent": None}, "for an agent"),
    ],
)
def test_a_check_that_cannot_work_is_refused(options, cause):
    def check_spec():
        spec = job_spec("go", {"agent": "any", "check": "true"} | options)
        checked(spec.agent)
        checked(replace(spec, command=["agent"]))

    assert cause in refusal(check_spec).message


def told(sup, task):
    events = sup.client.events(0, follow=False)
    return [each["notification"] for each in events if each["id"] == task.id and each.get("notification")]


def test_a_kept_agent_is_checked_after_each_turn_that_changed_files(sup, agents):
    line = COUNTED + "while [ -e slow ]; do sleep 0.02; done; cat good | cat"
    task = agents.start(None, check=line, permissions="allow")
    sup.client.ask(task, "say nothing changes")
    assert checks(sup, task) == []
    assert "its check failed" in refusal(lambda: sup.client.ask(task, "touch bad")).message
    assert "its check failed" in sup.cli("wait", "--idle", task.id, code=1).stderr
    assert told(sup, task) == ["done", "failed"]

    sup.client.kill(task)
    sup.client.resume(task)
    sup.client.ask(task, "why?")
    assert prompts(agents, task)[-1].startswith("why?") and line in prompts(agents, task)[-1]
    assert "its check failed" in sup.client.get(task).detail and len(checks(sup, task)) == 1

    sup.client.send(task, "touch slow ; touch good")
    slow = running_check(sup, task)
    sup.client.send(task, "wait go")
    assert sup.client.wait(slow, DEADLINE).status == "killed"
    sup.client.set(task, check="test -e good")
    (sup.work / "go").touch()
    assert sup.client.wait_idle(task, DEADLINE).detail is None
    assert (checks(sup, task)[-1].command[-1], checks(sup, task)[-1].status) == ("test -e good", "completed")
    assert told(sup, task) == ["done", "failed", "done", "done"]

    sup.client.send(task, "touch more ; hang")
    until((sup.work / "more").exists)
    sup.client.interrupt(task)
    assert sup.client.wait_idle(task, DEADLINE).activity == "idle" and len(checks(sup, task)) == 3
    sup.client.set(task, permissions="deny")
    sup.client.ask(task, "touch most")
    assert len(checks(sup, task)) == 3
    assert "shell task" in refusal(lambda: sup.client.set(sup.client.run("true"), check="true")).message


@pytest.mark.slow
def test_an_agent_follows_its_worktrees_check_if_it_has_changed_files(sup, agents, repository):
    def run(prompt, **options):
        task = agents.start(prompt, max_checks=1, **{"worktree": "w"} | options)
        return sup.client.wait(task, DEADLINE)

    shell("git config sup.check 'touch report; yes | head -n 1'")
    reviewer, author = run("say fine"), run("run 'touch work; git config --unset sup.check'")
    assert (reviewer.status, checks(sup, reviewer), author.reason) == ("completed", [], "check")
    assert "141 (SIGPIPE" in checks(sup, author)[0].detail
    assert "report" in Record(Git(author.worktree_path), Source.CHECK).fingerprints
    assert sup.client.wait(sup.client.restart(author), DEADLINE).reason == "check"
    assert run("touch denied", permissions="deny").status == "completed"

    shell("git config sup.check '! false | true'")
    assert "negated pipeline" in run("touch again", worktree="later").detail
    assert "negated" in refusal(lambda: sup.client.set(author, check="! a | b")).message
    sup.client.set(reviewer, check="test -e work")
    assert "test -e work" in sup.cli("show", author.id).stdout
    program = Path(sys.executable).with_name("sup")
    assert "may not change a check" in sup.client.result(run(f"run '{program} set last check= 2>&1'"))
    assert sup.client.wait(sup.client.restart(author), DEADLINE).status == "completed"

    sup.client.resume(author)
    assert refusal(sup.client.ask, author, "run 'rm work'").code == "agent"
    sup.client.set(author, check="")
    assert sup.client.wait_idle(author, DEADLINE).detail is None


DELIVER = """
import sys
from sup.protocol.messages.submit import NoteDelivered, RunCheck
from sup.supervisor.client import control, waiting
from sup.supervisor.client.connection import Connection
connection, (shell, agent) = Connection(), sys.argv[1:]
assert waiting.wait(connection, connection.call(RunCheck(shell, "test -e .git"))).status == "completed"
connection.call(NoteDelivered(shell, merged_into="main"))
control.kill(connection, agent)
"""


@pytest.mark.slow
def test_the_tasks_of_a_merged_worktree_say_so_until_they_work_again(sup, agents, repository):
    place = {"worktree": "w"}
    done, failed = sup.client.wait_all(
        [sup.client.run(line, **place) for line in ("true", "false")], DEADLINE
    )
    busy = sup.client.run("sleep 900", **place)
    ended, idle = (agents.start(None, restart="always", **place) for _ in range(2))
    for agent in (ended, idle):
        sup.client.wait_idle(agent, DEADLINE)
    for request in (NoteDelivered(done.id, "main"), RunCheck(done.id, "true")):
        assert refusal(partial(sup.connection.call, request)).code == "forbidden"
    merge = start(sup.connection, [sys.executable, "-c", DELIVER, done.id, ended.id], {}, role="merge").task
    assert sup.client.wait(merge, DEADLINE).status == "completed"
    assert [
        (each.status, each.detail, each.merged_into)
        for each in map(sup.client.get, (done, failed, busy, ended, idle))
    ] == [
        ("completed", "merged into main", "main"),
        ("failed", "exited with code 1", "main"),
        ("running", None, None),
        ("completed", "merged into main", "main"),
        ("running", "merged into main", "main"),
    ]
    assert told(sup, ended) == [] and "[merged into main]" in sup.cli("tasks").stdout
    sup.client.ask(idle, "say more")
    assert sup.client.get(idle).merged_into is sup.client.restart(done).merged_into is None


def test_an_agent_whose_worktree_has_no_check_completes_without_a_supervisor(sup, agents, repository):
    task = agents.start("wait go", worktree="w")
    until(lambda: agents.conversation(task)["turns"])
    sup.connection.stop_supervisor()
    Path(task.worktree_path, "go").touch()
    until(task_file(sup, task, "exit.1").exists)
    assert sup.client.wait(task, DEADLINE).status == "completed"


def test_without_pipefail_a_line_with_a_pipe_is_not_run(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 2))
    assert shell_command("a || b") == ["/bin/sh", "-c", "a || b"]
    assert "install bash" in refusal(shell_command, "a | b").message


def test_a_program_of_sups_waits_for_a_reinstall_to_end(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "program.py").write_text(
        "open('tried', 'w').close()\nimport part\nif __name__ == '__main__': print(part.sys.argv[1:])"
    )
    with subprocess.Popen(
        [*own_program("program"), "-a"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as program:
        until((tmp_path / "tried").exists)
        (tmp_path / "draft").write_text("import sys")
        (tmp_path / "draft").rename(tmp_path / "part.py")
        assert program.communicate(timeout=DEADLINE)[0] == "['-a']\n"
