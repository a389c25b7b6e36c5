"""Groups: limits, slots, order, pausing, and parents that wait for their children."""

import psutil
import pytest
from harness import DEADLINE, until
from probes import alter_row, kill_both_daemons, refusal

from sup.protocol import wire


def hold(sup, group="gpu", **options):
    """A task that prints its slot, and runs until `let_go`."""
    return sup.client.run("echo $SUP_SLOT; cat", stdin=True, group=group, **options)


def let_go(sup, task):
    sup.client.send(task, eof=True)
    return sup.client.wait(task, DEADLINE)


def slot_of(sup, task):
    return int(sup.printed(task, "\n"))


def statuses(sup, *tasks):
    return [sup.client.get(task).status for task in tasks]


def test_a_group_runs_so_many_at_once_each_in_a_slot_of_its_own_across_a_crash(sup):
    sup.cli("group", "gpu", "--parallel", "2")
    first, second, third, fourth = (hold(sup) for _ in range(4))
    assert [slot_of(sup, first), slot_of(sup, second)] == [0, 1]
    assert (third.status, third.detail) == ("queued", "waiting for a slot in gpu")
    assert (third.pid, third.worker_pid, third.started_at) == (None, None, None)
    assert hold(sup, group=None).status == "running"
    assert sup.cli("group").stdout.splitlines() == [
        "GROUP    PARALLEL  RUNNING  QUEUED  ENDED  FAILED",
        "default  no limit  1        0       0/1    0",
        "gpu      2         2        2       0/4    0",
    ]
    sup.kill_supervisor()
    let_go(sup, second)
    assert slot_of(sup, third) == 1
    assert statuses(sup, first, fourth) == ["running", "queued"]
    sup.client.kill(first)
    assert slot_of(sup, fourth) == 0


def test_a_queue_drains_by_itself_in_order_of_priority_and_runs_each_task_once(sup):
    sup.client.group("gpu", parallel=1)
    sup.client.run("until test -e go; do sleep 0.01; done", group="gpu")
    for word, priority in (("last", -1), ("third", None), ("first", 5), ("fourth", 0)):
        sup.client.run(f"echo {word} >> order", group="gpu", priority=priority)
    queued = sup.cli("run", "-g", "gpu", "--priority", "5", "echo second >> order")
    assert (queued.stdout, queued.stderr) == ("task_6\n", "sup: task_6 is waiting for a slot in gpu\n")
    sup.kill_supervisor()
    (sup.work / "go").touch()
    order = sup.work / "order"
    until(lambda: order.exists() and "last" in order.read_text())
    assert order.read_text().split() == ["first", "second", "third", "fourth", "last"]


def test_a_queued_task_has_no_process_and_keeps_its_surroundings(sup, monkeypatch):
    sup.client.group("gpu", parallel=0, paused=True)
    (sup.work / "sub").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("sub")
        patch.setenv("COLOUR", "green")
        task = sup.client.run("echo $PWD $COLOUR $SIZE", group="gpu", env={"SIZE": "9"})
    doomed = sup.client.run("true", group="gpu", cwd="sub/../gone")
    for _ in range(20):
        sup.client.run("true", group="gpu")
    assert len(psutil.Process(sup.supervisor_pid()).children(recursive=True)) <= 2  # fork server, spare
    assert task.detail == "waiting: group gpu is paused"
    kill_both_daemons(sup)
    assert "[waiting: group gpu is paused]" in sup.cli("tasks", env={"COLOUR": "red"}).stdout
    assert sup.json("group", "gpu") == {
        "name": "gpu",
        "parallel": None,
        "paused": True,
        "running": 0,
        "queued": 22,
        "completed": 0,
        "failed": 0,
        "killed": 0,
    }
    sup.cli("group", "gpu", "--resume")
    assert sup.printed(task, "\n") == f"{sup.work}/sub green 9\n"
    assert sup.client.wait(doomed, DEADLINE).reason == "start_failed"


def test_pausing_a_group_or_lowering_its_limit_stops_no_task(sup):
    sup.client.group("gpu", parallel=2)
    first, second, third, fourth = (hold(sup) for _ in range(4))
    assert sup.cli("group", "gpu", "--pause").stdout.endswith("paused\n")
    let_go(sup, first)
    assert statuses(sup, second, third) == ["running", "queued"]
    assert sup.client.group("gpu", parallel=1, paused=False)["running"] == 1
    assert sup.client.get(third).detail == "waiting for a slot in gpu"
    assert sup.client.group("gpu", parallel=3)["running"] == 3
    assert [slot_of(sup, task) for task in (second, third, fourth)] == [1, 0, 2]


def test_resume_starts_a_queued_task_past_the_limit(sup):
    sup.client.group("gpu", parallel=1)
    first, second, third = (hold(sup) for _ in range(3))
    assert sup.cli("resume", third.id).stdout == f"{third.id} running\n"
    assert slot_of(sup, third) == 0
    let_go(sup, first)
    assert statuses(sup, second) == ["queued"]
    let_go(sup, third)
    assert slot_of(sup, second) == 0


def test_leftovers_hold_no_slot_and_a_paused_task_keeps_its_own(sup):
    sup.client.group("gpu", parallel=1)
    parent = sup.client.run("sleep 900 & true", group="gpu")
    first, second = hold(sup), hold(sup)
    assert slot_of(sup, first) == 0 and sup.client.get(parent).leftovers == 1
    sup.client.pause(first)
    assert statuses(sup, first, second) == ["paused", "queued"]
    for action in (sup.client.pause, sup.client.interrupt):
        assert refusal(action, second).code == "wrong_state"


def test_group_filters_tasks_wait_and_kill(sup):
    sup.client.group("gpu", parallel=1)
    outsider, first = hold(sup, group=None), hold(sup)
    second = sup.client.run("touch ran", group="gpu")
    assert sup.cli("tasks", "-q", "--group", "gpu").stdout.split() == [first.id, second.id]
    assert [task.id for task in sup.client.tasks(group="default")] == [outsider.id]
    sup.cli("wait", "--group", "gpu", "--timeout", "0", code=124)
    assert f"{second.id} killed by the user before it started" in sup.cli("kill", "--group", "gpu").stdout
    assert statuses(sup, outsider, first, second) == ["running", "killed", "killed"]
    assert not (sup.work / "ran").exists()
    assert [task.id for task in sup.client.wait_all(timeout=DEADLINE, group="gpu")] == [first.id, second.id]
    assert sup.client.kill_all(group="gpu") == []


def test_an_unknown_group_and_bad_changes_are_refused(sup):
    client = sup.client
    client.group("gpu", parallel=1)
    assert "did you mean gpu?" in sup.cli("run", "--group", "gup", "true", code=1).stderr
    assert client.tasks() == []
    for call in (client.tasks, client.wait_all, client.wait_any, client.kill_all):
        assert refusal(call, group="gup").code == "not_found"
    assert refusal(client.group, "gup", paused=True).code == "not_found"
    for name in ("", "a b", "\x1b[0m", "x" * 61, "\udcff"):
        assert refusal(client.group, name, parallel=1).code == "invalid"
    for parallel in (-1, 10**30, "2", 1.5):
        assert refusal(client.group, "new", parallel=parallel).code == "invalid"
    assert refusal(client.run, "true", priority="high").code == "invalid"
    assert refusal(client.remove_group, "default").code == "invalid"
    sup.cli("group", "--pause", code=2)
    task = hold(sup)
    assert refusal(client.remove_group, "gpu").code == "wrong_state"
    let_go(sup, task)
    sup.cli("group", "gpu", "--remove")
    sup.kill_supervisor()
    assert [group["name"] for group in client.groups()] == ["default"]


def test_past_max_running_a_task_of_a_limited_group_waits(sup):
    sup.config.write_text("max_running = 1")
    sup.client.group("gpu", parallel=2)
    outsider, task = hold(sup, group=None), hold(sup)
    assert task.detail == "waiting: max_running tasks are running"
    let_go(sup, outsider)
    assert slot_of(sup, task) == 0


def test_a_queue_is_held_after_a_reboot_until_it_is_released(sup):
    sup.client.group("gpu", parallel=1)
    running = sup.client.run("until test -e go; do sleep 0.01; done", group="gpu")
    first, second = (sup.client.run("true", group="gpu") for _ in range(2))
    sup.connection.stop_supervisor()
    (sup.work / "go").touch()
    for task in (first, second):
        alter_row(sup, task, phase={"boot": "another boot"})
    sup.client.wait(running, DEADLINE)
    assert "held since the machine restarted" in sup.client.get(first).detail
    assert sup.client.wait(sup.client.resume(second), DEADLINE).status == "completed"
    assert statuses(sup, first) == ["queued"]
    sup.client.group("gpu", paused=False)
    assert sup.client.wait(first, DEADLINE).status == "completed"


@pytest.mark.parametrize(
    "waiting",
    [
        "sup run -f -g gpu 'echo $SUP_SLOT'",
        "sup wait $(sup run -g gpu true) $(sup run -g gpu 'echo $SUP_SLOT >&2') && sup output last",
        "sup run -f --after $(sup run -g gpu true) 'echo $SUP_SLOT'",
        "sup run -f -g gpu sup run -f -g gpu 'echo $SUP_SLOT' | tail -n 1",
    ],
    ids=["follows", "waits for two", "through a dependency", "nested"],
)
def test_a_parent_that_waits_for_a_child_in_its_own_full_group_lends_its_slot(sup, waiting):
    sup.client.group("gpu", parallel=1)
    parent = sup.client.run(f"{waiting}; echo done; cat", group="gpu", stdin=True)
    stranger = sup.client.run("true", group="gpu", priority=9)
    assert sup.printed(parent, "done") == "0\ndone\n"
    assert statuses(sup, stranger) == ["queued"]


@pytest.mark.slow
def test_a_slot_is_lent_to_one_child_at_a_time_also_across_a_crash(sup):
    sup.client.group("gpu", parallel=2)
    hold(sup)
    child = "$(sup run -g gpu --stdin 'echo $SUP_SLOT; cat')"
    parent = sup.client.run(f"sup wait {child} {child}", group="gpu")
    until(lambda: len(sup.client.tasks()) == 4)
    assert slot_of(sup, 3) == 1
    sup.kill_supervisor()
    assert statuses(sup, 3, 4) == ["running", "queued"]
    let_go(sup, 3)
    assert slot_of(sup, 4) == 1
    let_go(sup, 4)
    assert sup.client.wait(parent, DEADLINE).status == "completed"


def test_a_resume_that_is_sent_again_acts_once(sup, monkeypatch):
    sup.client.group("gpu", parallel=1, paused=True)
    task = sup.client.run("echo ran >> count", group="gpu")
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(wire, "new_id", lambda: "resume")
            sup.client.resume(task)
        sup.client.wait(task, DEADLINE)
    assert (sup.work / "count").read_text() == "ran\n"


def test_an_agent_queues_takes_prompts_meanwhile_and_cannot_change_groups(sup, agents):
    sup.client.group("gpu", parallel=1)
    first = hold(sup)
    agent = agents.start("run 'echo slot $SUP_SLOT'", group="gpu", keep=True)
    assert (agent.status, agent.activity) == ("queued", None)
    sup.client.send(agent, "run 'sup group gpu --parallel 9'")
    sup.kill_supervisor()
    let_go(sup, first)
    assert agents.rest(agent).activity == "idle"
    transcript = agents.transcript(agent)
    assert 0 < transcript.index("slot 0") < transcript.index("an agent may not change a group")
    assert hold(sup).status == "queued"


def test_a_one_shot_agent_lends_its_slot_to_its_sub_agent(sup, agents):
    sup.client.group("gpu", parallel=1)
    parent = agents.finish("run 'sup run -g gpu --agent scripted say hi'", group="gpu")
    assert parent.status == "completed" and sup.client.result("task_2") == "hi\n"


@pytest.mark.slow
def test_an_idle_agent_does_not_keep_a_borrowed_slot_from_the_next_child(sup, agents):
    sup.client.group("gpu", parallel=1)
    line = "sup wait --idle $(sup run -g gpu --agent scripted) && sup run -f -g gpu true"
    assert sup.client.wait(sup.client.run(line, group="gpu"), DEADLINE).status == "completed"


def test_an_agent_is_not_resumed_into_a_group_that_was_removed(sup, agents):
    sup.client.group("gpu", parallel=1)
    agent = agents.finish("say hi", group="gpu")
    sup.client.remove_group("gpu")
    assert refusal(sup.client.resume, agent).code == "not_found"
    sup.client.group("gpu", parallel=1)
    first = hold(sup)
    assert sup.client.resume(agent).status == "queued"
    let_go(sup, first)
    assert agents.ask(agent, "recall") == "1\n"


def test_a_borrower_takes_room_of_its_own_once_its_lender_has_restarted(sup):
    sup.client.group("gpu", parallel=2)
    first = hold(sup)
    lending = "sup wait $(sup run -g gpu --stdin cat)"
    parent = sup.client.run(
        f"if mkdir once; then {lending}; else sleep 900; fi", group="gpu", restart="always"
    )
    until(lambda: sup.client.group("gpu")["running"] == 3)
    sup.client.signal(parent, "KILL")
    until(lambda: sup.client.get(parent).status == "queued")
    let_go(sup, first)
    until(lambda: sup.client.get(parent).attempt == 2)
    sup.kill_supervisor()
    assert hold(sup).status == "queued"


@pytest.mark.slow
def test_a_slot_that_was_lent_on_is_not_lent_again_while_it_is_in_use(sup):
    sup.client.group("gpu", parallel=1)
    middle = "$(sup run -g gpu -n middle 'sup wait $(sup run -g gpu -n inner --stdin cat)')"
    sup.client.run(f"sup wait {middle} $(sup run -g gpu -n second true)", group="gpu")
    until(lambda: sup.client.group("gpu")["running"] == 3)
    sup.client.signal("middle", "KILL")
    sup.client.wait("middle", DEADLINE)
    assert statuses(sup, "second") == ["queued"]
    let_go(sup, "inner")
    assert sup.client.wait("second", DEADLINE).status == "completed"


def test_a_signal_to_a_group_passes_over_its_queue_and_a_refusal_says_what_to_do(sup):
    sup.client.group("gpu", parallel=1)
    first, second = hold(sup), hold(sup)
    assert sup.cli("kill", "-g", "gpu", "-s", "CONT").stdout == f"{first.id} was sent SIGCONT\n"
    refused = sup.cli("kill", second.id, "-s", "CONT", code=1).stderr
    assert f"is waiting for a slot in gpu; `sup resume {second.id}` starts it now" in refused
    assert "leaving 2 tasks running or queued" in sup.cli("daemon", "stop").stdout
    assert refusal(sup.client.wait_all, [first], 0, group="gpu").code == "invalid"
    assert f"`sup rerun {first.id}`" in refusal(sup.client.resume, let_go(sup, first)).message


def test_ctrl_c_in_a_wait_for_a_group_suggests_killing_that_group_alone(sup):
    sup.client.group("gpu", parallel=1)
    # It lends its slot to the other once its wait has begun.
    waiter = sup.client.run("read; exec sup wait -g gpu", group="gpu", stdin=True)
    other = hold(sup)
    sup.client.send(waiter, "")
    slot_of(sup, other)
    sup.client.interrupt(waiter)
    assert sup.client.wait(waiter, DEADLINE).exit_code == 130
    assert "`sup kill --group gpu`" in sup.client.output(waiter).stderr


def test_the_table_tells_queued_agents_apart(sup, agents):
    sup.client.group("gpu", parallel=1, paused=True)
    agents.start("say hi", group="gpu")
    assert (
        "[waiting: group gpu is paused] scripted: say hi" in sup.cli("tasks", env={"COLUMNS": "120"}).stdout
    )


def test_an_empty_group_or_host_is_refused(sup):
    assert "name is empty" in sup.cli("run", "-g", "", "true", code=2).stderr
    assert "name is empty" in sup.cli("run", "-g", "", "--each", "-", input="true", code=2).stderr
    assert "name is empty" in sup.cli("group", "default", "--on", "", "--parallel", "1", code=2).stderr
    sup.cli("pause", "", "-g", "default", code=2)
    assert sup.client.tasks() == []


def test_the_reminder_of_no_limit_comes_only_with_a_change(sup):
    said = [sup.cli("group", "shop", "--parallel", limit).stderr for limit in "0010"]
    assert ["means no limit" in each for each in said] == [True, False, False, True]


def test_a_batch_that_has_finished_well_is_not_listed(sup):
    tasks = [sup.client.run_each([line])[0] for line in ("true", "false", "sleep 900")]
    tasks += sup.client.run_each(["true"], group="mine", parallel=1)
    for task in (*tasks[:2], tasks[3]):
        sup.client.wait(task, 30)
    listed = sup.cli("group")
    assert [task.group in listed.stdout for task in tasks] == [False, True, True, True]
    assert "left out 1 group" in listed.stderr
    assert "batch-1" in sup.cli("group", "batch-1").stdout and sup.json("group")[0]["batch"]
