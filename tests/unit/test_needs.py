"""What an agent needs, and how a narrow table says it."""

from dataclasses import replace

import pytest

from sup.protocol.events import BatchEnded, Notification, TaskEnded, make_event
from sup.protocol.task import SettledDeliveries, Task, need_of, timestamp
from sup.protocol.why import Cause, Why
from sup.supervisor.display.needs import need_words, total_words
from sup.supervisor.display.table import table_lines

AGENT = Task(id="task_1", agent="a", status="completed", created_at=timestamp(), started_at=timestamp())
WORK = {"worktree": "w", "worktree_path": "/w", "changes": {"files": 1, "added": 2, "removed": 1}}
NO_WORK = WORK | {"changes": {"files": 0, "added": 0, "removed": 0}}
IDLE = {"status": "running", "activity": "idle"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, ""),
        ({"seen": False, "check_outcome": "passed"}, "review, check passed"),
        ({"seen": False, "status": "killed"}, ""),
        ({"seen": False, "status": "failed"}, "attention"),
        ({"status": "failed"}, ""),
        (NO_WORK | {"seen": False, "check_outcome": "passed"}, "review (no changes)"),
        (NO_WORK | {"seen": False, "merged_into": "main"}, "nothing (merged)"),
        (NO_WORK, "nothing (no changes)"),
        (WORK | {"status": "failed"}, "attention +2 -1"),
        (WORK | {"status": "failed", "merged_into": "main"}, "nothing (merged)"),
        (WORK | {"changes": None}, "review (not counted)"),
        (WORK | {"changes": None, "status": "killed", "started_at": None}, ""),
        (WORK | IDLE | {"check_outcome": "unchecked"}, "review +2 -1, unchecked"),
        (WORK | IDLE | {"pushed_to": "origin/w", "why": Why(Cause.PUSHED)}, "nothing (pushed)"),
        (WORK | IDLE | {"why": Why(Cause.TURN_FAILED)}, "attention +2 -1"),
        (WORK | IDLE | {"why": Why(Cause.CHILDREN)}, ""),
    ],
)
def test_what_an_agent_needs(fields, words):
    task = replace(AGENT, **fields)
    assert need_words(task, need_of(task)) == words
    assert need_of(task, parent=AGENT) == (need_of(task) if task.may_have_work else None)


def test_a_narrow_table_gives_the_detail_and_the_last_words_lines_of_their_own():
    asks = "asks: Run: python manage.py migrate --database production"
    task = replace(AGENT, status="running", activity="needs_input", detail=asks, last_words="Ready\n" * 40)
    _, row = table_lines([task], 80, colour=False, with_words=True, may_wrap=True)
    first, detail, words = row.split("\n")
    assert first.split()[:2] == ["task_1", "answer"] and detail.strip() == asks
    assert words.strip().startswith("> Ready Ready") and len(words) == 80


def test_costs_are_added_by_currency():
    costs = [{"amount": 1.0, "currency": each} for each in ("USD", "EUR", "USD")]
    assert total_words(replace(AGENT, cost=cost) for cost in costs).endswith(": 1.00 EUR + 2.00 USD.")
    assert total_words([replace(AGENT, cost={"amount": 3e-5, "currency": "USD"})]).endswith(": <0.0001 USD.")


def test_a_failed_merge_is_settled_by_a_later_one_of_the_same_work():
    merges = [("a", "completed"), ("b", "failed"), ("a", "failed"), ("b", "failed")]
    settled = SettledDeliveries()
    found = [settled.has(Task(role="merge", description=what, status=status)) for what, status in merges]
    assert found == [True, False, True, True]


def test_a_notification_names_its_task_or_its_batch():
    def label(change, **fields):
        return make_event(1, "", change, replace(AGENT, **fields), Notification("done", "done"))["label"]

    assert label(TaskEnded(), worktree="w", description="Fix it") == "w"
    assert label(TaskEnded(), description="Fix\n\x1b it") == "Fix \\x1b it"
    assert label(BatchEnded(1, 0, 0), name="n", group="g") == "g"
