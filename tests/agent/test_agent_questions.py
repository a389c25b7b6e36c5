"""Questions, which only a person answers."""

import json

import pytest
from agents import script
from probes import refusal

FORM = {
    "properties": {
        "size": {"type": "string", "title": "Size", "oneOf": [{"const": "s", "title": "Small"}]},
        "note": {"type": "string"},
        "count": {"type": "integer", "maximum": 9},
    }
}


def offered(agents, task):
    return ["elicitation" in params["clientCapabilities"] for params in agents.received(task, "initialize")]


@pytest.mark.slow
def test_a_question_waits_for_a_person_through_a_crash_whatever_the_permissions(sup, agents):
    task = agents.start(permissions="edits")
    asking = agents.tell(task, ("question", "Which \x1b[31mone?", json.dumps(FORM)))
    assert (asking.activity, asking.request, offered(agents, task)) == ("needs_input", "q1", [True])
    assert "sup answer" in sup.spawn("wait", task.id).stderr.readline()
    shown = sup.cli("show", task.id).stdout
    assert "1. Small" in shown and "sup answer task_1 VALUE VALUE VALUE" in shown and "\x1b" not in shown
    sup.client.set(task, permissions="allow")
    sup.kill_supervisor()
    assert "sup answer" in sup.cli("approve", task.id, code=1).stderr
    assert "at most 9" in sup.cli("answer", task.id, "1", "", "10", code=2).stderr
    (question,) = sup.json("show", task.id)["conversation"]["questions"]
    assert [field["key"] for field in question["fields"]] == ["size", "note", "count"]
    assert "Size: s; count: 7" in sup.cli("answer", task.id, "1", "", "7").stdout
    assert agents.rest(task).activity == "idle"
    assert json.loads(sup.client.result(task)) == {"action": "accept", "content": {"size": "s", "count": 7}}
    assert "[question q1] answered by the user: Size: s; count: 7\n" in agents.transcript(task)
    assert refusal(sup.client.answer, task, "1").code == "wrong_state"


def test_a_question_is_declined_by_deny_and_cancelled_by_an_interrupt(sup, agents):
    task = agents.start()
    assert agents.tell(task, "ask ls", "question Which?", "question Really?").request == "r1"
    assert "sup approve" in refusal(sup.client.answer, task, "red").message
    sup.client.approve(task)
    assert agents.rest(task).request == "q2"
    assert sup.client.deny(task)["outcome"] == "declined"
    assert agents.rest(task).request == "q3"
    assert sup.client.interrupt(task).activity == "idle"
    results = [
        message["result"] for message in agents.received(task) if "action" in message.get("result", {})
    ]
    assert results == [{"action": "decline"}, {"action": "cancel"}]


def test_an_unattended_agent_is_not_offered_questions(sup, agents):
    one_shot, allowed = agents.start(script("question Which?")), agents.start(permissions="allow")
    assert agents.ask(allowed, "question Which?") == "-32601\n"
    assert sup.client.wait(one_shot, 40).status == "completed"
    assert offered(agents, one_shot) == offered(agents, allowed) == [False]
