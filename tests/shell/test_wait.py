"""`sup wait` and `sup run --follow` speak for the task."""

import signal

import pytest
from harness import Terminal, finished, until

from sup.supervisor import SupError


def test_wait_exits_as_the_task_did(sup):
    done = sup.cli("wait", finished(sup, "echo unseen"))
    assert done.stdout == done.stderr == ""
    assert "exited with code 7" in sup.cli("wait", finished(sup, "exit 7"), code=7).stderr
    record = sup.json("wait", finished(sup, "kill -SEGV $$"), code=128 + signal.SIGSEGV)
    assert (record["reason"], record["signal"], record["exit_code"]) == ("signal", "SIGSEGV", None)
    sup.cli("wait", finished(sup, ["sleep", "900"], time_limit=0.05), code=128 + signal.SIGTERM)
    with pytest.raises(SupError):
        sup.client.run(["no-such-cmd"])
    sup.cli("wait", "last", code=1)


def test_a_killed_task_that_exits_0_is_no_success(sup):
    task = sup.client.run('trap "exit 0" TERM; sleep 900 & echo ready; wait')
    sup.printed(task, "ready")
    sup.client.kill(task)
    assert "killed by the user" in sup.cli("wait", task.id, code=1).stderr


def test_the_first_failure_in_argument_order_wins(sup):
    good, three, four = (finished(sup, f"exit {code}") for code in (0, 3, 4))
    assert [record["id"] for record in sup.json("wait", good, four, three, code=4)] == [good, four, three]
    sup.cli("wait", three, four, code=3)


def test_its_own_failures_are_124_and_125_and_end_nothing(sup):
    task = sup.client.run(["sleep", "900"])
    assert "timed out" in sup.cli("wait", task.id, "--timeout", "0.05", code=124).stderr
    sup.cli("wait", finished(sup, "exit 3"), "--timeout", "0", code=3)
    assert "no such task: task_99" in sup.cli("wait", task.id, "99", code=125).stderr
    for wrong in ([], [task.id, "--all"], [task.id, "--timeout", "soon"]):
        sup.cli("wait", *wrong, code=2)
    assert sup.client.get(task).status == "running"


def test_any_returns_with_the_first_to_end_and_names_it(sup):
    slow, quick = sup.client.run(["sleep", "900"]), sup.client.run("read; exit 5", stdin=True)
    waiter = sup.spawn("wait", "--any", slow.id, quick.id)
    sup.client.send(quick, "")
    assert (waiter.wait(30), waiter.stdout.read()) == (5, f"{quick.id}\n")


def test_all_means_live_tasks_but_not_the_caller_or_its_ancestors(sup):
    assert sup.json("wait", "--all") == []
    outer = sup.client.wait(sup.client.run(["sup", "run", "-f", "sup", "wait", "--all"]), 30)
    assert outer.status == "completed"
    sup.client.run(["sleep", "900"])
    sup.cli("wait", "--all", "--timeout", "0", code=124)


def test_a_task_that_waits_for_itself_is_told_so(sup):
    # As in `sup run 'sup wait last && deploy'`, where `last` has just become the waiter.
    task = sup.client.wait(sup.client.run(["sup", "wait", "last", "--timeout", "1"]), 30)
    assert task.exit_code == 125 and "itself" in sup.client.output(task).stderr


def test_run_follow_gives_the_output_and_the_exit_code(sup):
    done = sup.cli("run", "-f", "seq 50000; exit 6", code=6)
    assert done.stdout.split() == [str(number) for number in range(1, 50_001)]
    assert done.stderr.startswith("task_1\n")
    assert sup.cli("run", "--follow", "echo", "hi").stdout == "hi\n"
    sup.cli("run", "-f", "no-such-cmd", code=1)
    sup.client.run(["sleep", "900"], name="taken")
    sup.cli("run", "-f", "--name", "taken", "true", code=125)


def test_ctrl_c_detaches_and_says_how_to_kill(sup):
    follower = Terminal(sup, "run", "-f", "echo ready; sleep 900")
    follower.shows("ready")
    assert "sup kill task_1" in follower.interrupt()
    # A wait prints nothing; that it has started a supervisor shows that it is under way.
    sup.connection.stop_supervisor()
    waiter = Terminal(sup, "wait", "task_1")
    until(lambda: sup.cli("daemon", "status", code=None).returncode == 0)
    assert "sup kill task_1" in waiter.interrupt()
    assert sup.client.get(1).status == "running"
