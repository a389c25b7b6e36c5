"""A task's state is a type. Its words are made from that, and nobody's words are read back."""

from dataclasses import replace
from pathlib import Path

import pytest

from sup.protocol import codec
from sup.protocol.errors import TASK, Fault, SupError
from sup.protocol.home import Home
from sup.protocol.hosts import Route
from sup.protocol.task import Task
from sup.protocol.why import Cause, Why, detail_of
from sup.supervisor.client.worktrees import _is_at_work
from sup.supervisor.display.wording import ending_of, has_fault, standing_of
from sup.supervisor.ui.sidebar.rows import waits_its_turn

# An agent may fail with any words, also with those that sup uses for its own states.
LOOKALIKES = [
    "waiting for the model timed out",
    "holding it wrong",
    "checking failed",
    "connecting",
    "failed: no",
]


def idle(why):
    return Task(id="task_1", type="agent", status="running", activity="idle", why=why, detail=detail_of(why))


@pytest.mark.parametrize("cause", Cause)
def test_each_cause_has_words(cause):
    assert detail_of(Why(cause, ("task_2",), "quote", (1, 2)), "box")


@pytest.mark.parametrize("words", LOOKALIKES)
def test_an_agents_error_never_changes_its_state(words):
    task = idle(Why(Cause.TURN_FAILED, quote=words))
    assert (task.detail, has_fault(task), _is_at_work(task), standing_of(task)) == (
        words,
        True,
        False,
        "idle",
    )
    assert ending_of(Task(id="task_1", status="failed", detail=words)) == f"task_1 failed: {words}"


def test_an_agent_that_waits_for_its_children_is_at_work_and_has_no_fault():
    task = idle(Why(Cause.CHILDREN, ("task_2",)))
    assert (task.detail, has_fault(task), _is_at_work(task)) == ("waiting for task_2", False, True)


@pytest.mark.parametrize(
    ("cause", "is_in_queue"), [(Cause.BACK_OFF, False), (Cause.SLOT, True), (Cause.REBOOT, True)]
)
def test_a_back_off_is_no_wait_for_a_turn(cause, is_in_queue):
    assert waits_its_turn(Task(status="queued", attempt=2, why=Why(cause))) is is_in_queue


def test_a_far_hold_is_released_on_its_host():
    assert "`sup group gpu --on box --resume`" in detail_of(Why(Cause.REBOOT, quote="gpu"), "box")


def test_an_error_names_its_task_as_its_reader_knows_it():
    there = Fault.of(SupError("wrong_state", f"{TASK} has ended", Task(id="task_1000000001")))
    assert replace(there, task=Task(id="task_7")).message == "task_7 has ended"


@pytest.mark.parametrize(
    ("there", "here"),
    [
        ("kill -CONT 44", "`ssh me@gpu7 'kill -CONT 44'`"),
        ("sup daemon stop", "`ssh me@gpu7 'env SUP_HOME=/far /b/sup daemon stop'`"),
    ],
)
def test_a_mirrored_home_aims_its_remedies_at_its_host(tmp_path, there, here):
    home = Home(tmp_path)
    assert home.advice(there) == f"`{there}`"
    Path(home.mirror_mark).write_text(
        codec.encode(Route("box", "me@gpu7", ["env", "SUP_HOME=/far", "/b/sup"]))
    )
    assert home.advice(there) == here
