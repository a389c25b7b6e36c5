"""A wait for a set is green only if the set's work is done."""

import pytest
from harness import DEADLINE, unreported, until
from probes import refusal
from repositories import shell

from sup.protocol.messages.waiting import Wait

UP = "echo up; sleep 900"
GATED = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def ci(sup):
    sup.client.group("ci", parallel=0)
    return sup


def test_a_quick_failure_is_red_twice_and_not_on_the_next_day(ci):
    unreported(ci, "exit 3", name="lint", group="ci")
    unreported(ci, "true", group="ci")
    for _ in range(2):
        assert "task_1 failed" in ci.cli("wait", "-g", "ci", code=3).stderr
    unreported(ci, "true", group="ci")
    assert "task_1 (lint, failed, reported); --ended" in ci.cli("wait", "-g", "ci").stderr
    assert [task.id for task in ci.client.wait_all(group="ci")] == ["task_3"]
    ci.cli("wait", "-g", "ci", "--ended", code=3)
    ci.client.restart("lint")
    ci.cli("wait", "-g", "ci", code=3)


def test_only_a_wait_that_returned_or_a_kill_reports_an_end(ci):
    client = ci.client
    failed, live = unreported(ci, "exit 3", group="ci"), client.run(GATED, group="ci")
    ci.cli("show", failed.id)
    ci.cli("wait", "-g", "ci", "--timeout", "0.1", code=124)
    client.kill(live)
    unreported(ci, "true", group="ci")
    assert [task.status for task in client.wait_all(group="ci")] == ["failed", "completed"]

    ci.cli("run", "-g", "ci", "-f", "false", code=1)
    ci.cli("run", "--each", "-", "-g", "ci", "-f", "false", input="a", code=1)
    client.kill(client.run(GATED, group="ci"))
    ci.cli("wait", "-g", "ci", code=143)
    unreported(ci, "true", group="ci")
    ci.cli("wait", "-g", "ci")


def test_a_reply_that_no_client_has_taken_up_reports_nothing(ci):
    task = ci.client.run("exit 3", group="ci")
    ci.connection.call(Wait([task.id]))
    unreported(ci, "true", group="ci")
    ci.cli("wait", "-g", "ci", code=3)


def test_a_loop_of_waits_for_any_gets_each_end_once(ci):
    ids = [unreported(ci, line, group="ci").id for line in ("false", "true")]
    assert [ci.client.wait_any(group="ci").id for _ in ids] == ids
    assert ci.client.wait_any(group="ci") is None


def test_all_counts_the_ended_tasks_of_the_callers_project(sup):
    shell("git init -q shop && mkdir shop/src blog")
    sup.cli("run", "--cwd", "/", "exit 3", cwd="shop/src")
    until(lambda: not sup.client.get("last").live)
    assert sup.cli("wait", "--all", cwd="blog").stderr == ""
    sup.cli("wait", "--all", cwd="shop", code=3)
    unreported(sup, "true", cwd="blog")
    sup.cli("wait", "--all", cwd="shop", code=3)
    sup.cli("run", "true", cwd="shop")
    assert "task_1 (failed, reported)" in sup.cli("wait", "--all", cwd="shop").stderr


def test_an_ended_child_counts_only_for_its_parent_and_not_once_that_is_removed(ci):
    child = "sup run -g ci 'exit 3'; until sup tasks -q --status failed | grep -q .; do sleep 0.02; done"
    parent = unreported(ci, f"{child}; sup wait -g ci; echo got $?", group="ci")
    assert ci.client.output(parent).stdout.endswith("got 3\n")
    assert "task_2 (failed, a child of task_1)" in ci.cli("wait", "-g", "ci").stderr
    assert ci.cli("wait", "--all").stderr == ""
    ci.client.remove(parent)
    assert ci.cli("wait", "-g", "ci").stderr == ""


@pytest.mark.parametrize("kind", [{"ready": "up"}, {"restart": "always", "max_restarts": 0}])
def test_a_failed_service_counts_until_it_is_replaced(ci, kind):
    ci.client.wait(ci.client.run("exit 3", name="db", group="ci", **kind), DEADLINE)
    ci.client.run(UP, name="web", ready="up", group="ci")
    assert "db: task_1 failed" in ci.cli("wait", "-g", "ci", "--ready", code=3).stderr
    ci.client.run(UP, name="db", ready="up", group="ci")
    ci.cli("wait", "-g", "ci", "--ready")


def test_a_wait_until_ready_names_the_cause_before_what_followed_from_it(ci):
    ci.client.run(UP, name="db", ready="up", group="ci")
    step = ci.client.run(f"{GATED}; exit 4", name="migrate", group="ci")
    ci.client.run(UP, name="web", ready="up", group="ci", after=step)
    waiter = ci.spawn("wait", "-g", "ci", "--ready")
    (ci.work / "go").touch()
    assert waiter.communicate(timeout=DEADLINE)[1].startswith("sup: migrate: task_2 failed")
    assert waiter.returncode == 4


def test_a_timeout_names_those_that_are_not_ready_with_their_last_lines(ci):
    ci.client.wait_ready(ci.client.run(UP, name="db", ready="up", group="ci"), DEADLINE)
    ci.printed(ci.client.run("echo no password; sleep 900", name="web", ready="up", group="ci"), "no")
    said = ci.cli("wait", "-g", "ci", "--ready", "--timeout", "0", code=124).stderr
    assert said.splitlines()[1:] == ["task_2 (web) is not ready: running", "  no password"]
    assert "no password" in refusal(ci.client.wait_ready, "web", 0).message


def test_a_wait_for_a_group_passes_on_to_a_replacement(ci):
    # The old task can start only in the slot that the waiter lends, which shows that the wait has begun.
    ci.client.group("ci", parallel=1)
    script = "sup run --no-parent -g ci -n job 'touch started; sleep 900'; sup wait -g ci"
    waiter = ci.client.run(script, group="ci")
    until((ci.work / "started").exists)
    ci.client.run("exit 5", name="job", group="ci", replace=True)
    assert ci.client.wait(waiter, DEADLINE).exit_code == 5


def test_wait_fail_fast_returns_at_the_first_failure_and_stops_nothing(ci):
    slow, failing = (ci.client.run(line, group="ci") for line in ("sleep 900", f"{GATED}; exit 6"))
    waiter = ci.spawn("wait", "-g", "ci", "--fail-fast")
    (ci.work / "go").touch()
    assert waiter.wait(DEADLINE) == 6
    assert [task.status for task in ci.client.wait_all([slow, failing], fail_fast=True)] == [
        "running",
        "failed",
    ]


def test_a_batch_with_fail_fast_kills_the_rest_at_its_first_final_failure(sup):
    lines = "sleep 900\nexit 7\ntouch ran\n"
    said = sup.cli("run", "--each", "-", "-j", "2", "--fail-fast", "-f", input=lines, code=7).stderr
    assert "0 completed, 1 failed, 2 killed" in said and not (sup.work / "ran").exists()

    lines = ["sleep 900", "test -e once || ! touch once", "test -e twice && exit 8; touch twice; exit 1"]
    tasks = sup.client.run_each(lines, parallel=3, fail_fast=True, restart="on-failure", max_restarts=1)
    until(lambda: not sup.client.get(tasks[0]).live)
    assert sup.client.get(tasks[0]).detail == f"killed by {tasks[2].id}"
    assert sup.client.get(tasks[2]).attempt == 2
    sup.cli("wait", "-g", tasks[0].group, code=8)
    assert "is for a batch" in sup.cli("run", "--fail-fast", "true", code=2).stderr


def test_a_bare_restart_of_a_batch_takes_only_the_failed_and_the_killed(sup):
    client = sup.client
    good, bad, killed, slow = client.run_each(
        ["true", "false", "sleep 900", "sleep 900"], group="sweep", parallel=4
    )
    client.wait_all([good, bad], DEADLINE)
    client.kill(killed)
    assert "left alone 2 tasks" in sup.cli("restart", "-g", "sweep").stderr
    assert [client.get(task).attempt for task in (good, bad, killed, slow)] == [1, 2, 2, 1]


def test_a_large_set_is_counted_and_not_listed(sup):
    sup.client.group("big", parallel=1, paused=True)
    sup.client.run_each(range(40), "true", group="big")
    sup.client.kill_all(group="big")
    assert sup.cli("restart", "-g", "big").stdout == "Restarted 40 tasks.\n"
    assert sup.cli("rm", "-f", "-g", "big").stdout == "Removed 40 tasks.\n"


def test_a_service_that_is_down_counts_whoever_started_it_and_however_it_exited(ci):
    ci.client.run(UP, name="web", ready="up", group="ci")
    ci.client.wait(ci.client.run("sup run -g ci -n db --ready up 'exit 3'"), DEADLINE)
    ci.client.wait("db", DEADLINE)
    ci.cli("wait", "-g", "ci", "--ready", code=3)
    ci.client.wait(ci.client.run("echo up", name="db", ready="up", group="ci"), DEADLINE)
    unreported(ci, "true", group="ci")
    assert "db: " in ci.cli("wait", "-g", "ci", "--ready", code=1).stderr


def test_a_stack_is_not_ready_while_it_is_paused_or_a_step_before_it_runs_anew(ci):
    client = ci.client
    client.run("true", name="migrate", group="ci")
    web = client.run(UP, name="web", ready="up", group="ci", after="migrate")
    client.wait_ready(group="ci", timeout=DEADLINE)
    client.pause(web)
    assert "(web) is not ready: paused" in refusal(client.wait_ready, group="ci", timeout=0).message
    client.resume(web)
    client.run(f"{GATED}; exit 4", name="migrate", group="ci")
    assert refusal(client.wait_ready, group="ci", timeout=0).code == "timeout"
    (ci.work / "go").touch()
    ci.cli("wait", "-g", "ci", "--ready", code=4)


def test_an_agents_waits_for_all_and_for_any_do_not_get_the_users_ends(sup, agents):
    unreported(sup, "exit 3")
    agent = agents.finish("run 'sup wait --all && sup wait --any && echo calm'", permissions="allow")
    assert "calm" in agents.transcript(agent).splitlines()


def test_a_restart_takes_what_fail_fast_cancelled_after_a_clean_and_not_an_earlier_batch(sup):
    client, options = sup.client, {"group": "sweep", "parallel": 1}
    (earlier,) = client.run_each(["false"], **options)
    client.wait(earlier, DEADLINE)
    tasks = client.run_each(["test -e fixed", "true"], fail_fast=True, **options)
    client.wait_all(tasks, DEADLINE)
    assert client.clean() == []
    (sup.work / "fixed").touch()
    sup.cli("restart", "-g", "sweep")
    assert [task.status for task in client.wait_all(group="sweep", timeout=DEADLINE)] == ["completed"] * 2


def test_a_report_neither_retires_a_failure_nor_takes_it_in_for_the_user(sup):
    sup.cli("run", "--grid", "code=0,1", "-g", "sweep", "-j", "2", "exit {code}")
    sup.cli("run", "-f", "sup wait -g sweep", code=1)
    sup.cli("run", "--grid", "code=0", "-g", "sweep", "exit {code}")
    sup.cli("wait", "-g", "sweep", code=1)
    sup.cli("run", "-f", "-g", "sweep", "sup wait -g sweep", code=1)


@pytest.mark.slow
def test_a_loop_of_waits_for_any_in_a_task_gets_each_end_once_and_leaves_them_to_the_user(ci):
    ids = [unreported(ci, line, group="ci").id for line in ("exit 3", "true")]
    loop = ci.cli("run", "-f", "for turn in 1 2 3; do sup wait --any -g ci 2>/dev/null; done; true")
    assert loop.stdout.split() == ids
    unreported(ci, "true", group="ci")
    ci.cli("wait", "-g", "ci", code=3)


@pytest.mark.slow
def test_a_loop_of_waits_for_any_misses_no_end_after_a_clean_and_a_new_supervisor(ci):
    old = [unreported(ci, group="ci").id for _ in range(3)]
    loop = "for turn in 1 2 3; do sup wait --any -g ci 2>/dev/null; done"
    watcher = ci.client.run(f"{loop}; echo first; {GATED}; {loop}; true")
    ci.printed(watcher, "first")
    ci.cli("clean", "-g", "ci")
    ci.kill_supervisor()
    new = [unreported(ci, group="ci").id for _ in range(3)]
    (ci.work / "go").touch()
    ci.client.wait(watcher, DEADLINE)
    assert ci.client.output(watcher).stdout.split() == [*old, "first", *new]


@pytest.mark.slow
def test_a_failure_that_an_agent_has_waited_for_and_read_is_still_news_to_the_user(ci, agents):
    failed = unreported(ci, "exit 3", group="ci")
    line = f"sup wait --any {failed.id}; sup run -f --pty sup show {failed.id} | grep -q failed && echo read"
    assert "read" in agents.transcript(agents.finish(f"run '{line}'", permissions="allow")).splitlines()
    assert not ci.client.get(failed).seen
    unreported(ci, "true", group="ci")
    ci.cli("wait", "-g", "ci", code=3)
