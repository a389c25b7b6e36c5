"""The ladder of an interrupt: a cancel, then a new process on the same conversation, then the end."""

import pytest
from agents import update
from harness import is_alive, until
from probes import refusal


@pytest.mark.slow
def test_an_interrupt_ends_any_turn_while_another_agent_streams_on(sup, agents):
    bystander = agents.start("stream 0 0.05")
    task = agents.start(grace=1)
    agents.said(bystander, "0")
    bystander = sup.client.get(bystander)
    for number, manner in enumerate(["hang", "ignore-cancel ; hang", "spin", "freeze"]):
        pid = agents.rest(task).pid
        sup.client.send(task, f"touch begun{number} ; {manner}")
        until((sup.work / f"begun{number}").exists)
        assert sup.client.interrupt(task).status == "running"
        streamed = len(agents.transcript(bystander))
        assert agents.ask(task, "recall") == f"{2 * number + 1}\n", manner
        assert is_alive(pid) == (manner == "hang"), manner
        until(lambda streamed=streamed: len(agents.transcript(bystander)) > streamed)
    transcript = agents.transcript(task)
    assert (transcript.count("[interrupted]"), transcript.count("was started again")) == (4, 3)
    assert "replayed" not in transcript and sup.client.get(task).attempt == 1
    numbers = agents.transcript(bystander).splitlines()[1:]
    assert numbers == [str(number) for number in range(len(numbers))]
    assert (sup.client.get(bystander).pid, agents.received(bystander, "session/cancel")) == (
        bystander.pid,
        [],
    )

    ended = sup.client.interrupt(bystander)
    assert (ended.status, ended.reason) == ("killed", "requested") and "interrupted" in ended.detail


def test_an_interrupt_cancels_what_is_pending_and_holds_the_queue(sup, agents):
    task = agents.start(grace=30)
    finished = update("tool_call_update", toolCallId="build", status="completed")
    agents.tell(
        task,
        update("tool_call", toolCallId="build", title="Build", status="in_progress"),
        ("on-cancel", f"update '{finished[1]}' ; ask more ; stop end_turn"),
        "ask deploy ; hang",  # the cancelled answer may reach the script before the cancel does
    )
    sup.client.send(task, "say queued")
    sup.cli("interrupt", task.id)
    held = agents.rest(task)
    assert (held.activity, held.request) == ("idle", None) and "holding 1 prompt" in held.detail
    state, transcript = agents.conversation(task), agents.transcript(task)
    assert (state["requests"], state["pending_tools"], state["queued_prompts"]) == ([], [], ["say queued"])
    assert "[tool] Build (cancelled)" in transcript and "Build (completed)" not in transcript
    assert transcript.endswith("[interrupted]\n")
    answers = [message["result"] for message in agents.received(task) if "result" in message]
    assert answers == [{"outcome": {"outcome": "cancelled"}}] * 2
    sup.client.resume(task)
    agents.said(task, "queued")

    sup.client.send(task, "say hanging ; hang")
    agents.said(task, "hanging")
    sup.client.send(task, "say held")
    sup.client.pause(task)
    assert sup.client.interrupt(task).status == "running"
    agents.ask(task, "say released")
    assert agents.transcript(task).endswith("held\n\n> say released\nreleased\n")

    waiter = sup.spawn("send", "--wait", task.id, "say again ; hang")
    agents.said(task, "again")
    assert sup.cli("send", "--interrupt", "--wait", task.id, "say instead").stdout == "instead\n"
    assert "interrupted" in waiter.communicate(timeout=40)[1] and waiter.returncode != 0

    assert sup.client.interrupt(task).activity == "idle"
    assert agents.ask(task, "say unharmed") == "unharmed\n"


def test_an_agent_that_ignores_an_interrupt_and_cannot_reload_is_killed(sup, agents):
    task = agents.start(agent=agents.define("forgetful", "--reopen", "none"), grace=0.2)
    sup.client.send(task, "ignore-cancel ; say begun ; hang")
    agents.said(task, "begun")
    ended = sup.client.interrupt(task)
    assert (ended.status, ended.reason) == ("killed", "requested") and "cannot reload" in ended.detail
    error = refusal(sup.client.resume, task)
    assert error.code == "unsupported" and "cannot load a conversation" in error.message


def test_an_agent_that_has_not_connected_can_be_interrupted(sup, agents):
    agents.define("mute", command=["sleep", "100"])
    one_shot, kept = (agents.start("say hi", "mute", keep=keep) for keep in (False, True))
    assert sup.client.interrupt(one_shot).status == "killed"
    assert sup.client.interrupt(kept).status == "running"
    assert agents.conversation(kept)["queued_prompts"] == ["say hi"]
