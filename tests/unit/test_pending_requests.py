"""When a rule answers a request whose details may still be on their way, and which request an answer goes to."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from sup.protocol.agent import events
from sup.protocol.agent.permission import ALLOW_OR_DENY
from sup.protocol.agent.toolcall import paths_of
from sup.protocol.messages import orders
from sup.worker.agent import permissions
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.pending import Pending, Questions

MAKE = {"kind": "execute", "title": "make", "rawInput": {"command": "make", "cwd": "/w"}}


class Requests:
    """Stands for a worker, with a clock of its own, whose task has the files below /w."""

    def __init__(self):
        self.now, self.replies = 0.0, []
        self.log = EventLog(Mock(written_to=0))
        workspace = SimpleNamespace(
            covers=lambda call: all(path.startswith("/w/") for path in paths_of(call) or [""])
        )
        self.permissions = permissions.Permissions(Mock(), self.log, workspace, "edits", Mock())
        self.pending = Pending(self.permissions, Questions(self.log), Announcements())

    def ask(self, **call):
        self.permissions.ask(call, ALLOW_OR_DENY, lambda option: self.replies.append(option.id))
        self.pending.review()

    def update(self, **call):
        self.log.record(events.AgentUpdate(update={"sessionUpdate": "tool_call_update"} | call))
        self.pending.review()

    def wait(self):
        self.now += 1
        self.pending.review()

    def answer(self, order):
        return self.pending.answer(order, Mock())


@pytest.fixture
def requests(monkeypatch):
    made = Requests()
    monkeypatch.setattr(permissions, "time", SimpleNamespace(monotonic=lambda: made.now))
    return made


def test_an_exact_rule_waits_for_a_directory_that_is_named_after_the_request(requests):
    requests.ask(toolCallId="a", **MAKE)
    requests.answer(orders.AnswerPermission("o", True, None, None, True, "the user", exact=True))
    requests.ask(toolCallId="b", **MAKE)
    assert requests.pending.shown is None
    requests.wait()
    assert requests.replies == ["allow", "allow"]

    requests.ask(toolCallId="c", **MAKE)
    requests.update(toolCallId="c", rawInput={"command": "make", "workdir": "/elsewhere"})
    requests.wait()
    assert (requests.pending.shown.id, len(requests.replies)) == ("r3", 2)


def test_edits_waits_for_the_diff_of_a_request_that_has_only_locations(requests):
    requests.ask(toolCallId="a", kind="edit", locations=[{"path": "/w/a"}])
    requests.wait()
    requests.ask(toolCallId="b", kind="edit", content=[{"type": "diff", "path": "/w/b"}])
    assert requests.replies == ["allow", "allow"]

    requests.ask(toolCallId="c", kind="edit", locations=[{"path": "/w/c"}])
    requests.update(toolCallId="c", content=[{"type": "diff", "path": "/elsewhere/c"}])
    assert (requests.pending.shown.id, len(requests.replies)) == ("r3", 2)


def test_requests_without_an_id_stay_apart(requests):
    requests.ask(kind="edit", title="Edit something", rawInput={"file": "a"})
    requests.ask(kind="edit", content=[{"type": "diff", "path": "/w/a"}])
    assert (requests.pending.shown, requests.replies) == (("r1", "Edit something"), ["allow"])


def test_values_go_to_the_oldest_question_even_behind_a_permission_request(requests):
    requests.ask(toolCallId="a", **MAKE)
    form = {"message": "Which?", "requestedSchema": {"properties": {"colour": {"type": "string"}}}}
    requests.pending.questions.ask(form, requests.replies.append)
    requests.answer(orders.AnswerQuestion("o", None, ["red"], "the user"))
    assert requests.replies == [{"action": "accept", "content": {"colour": "red"}}]
