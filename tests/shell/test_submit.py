"""One request can submit many jobs: all of them or none, and once only."""

import os

import pytest
from harness import DEADLINE
from probes import refusal

from sup.protocol import wire
from sup.protocol.home import Home
from sup.protocol.jobspec import JobSpec
from sup.protocol.requests import Submit
from sup.supervisor.client.connection import Connection


@pytest.fixture
def submit(sup):
    connection = Connection(Home(sup.home))

    def submit(*options):
        line = {"command": ["sh", "-c", "echo $SUP_TASK >> ran"], "cwd": str(sup.work)}
        return connection.call(Submit([JobSpec(**line | each) for each in options], dict(os.environ)))

    yield submit
    connection.close()


def test_each_job_gets_its_record_in_order_also_when_the_request_is_sent_again(sup, submit, monkeypatch):
    sup.client.group("one", parallel=1)
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(wire, "new_id", lambda: "batch")
            tasks = submit({"group": "one"}, {"command": ["no-such-program"]}, {"group": "one"})
        assert [task.id for task in tasks] == ["task_1", "task_2", "task_3"]
        assert tasks[1].reason == "start_failed"
        sup.client.wait_all(tasks, DEADLINE)
        sup.kill_supervisor()
    assert (sup.work / "ran").read_text() == "task_1\ntask_3\n"


@pytest.mark.parametrize(
    ("last", "code"),
    [
        ({"name": "a"}, "name_taken"),
        ({"group": "none"}, "not_found"),
        ({"memory": 1}, "invalid"),
        ({}, "limit"),
    ],
)
def test_one_job_that_is_refused_leaves_no_trace_of_the_others(sup, submit, last, code):
    sup.config.write_text("max_running = 2")
    assert refusal(submit, {"name": "a"}, {}, last).code == code
    assert sup.client.tasks() == list(sup.client.events(0, follow=False)) == []
