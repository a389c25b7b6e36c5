"""`--restart`: one id, many attempts."""

import os
import signal

import pytest
from harness import DEADLINE, is_alive, until
from probes import alter_row, kill_both_daemons, kill_together, outcome, ready_pids, refusal, start

COUNT = "echo x >> count; n=$(wc -l < count); echo attempt $n"


def attempt_runs(sup, task, attempt):
    return until(lambda: (now := sup.client.get(task)).attempt == attempt and now.pid and now)


def backing_off(sup, command, **options):
    """A task whose first attempt has ended, and whose second is a minute away."""
    task = sup.client.run(f"until test -e go; do sleep 0.01; done; {command}", restart="always", **options)
    sup.connection.stop_supervisor()
    alter_row(sup, task, back_off=60)
    (sup.work / "go").touch()
    return until(lambda: (now := sup.client.get(task)).status == "queued" and now)


def test_it_runs_again_until_it_succeeds_and_wait_sees_only_the_end(sup):
    events = sup.client.events()
    task = sup.client.run(f"{COUNT}; test $n = 3", restart="on-failure")
    after = sup.client.run(["cat", "count"], after=task)
    follower = sup.spawn("output", "-f", task.id, "--attempt", "all")
    task = sup.client.wait(task, DEADLINE)
    assert (task.status, task.attempt, task.detail) == ("completed", 3, None)
    assert follower.communicate(timeout=DEADLINE)[0] == "attempt 1\nattempt 2\nattempt 3\n"
    assert sup.cli("output", task.id, "--attempt", "2").stdout == "attempt 2\n"
    assert [sup.client.output(task, attempt=n).stdout for n in (1, 3)] == ["attempt 1\n", "attempt 3\n"]
    assert refusal(sup.client.output, task, attempt=4).code == "not_found"
    assert sup.printed(after, "\n") == "x\n" * 3
    restarts = (event for event in events if event["type"] == "restarting")
    for attempt, wait in ((1, "0.5"), (2, "1")):
        event = next(restarts)
        assert (event["status"], event["outcome"]["exit_code"]) == ("queued", 1)
        assert event["detail"].startswith(f"waiting {wait} s before attempt {attempt + 1}; last time: exited")


@pytest.mark.parametrize(("policy", "code"), [("on-failure", 3), ("always", 0)])
def test_it_gives_up_and_says_so(sup, policy, code):
    done = sup.cli(
        "run", "-f", "--restart", policy, "--max-restarts", "1", f"{COUNT}; exit {code}", code=code
    )
    assert done.stdout == "attempt 1\nattempt 2\n"
    task = sup.client.get("last")
    assert (task.attempt, task.exit_code) == (2, code) and task.detail.endswith("; gave up after 1 restart")
    assert sup.client.wait(sup.client.rerun(task), DEADLINE).attempt == 2


def test_a_kill_is_never_undone(sup):
    running = sup.client.run("trap 'exit 1' TERM; echo up; sleep 900 & wait", restart="always")
    sup.printed(running, "up")
    assert outcome(sup.client.kill(running)) == ("killed", "requested", 1, None)
    waiting = backing_off(sup, "exit 1")
    assert "while it waited to restart" in sup.client.kill(waiting).detail
    by_signal = sup.client.run(["sleep", "900"], restart="always")
    os.kill(by_signal.worker_pid, signal.SIGTERM)
    sup.client.wait(by_signal, DEADLINE)
    sup.kill_supervisor()
    assert [(task.status, task.attempt) for task in sup.client.tasks()] == [
        ("failed", 1),
        ("killed", 1),
        ("killed", 1),
    ]


def test_a_kill_that_comes_while_the_last_attempts_leftovers_are_ending_stands(sup):
    script = "child [ ignore-term ready sleep ] wait-for go exit 1"
    task, (leftover,) = start(sup, script, restart="always", grace=60)
    (sup.work / "go").touch()
    until(lambda: sup.client.get(task).status == "queued")
    sup.kill_supervisor()
    task = sup.client.kill(task, grace=0)
    assert (task.status, task.attempt) == ("killed", 1) and not is_alive(leftover)


@pytest.mark.slow
def test_an_attempt_starts_only_when_the_last_ones_processes_are_gone(either_sup):
    sup = either_sup
    task, (first,) = start(sup, "child [ ignore-term setsid ready sleep ] sleep", restart="always", grace=0.7)
    sup.client.signal(task, "KILL")
    attempt_runs(sup, task, 2)
    assert not is_alive(first)
    second = ready_pids(sup, task, 2)[1]
    kill_together(sup.client.get(task).worker_pid)
    assert attempt_runs(sup, task, 3).leftovers == 0
    assert not is_alive(second)


def test_restarts_go_on_through_crashes_of_the_supervisor(sup):
    task = sup.client.run(
        f"{COUNT}; until test -e go; do sleep 0.01; done; exit 3", restart="on-failure", max_restarts=2
    )
    kill_both_daemons(sup)
    (sup.work / "go").touch()
    until(lambda: not is_alive(task.worker_pid))
    waiter = sup.spawn("wait", task.id)
    until(lambda: sup.client.get(task).attempt >= 2)
    sup.kill_supervisor()
    assert waiter.wait(DEADLINE) == 3 and "gave up after 2 restarts" in waiter.stderr.read()
    assert sup.client.output(task, attempt="all").stdout == "attempt 1\nattempt 2\nattempt 3\n"


def test_a_back_off_outlives_a_crash_holds_no_slot_and_is_cut_short_by_resume(sup):
    sup.client.group("gpu", parallel=1)
    task = backing_off(sup, "test -e again && sleep 900", group="gpu")
    assert (task.pid, task.exit_code, task.reason, task.ended_at) == (None, None, None, None)
    sup.kill_supervisor()
    assert sup.client.wait(sup.client.run("touch again", group="gpu"), DEADLINE).status == "completed"
    assert "[waiting 60 s before attempt 2" in sup.cli("tasks", env={"COLUMNS": "200"}).stdout
    assert sup.cli("resume", task.id).stdout == f"{task.id} running (attempt 2)\n"


def test_a_restart_cuts_a_back_off_short_and_a_set_with_one_is_not_ready(sup):
    sup.client.group("shop", parallel=0)
    sup.client.run("echo up; sleep 900", group="shop", ready="up")
    task = backing_off(sup, "test -e mended && sleep 900", group="shop")
    assert "the set is not ready" in sup.cli("wait", "-g", "shop", "--ready", code=1).stderr
    (sup.work / "mended").touch()
    assert sup.cli("restart", task.id).stdout == f"{task.id} restarted (attempt 2)\n"
    sup.cli("wait", "-g", "shop", "--ready")


def test_a_start_script_ends_a_back_off_only_once_the_new_step_before_it_has_completed(sup):
    step = {"name": "migrate", "replace": True, "stdin": True}
    sup.client.send(sup.client.run("cat", **step), eof=True)
    sup.client.wait("migrate", DEADLINE)
    web = backing_off(sup, "false", name="web", after="migrate", replace=True)
    again = sup.client.run("cat", **step)
    same = sup.client.run(web.command[-1], restart="always", name="web", after="migrate", replace=True)
    assert (same.id, same.detail) == (web.id, f"waiting for {again.id}")


def test_a_time_limit_is_for_each_attempt(sup):
    task = sup.client.run(["sleep", "900"], time_limit=0.1, restart="on-failure", max_restarts=1)
    task = sup.client.wait(task, DEADLINE)
    assert (task.reason, task.attempt) == ("time_limit", 2)


def test_a_command_that_cannot_start_is_retried_only_if_it_once_did(sup):
    assert refusal(sup.client.run, ["no-such-cmd"], restart="always").task.status == "failed"
    program = sup.work / "once"
    program.write_text("#!/bin/sh\nrm once; echo ran; exit 1\n")
    program.chmod(0o700)
    task = sup.client.wait(sup.client.run(["./once"], restart="always", max_restarts=2), DEADLINE)
    assert (task.reason, task.attempt) == ("start_failed", 3)
    assert [sup.client.output(task, attempt=n).stdout for n in (1, 2, 3)] == ["ran\n", "", ""]


def test_bad_policies_are_refused(sup):
    assert "on-failure, on-limit or always" in sup.cli("run", "--restart", "never", "true", code=2).stderr
    for options in ({"max_restarts": 1}, {"restart": "always", "max_restarts": -1}, {"restart": True}):
        assert refusal(sup.client.run, "true", **options).code == "invalid"


def test_an_agent_that_crashed_gets_its_prompt_again_in_the_same_conversation(sup, agents):
    task = agents.start("recall ; wait go", restart="on-failure")
    agents.said(task, "0")
    first = until(lambda: (now := sup.client.get(task)).session_id and now)
    sup.client.signal(task, "KILL")
    attempt_runs(sup, task, 2)
    (sup.work / "go").touch()
    task = sup.client.wait(task, DEADLINE)
    assert (task.status, task.attempt, task.session_id) == ("completed", 2, first.session_id)
    assert len(agents.received(task, "session/prompt")) == 2
    assert "0" not in sup.client.output(task, attempt=2).stdout.splitlines()


def test_an_interrupted_one_shot_agent_is_not_restarted(sup, agents):
    task = agents.start("say up ; hang", restart="always")
    agents.said(task, "up")
    task = sup.client.interrupt(task)
    assert (task.status, task.attempt) == ("killed", 1)


def test_a_prompt_sent_between_attempts_waits_for_the_next(sup, agents):
    task = agents.start(restart="always", grace=1)
    agents.ask(task, ("detach", "trap '' TERM; touch deaf; sleep 900"))
    until((sup.work / "deaf").exists)
    sup.client.signal(task, "KILL")
    until(lambda: (now := sup.client.get(task)).status == "queued" or now.attempt == 2)
    assert agents.ask(task, "recall") == "1\n"


@pytest.mark.slow
def test_an_attempt_that_never_connected_does_not_double_the_prompt(sup, agents):
    line = 'echo >> count; test $(wc -l < count) != 2 && exec "$@"'
    agents.define("flaky", command=["sh", "-c", line, "sh", *agents.command])
    task = agents.finish("error 1 boom", "flaky", restart="on-failure", max_restarts=2)
    assert (task.attempt, agents.conversation(task)["queued_prompts"]) == (3, [])
