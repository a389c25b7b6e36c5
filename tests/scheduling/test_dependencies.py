"""`--after` and `sup rerun`."""

import contextlib
import os
import signal
import threading

import psutil
import pytest
from harness import DEADLINE, finished, is_alive, until
from probes import kill_both_daemons, outcome, refusal

from sup.protocol.taskfiles import TaskFiles
from sup.supervisor import SupError
from sup.supervisor.client.waiting import pending_permissions


def test_a_task_starts_when_all_that_it_is_after_have_completed(sup):
    done = finished(sup, "true")
    first, second = (sup.client.run(["cat"], stdin=True, name=name) for name in ("one", "two"))
    started = sup.cli("run", "--after", "one", "--after", "3", "--after", done, "--after", "2", "echo ran")
    assert started.stderr == "sup: task_4 is waiting for task_2, task_3\n"
    assert sup.client.get(4).after == [first.id, second.id, done]
    sup.client.send(first, eof=True)
    sup.client.wait(first, DEADLINE)
    sup.client.remove(first)
    sup.kill_supervisor()
    assert (sup.client.get(4).status, sup.client.get(4).detail) == ("queued", "waiting for task_3")
    sup.client.send(second, eof=True)
    assert sup.client.wait(4, DEADLINE).status == "completed"
    assert sup.client.output(4).stdout == "ran\n"


@pytest.mark.parametrize("fate", ["failed", "killed"])
def test_a_failure_goes_down_the_whole_chain_at_once(sup, fate):
    slow, first = sup.client.run(["sleep", "900"]), sup.client.run("read; exit 3", stdin=True)
    second = sup.client.run("touch ran", after=[slow, first], restart="always")
    third = sup.client.run("touch ran", after=second)
    sup.client.send(first, "") if fate == "failed" else sup.client.kill(first)
    assert "not started: task_3 ended as failed" in sup.cli("wait", third.id, code=1).stderr
    second = sup.client.get(second)
    assert outcome(second) == ("failed", "dependency", None, None)
    assert second.detail == f"not started: task_2 ended as {fate}"
    assert outcome(refusal(sup.client.run, "touch ran", after=first).task) == (
        "failed",
        "dependency",
        None,
        None,
    )
    assert not (sup.work / "ran").exists()


def test_a_queued_task_waits_for_a_dependency_that_had_completed_and_is_restarted(sup):
    sup.cli("group", "slow", "--parallel", "1", "--pause")
    build = finished(sup, "if ! mkdir built; then until test -e go; do sleep 0.01; done; touch rebuilt; fi")
    test = sup.client.run("test -e rebuilt", after=build, group="slow")
    sup.client.restart(build)
    sup.cli("group", "slow", "--resume")
    assert (sup.client.get(test).status, sup.client.get(test).detail) == ("queued", f"waiting for {build}")
    (sup.work / "go").touch()
    assert sup.client.wait(test, DEADLINE).status == "completed"
    assert f"1 later task ({test.id}) started on the earlier outcome" in sup.cli("restart", build).stderr
    for selecting in (sup.client.kill_all, sup.client.clean, sup.client.select):
        assert refusal(selecting, status=[]).code == "invalid"


def test_a_task_with_two_failed_dependencies_names_the_one_that_is_left(sup):
    one, two = (finished(sup, f"! mkdir {name}") for name in ("one", "two"))
    last = refusal(sup.client.run, "true", after=[one, two]).task
    assert last.detail == f"not started: {one} ended as failed"
    sup.client.restart(one)
    assert sup.client.get(last).detail == f"not started: {two} ended as failed"
    assert f"{two} ended as failed" in sup.cli("restart", last.id, code=1).stderr
    sup.client.restart(two)
    assert sup.client.wait(last, DEADLINE).status == "completed"


def test_a_dependency_that_completed_with_no_supervisor_counts_though_it_is_cleaned_away(sup):
    first = sup.client.run("until test -e go; do sleep 0.01; done")
    second = sup.client.run("true", after=first)
    kill_both_daemons(sup)
    (sup.work / "go").touch()
    until(lambda: not is_alive(first.worker_pid))
    assert first.id in sup.client.clean()
    until(lambda: not sup.client.tasks(live=True))
    assert sup.client.tasks(status="failed") == []
    assert any(
        (event["id"], event["status"]) == (second.id, "completed")
        for event in sup.client.events(0, follow=False)
    )


def test_a_waiting_task_holds_no_slot_and_can_be_started_or_killed(sup):
    sup.client.group("gpu", parallel=1)
    gate = sup.client.run(["cat"], stdin=True)
    forced, killed = (sup.client.run("echo ran >> count", after=gate, group="gpu") for _ in range(2))
    finished(sup, "true", group="gpu")
    assert sup.client.wait(sup.client.resume(forced), DEADLINE).status == "completed"
    assert outcome(sup.client.kill(killed)) == ("killed", "requested", None, None)
    sup.client.send(gate, eof=True)
    sup.client.wait_all(timeout=DEADLINE)
    assert (sup.work / "count").read_text() == "ran\n"


@pytest.mark.slow
def test_an_unknown_dependency_or_too_many_leave_no_task(sup):
    assert "no such task: task_1" in sup.cli("run", "--after", "1", "true", code=1).stderr
    assert sup.client.tasks() == []
    sup.client.group("held", parallel=1, paused=True)
    many = [sup.client.run(["true"], group="held") for _ in range(1001)]
    assert refusal(sup.client.run, "true", after=many).code == "limit"
    last = sup.client.run("true", after=many[:1000])
    assert last.id == "task_1002" and len(last.detail) <= 200


@pytest.mark.slow
def test_agents_wait_for_tasks_and_tasks_for_agents(sup, agents):
    gate = sup.client.run("read; echo plan > plan", stdin=True)
    agent = agents.start("run 'cp plan work'", after=gate)
    check = sup.client.run(["cat", "work"], after=agent)
    sup.client.send(gate, "")
    assert sup.printed(check, "\n") == "plan\n"


@pytest.mark.slow
def test_rerun_makes_a_new_task_with_the_first_ones_surroundings(sup):
    sup.client.group("gpu", parallel=1)
    (sup.work / "sub").mkdir()
    gate = finished(sup, "true")
    options = {"cwd": "sub", "env": {"A": "1"}, "name": "job", "group": "gpu", "priority": 3, "after": gate}
    first = finished(sup, "echo $PWD $A $SUP_TASK; exit 3", **options)
    sup.client.remove(gate)
    sup.kill_supervisor()
    again = sup.cli("rerun", "job", "-f", env={"A": "2"}, code=3)
    assert again.stdout == f"{sup.work}/sub 1 task_3\n"
    task = sup.client.get("job")
    assert (task.id, task.group, task.priority, task.after, task.attempt) == ("task_3", "gpu", 3, [], 1)
    assert sup.client.output(first).stdout == f"{sup.work}/sub 1 task_2\n"
    assert refusal(sup.client.rerun, gate).code == "not_found"


def test_rerun_of_a_live_task_leaves_it_its_name(sup):
    first = sup.client.run(["sleep", "900"], name="web")
    second = sup.client.rerun("web")
    assert (second.status, second.name, sup.client.get("web").id) == ("running", None, first.id)


@pytest.mark.slow
def test_rerun_gives_an_agent_its_prompt_in_a_new_conversation(sup, agents):
    first = agents.finish("recall", permissions="edits")
    second = sup.client.wait(sup.client.rerun(first), DEADLINE)
    assert (second.status, second.permissions, sup.client.result(second)) == ("completed", "edits", "0\n")
    assert second.session_id != first.session_id


def test_an_agent_that_never_started_gets_its_prompt_when_it_is_resumed(sup, agents):
    task = sup.client.resume(refusal(agents.start, "say hi", after=finished(sup, "false")).task)
    agents.said(task, "hi")


def test_a_task_is_not_forgotten_when_its_agent_is_resumed_as_it_fails(sup, agents):
    agent = agents.start("say up ; hang")
    task = sup.client.run("true", after=agent)
    agents.said(agent, "up")
    agent, supervisor = sup.client.get(agent), sup.supervisor_pid()
    # Frozen, the supervisor gets the agent's end and the request in one turn of its loop.
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(agent.pid, signal.SIGKILL)
        until(TaskFiles(str(sup.home / "tasks" / "1"), 1).read_record)
        with contextlib.suppress(psutil.NoSuchProcess):  # once it sleeps or is gone, it has reported
            threads = [psutil.Process(each.id) for each in psutil.Process(agent.worker_pid).threads()]
            until(lambda: all(each.status() in ("sleeping", "zombie") for each in threads))
    finally:
        threading.Timer(0.2, os.kill, [supervisor, signal.SIGCONT]).start()
    with contextlib.suppress(SupError):  # if the request came first after all
        sup.client.resume(agent)
    sup.client.kill(agent)
    assert sup.client.wait(task, DEADLINE).reason == "dependency"


def test_a_wait_says_when_an_agent_that_the_task_comes_after_asks(sup, agents):
    agent = agents.start("ask ls")
    task = sup.client.run("true", after=sup.client.run("true", after=agent))
    assert next(pending_permissions(sup.connection, [task])).id == agent.id
