"""A job is stored once, or leaves no trace."""

import os

import pytest
from harness import DEADLINE
from probes import refusal

from sup.protocol.jobspec import JobSpec
from sup.protocol.messages.submit import Submit
from sup.supervisor.cli.submit import as_command
from sup.supervisor.client.submit import job_spec


def submit(sup, id=None, **options):
    job = JobSpec(command=["sh", "-c", "echo $SUP_TASK >> ran"], cwd=str(sup.work), **options)
    return sup.connection.call(Submit(job, dict(os.environ)), id=id).task


def test_a_request_that_is_sent_again_after_a_crash_gets_the_same_task(sup):
    for _ in range(2):
        assert sup.client.wait(submit(sup, id="same"), DEADLINE).id == "task_1"
        sup.kill_supervisor()
    assert (sup.work / "ran").read_text() == "task_1\n"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"name": "a"}, "name_taken"),
        ({"group": "none"}, "not_found"),
        ({"memory": 1}, "invalid"),
        ({}, "limit"),
    ],
)
def test_a_job_that_is_refused_leaves_no_trace(sup, options, code):
    sup.config.write_text("max_running = 1")
    sup.client.run(["sleep", "900"], name="a")
    assert refusal(submit, sup, **options).code == code
    assert {event["id"] for event in sup.client.events(0, follow=False)} == {"task_1"}
    assert len(sup.client.tasks()) == 1


def test_a_variable_may_be_a_number(sup):
    task = sup.client.run("echo $SEED $RATE", env={"SEED": 1, "RATE": 0.5})
    (line,) = sup.client.run_each(["x"], "echo $SEED", env={"SEED": 0})
    assert (sup.printed(task, "\n"), sup.printed(line, "\n")) == ("1 0.5\n", "0 x\n")


def test_a_slot_in_a_variable_and_a_pipe_of_the_callers_shell_are_refused():
    assert "'GPU=cuda:$SUP_SLOT CMD'" in refusal(job_spec, "true", {"env": {"GPU": "cuda:$SUP_SLOT"}}).message
    assert job_spec("true", {"env": {"LINE": "echo $SUP_SLOT"}}).env == {"LINE": "echo $SUP_SLOT"}
    reading, writing = os.pipe()
    words = ["cat", f"--from=/dev/fd/{reading}"]
    with open(reading), open(writing, "w"):
        assert "quote the whole command" in refusal(as_command, words, None, None, None).message
    assert as_command(words, None, None, None) == words
