"""An agent is not done until its check passes."""

from dataclasses import replace

import pytest
from harness import DEADLINE, is_alive, until
from probes import refusal

from sup.protocol.jobspec import checked
from sup.supervisor.client.daemon import daemon_status
from sup.supervisor.client.queries import listing, select_all
from sup.supervisor.client.submit import job_spec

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
    assert [listing(sup.connection, 0, 0, **only).more for only in ({}, {"status": "failed"})] == [3, 1]
    assert listing(sup.connection, None, None).more == 0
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
        ({"keep": True}, "one-shot"),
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
