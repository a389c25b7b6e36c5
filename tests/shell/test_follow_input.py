"""Under `sup run -f`, a command has its caller's stdin, and never runs on an empty one in its place."""

import os
import signal
import subprocess

import pytest
from harness import DEADLINE, SUP, Sup, until
from patched import patch_supervisor
from probes import refusal

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


def in_shell(sup, line):
    environment = sup.environment({"PATH": f"{os.path.dirname(SUP)}:{os.environ['PATH']}"})
    return subprocess.run(
        ["bash", "-c", line], env=environment, capture_output=True, text=True, timeout=DEADLINE, check=True
    ).stdout


def follow(sup, *arguments, waiting=""):
    """Starts `sup run -f` on a pipe that stays open, and gives the process and its task's id."""
    theirs, ours = os.pipe()
    os.write(ours, waiting.encode())
    client = sup.spawn("run", "-f", *arguments, stdin=theirs)
    os.close(theirs)
    client.stdin = open(ours, "w", buffering=1)  # noqa: SIM115
    return client, next(line.strip() for line in client.stderr if line.startswith("task_"))


def finish(client, text=""):
    with client.stdin:
        client.stdin.write(text)
    return client.stdout.read(), client.wait(DEADLINE)


def sockets(sup):
    return list(sup.home.glob("in*"))


@pytest.mark.parametrize("options", [[], ["--stdin"], ["--pty"]])
def test_a_command_reads_what_is_waiting(sup, options):
    assert sup.cli("run", "-f", *options, "sort", input="b\na\n").stdout.split() == ["a", "b"]
    assert not sockets(sup)


@pytest.mark.slow
def test_a_command_takes_only_what_it_reads(sup):
    (sup.work / "lines").write_text("1\n2\n3\n")
    assert in_shell(sup, "{ read a; sup run -f 'read b; echo got $b'; cat; } < lines") == "got 2\n3\n"
    assert in_shell(sup, "seq 2 | while read n; do sup run -f echo $n; done") == "1\n2\n"
    sup.client.restart("task_2")


@pytest.mark.parametrize("options", [[], ["--stdin"]])
def test_a_command_reads_what_comes_later(sup, options):
    client, id = follow(sup, *options, "sort")
    assert finish(client, "b\na\n") == ("a\nb\n", 0)
    assert "sup rerun -f" in refusal(sup.client.restart, id).message


@pytest.mark.parametrize("options", [[], ["--stdin"], ["--pty"], ["--restart", "on-failure"]])
def test_a_silent_pipe_holds_nothing_up(sup, options):
    client, id = follow(sup, *options, "true")
    assert client.wait(DEADLINE) == 0
    assert sup.client.wait(sup.client.restart(id), DEADLINE).status == "completed"
    assert sup.client.wait(sup.client.rerun(id), DEADLINE).status == "completed"


def test_input_that_was_read_from_a_pipe_that_stays_open_is_needed_again(either_sup):
    sup = either_sup
    client, id = follow(sup, "head", "-1")
    print("a", file=client.stdin)
    assert client.wait(DEADLINE) == 0
    assert refusal(sup.client.rerun, id).code == "unsupported"


@pytest.mark.slow
def test_a_silent_pipe_leaves_stdin_to_send(sup):
    client, id = follow(sup, "--stdin", "cat")
    sup.client.send(id, "sent", eof=True)
    assert (client.stdout.read(), client.wait(DEADLINE)) == ("sent\n", 0)


@pytest.mark.slow
def test_an_input_that_has_ended_or_is_closed_is_empty(sup):
    assert in_shell(sup, "sup run -f cat <&-; true | sup run -f --stdin cat; true | sup run -f cat") == ""


@pytest.mark.parametrize(
    "arguments",
    [
        ["--restart", "always", "cat"],
        ["--agent", "claude", "hi"],
        ["--each", "lines", "cat"],
        ["--on", "slurm", "cat"],
    ],
)
def test_waiting_input_that_cannot_be_given_is_refused(sup, arguments):
    (sup.work / "lines").write_text("1\n")
    assert "</dev/null" in sup.cli("run", "-f", *arguments, input="data\n", code=2).stderr
    assert not sup.client.tasks() and not sockets(sup)


def test_a_batch_may_take_its_lines_from_stdin(sup):
    assert in_shell(sup, "echo a > lines; sup run -f --each /dev/stdin echo < lines") == "a\n"


def test_input_that_comes_too_late_to_be_refused_is_not_passed_over(sup):
    client, _ = follow(sup, "--restart", "on-failure", WAIT_FOR_GO)
    print("late", file=client.stdin)
    assert "does not get" in client.stderr.readline()
    (sup.work / "go").touch()
    assert client.wait(DEADLINE) == 125


def test_a_queued_task_gets_its_input_through_a_crash(sup):
    sup.client.group("one", parallel=1)
    sup.client.run(WAIT_FOR_GO, group="one")
    client, _ = follow(sup, "-g", "one", "cat", waiting="a\n")
    sup.kill_supervisor()
    (sup.work / "go").touch()
    assert finish(client, "b\n") == ("a\nb\n", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_queued_task_whose_caller_has_gone_fails_without_running(sup, number):
    client, id = follow(sup, "--after", sup.client.run(WAIT_FOR_GO).id, "cat > out")
    client.send_signal(number)
    client.wait(DEADLINE)
    (sup.work / "go").touch()
    task = sup.client.wait(id, DEADLINE)
    assert (task.status, task.reason) == ("failed", "lost") and "input" in task.detail
    assert refusal(sup.client.restart, id).code == "unsupported"
    assert not (sup.work / "out").exists() and not sockets(sup)


def test_a_task_waits_for_a_suspended_caller_and_can_be_killed_meanwhile(sup):
    gate = sup.client.run(WAIT_FOR_GO)
    (client, id), (other, victim) = (follow(sup, "--after", gate.id, "cat", waiting="a\n") for _ in range(2))
    for each in (client, other):
        each.send_signal(signal.SIGSTOP)
    (sup.work / "go").touch()
    until(lambda: not sockets(sup))
    sup.kill_supervisor()
    assert "suspended" in refusal(sup.client.pause, id).message
    assert sup.client.kill(victim).status == "killed"
    client.send_signal(signal.SIGCONT)
    assert finish(client) == ("a\n", 0)


@pytest.mark.slow
def test_a_running_task_keeps_its_input_when_the_caller_goes(sup):
    client, id = follow(sup, "cat", waiting="a\n")
    client.send_signal(signal.SIGINT)
    client.wait(DEADLINE)
    finish(client, "b\n")
    assert sup.client.wait(id, DEADLINE).status == "completed"
    assert sup.client.output(id).stdout == "a\nb\n"


@pytest.mark.parametrize("options", [[], ["--stdin"]])
def test_ctrl_c_on_a_pipeline_is_not_the_end_of_the_input(sup, options):
    client, id = follow(sup, *options, "cat")
    print("a", file=client.stdin)
    assert client.stdout.readline() == "a\n"
    client.send_signal(signal.SIGINT)
    assert finish(client)[1] == 130
    assert sup.client.wait(id, DEADLINE).reason == "lost"


@pytest.mark.slow
def test_a_copy_whose_caller_is_killed_fails_before_the_command_sees_an_end(sup, monkeypatch):
    patch_supervisor(sup, monkeypatch, "from sup.worker import caller_input; caller_input._COPY_PATIENCE = 2")
    client, id = follow(sup, "--stdin", "cat; touch ended")
    client.kill()
    assert sup.client.wait(id, DEADLINE).reason == "lost"
    assert not (sup.work / "ended").exists()


def test_another_run_needs_the_input_again(sup):
    sup.cli("run", "-f", "cat > out", input="first")
    for command in (["restart"], ["rerun"], ["rerun", "-f"]):
        assert "sup rerun -f task_1 < FILE" in sup.cli(*command, "1", code=None).stderr
    assert (sup.work / "out").read_text() == "first"
    sup.cli("rerun", "-f", "1", input="second")
    assert (sup.work / "out").read_text() == "second"


def test_a_task_that_may_get_input_is_not_restarted_on_an_empty_one(sup):
    client, id = follow(sup, "cat; echo ended; sleep 600")
    client.stdin.close()
    sup.printed(id, "ended")
    assert "sup rerun -f" in sup.cli("restart", id, code=1).stderr
    assert (sup.client.get(id).status, sup.client.get(id).attempt) == ("running", 1)


@pytest.mark.slow
def test_a_home_with_a_long_path_takes_input(sup):
    deep = Sup(sup.home.parent / ("long" * 30), sup.work, sup.config)
    try:
        assert deep.cli("run", "-f", "cat", input="a").stdout == "a"
    finally:
        deep.close()
