"""Which attempt a reader gets, and what a follower is told."""

import signal

import pytest
from harness import DEADLINE, Terminal, until
from probes import refusal

SECOND_TIME = "[ -e once ] && echo good || { touch once; echo bad; exit 3; }"


def run_twice(sup, **options):
    task = sup.client.wait(sup.client.run(SECOND_TIME, **options), DEADLINE)
    return sup.client.wait(sup.client.restart(task), DEADLINE)


def test_a_reader_gets_the_latest_attempt_and_hears_of_the_others(sup, caplog):
    sup.client.group("fits", parallel=1)
    task = run_twice(sup, group="fits", name="fit")
    for words, text in ([task.id], "good\n"), ([task.id, "-n9"], "good\n"), (["-gfits"], "fit | good\n"):
        done = sup.cli("output", *words)
        assert done.stdout == text and f"`sup output {task.id} --attempt all`" in done.stderr
    done = sup.cli("output", "-g", "fits", "--attempt", "all")
    assert (done.stdout, done.stderr) == ("fit | bad\nfit | good\n", "")
    assert "its number, or all" in sup.cli("output", task.id, "--attempt", "last", code=2).stderr
    assert sup.client.output(task).stdout == sup.client.output(task, tail=9).stdout == "good\n"
    assert [chunk.data for chunk in sup.client.stream(task)] == [b"good\n"]
    assert [chunk.data for chunk in sup.client.stream(task, attempt="all")] == [b"bad\n", b"good\n"]
    assert caplog.text.count("this is attempt 2") == 1
    cursor = sup.client.output(task, attempt=1, limit=1).cursor
    assert sup.client.output(task, cursor=cursor).stdout == "ad\ngood\n"


def test_between_two_attempts_output_is_the_last_ones_and_a_match_the_next_ones(sup):
    sup.client.group("web", parallel=1)
    task = sup.client.wait(sup.client.run(SECOND_TIME, group="web"), DEADLINE)
    sup.client.group("web", paused=True)
    sup.client.restart(task)
    done = sup.cli("output", task.id)
    assert done.stdout == "bad\n" and "attempt 2 has not begun" in done.stderr
    assert refusal(sup.client.wait_match, task, "bad", timeout=0.1).code == "timeout"
    waiter = sup.spawn("wait", task.id, "--match", "bad|good")
    sup.client.group("web", paused=False)
    assert waiter.communicate(timeout=DEADLINE)[0] == "good\n"
    sup.client.wait(task, DEADLINE)
    assert "in its last attempt" in refusal(sup.client.wait_match, task, "bad").message


def test_a_match_goes_on_into_the_next_attempt_and_joins_no_lines(sup):
    task = sup.client.run("[ -e once ] && echo up; touch once; printf cut; exit 1", restart="on-failure")
    assert sup.client.wait_match(task, "^up", timeout=DEADLINE) == "up"


@pytest.mark.parametrize("words", [["web"], ["-g", "shop"]])
def test_a_follower_says_when_its_task_dies_and_begins_again(sup, words):
    sup.client.group("shop", parallel=1)
    command = "echo up; until rm stop 2>/dev/null; do sleep 0.02; done; exit 3"
    sup.client.run(command, name="web", group="shop", restart="on-failure", max_restarts=1)
    follower = sup.spawn("output", "-f", *words)
    assert follower.stdout.readline().endswith("up\n")
    sup.client.group("shop", paused=True)
    (sup.work / "stop").touch()
    assert "attempt 1 of task_1 has ended" in follower.stderr.readline()
    sup.client.group("shop", paused=False)
    assert "task_1 has begun again, as attempt 2" in follower.stderr.readline()
    assert follower.stdout.readline().endswith("up\n")
    (sup.work / "stop").touch()
    assert "task_1 failed: exited with code 3" in follower.stderr.readline()
    assert follower.wait(DEADLINE) == 0


def test_run_follows_every_attempt_and_a_batch_prints_the_last(sup):
    done = sup.cli("run", "-f", "--restart", "on-failure", SECOND_TIME)
    assert done.stdout == "bad\ngood\n" and "begun again" in done.stderr
    (sup.work / "once").unlink()
    done = sup.cli("run", "-f", "--restart", "on-failure", "--each", "-", input=SECOND_TIME)
    assert done.stdout == "good\n" and "this is attempt 2" in done.stderr


def test_show_has_the_errors_of_a_task_in_a_crash_loop(sup):
    task = sup.client.run(
        "[ -e once ] && exec sleep 900; touch once; echo no $((6*7)) >&2; exit 1", restart="always"
    )
    until(lambda: sup.client.get(task).detail or sup.client.get(task).attempt == 2)
    assert "last lines of stderr in attempt 1:\n  no 42" in sup.cli("show", task.id).stdout
    until(lambda: sup.client.get(task).attempt == 2)
    assert "last lines of stderr in attempt 1:\n  no 42" in sup.cli("show", task.id).stdout


@pytest.mark.slow
def test_run_says_that_its_task_goes_on_after_a_signal_or_a_closed_pipe(sup):
    command = "while echo up; do sleep 0.05; done"
    signalled, piped = (sup.spawn("run", "-f", command) for _ in range(2))
    assert signalled.stdout.readline() == piped.stdout.readline() == "up\n"
    signalled.terminate()
    piped.stdout.close()
    assert (signalled.wait(DEADLINE), piped.wait(DEADLINE)) == (-signal.SIGTERM, 128 + signal.SIGPIPE)
    assert all("nothing was stopped. `sup kill task_" in each.stderr.read() for each in (signalled, piped))
    terminal = Terminal(sup, "run", "-f", "--pty", command)
    terminal.shows("up")
    terminal.process.terminate()
    assert "nothing was stopped" in terminal.finish(-signal.SIGTERM)
    assert [task.status for task in sup.client.tasks()] == ["running"] * 3
