"""An agent's transcript and state, as the commands give them."""

import json

import pytest
from agents import script, update
from harness import until


@pytest.mark.slow
def test_the_transcript_is_rendered_followed_and_summed_up(sup, agents):
    prompt = script(
        "think secretly",
        "chunk Look",
        "chunk ing",
        "plan completed:read in_progress:fix pending:test",
        "tool read 'Read a.py'",
        "diff a.py old new",
        "tool execute make failed",
        "say waiting",
        update("tool_call", toolCallId="slow", title="Build", kind="execute", status="in_progress"),
        update("usage_update", used=1, size=2, cost={"amount": 0.25, "currency": "USD"}),
        "wait go",
        update("tool_call_update", toolCallId="slow", status="completed"),
        "say all done",
        "usage 100 20",
    )
    task = agents.start(prompt)
    follower = sup.spawn("output", "-f", task.id)
    until(lambda: agents.conversation(task)["cost"])
    shown = sup.cli("show", task.id).stdout
    assert [
        words for words in ("[>] fix", "Build", "0.25 USD", "50% (1 of 2", "execute ×2") if words not in shown
    ] == []
    assert sup.cli("output", task.id).stdout.endswith("waiting\n[tool] Build (in_progress)\n")
    followed = ""
    while not followed.endswith("[tool] Build"):
        followed += follower.stdout.read(1)
    (sup.work / "go").touch()
    followed += follower.stdout.read()
    assert followed == sup.cli("output", task.id).stdout
    assert followed.splitlines()[1:] == [
        "Looking",
        "[plan]",
        "  [x] read",
        "  [>] fix",
        "  [ ] test",
        "[tool] Read a.py (completed)",
        "[tool] Edit a.py (completed)",
        "[tool] make (failed)",
        "waiting",
        "[tool] Build (completed)",
        "all done",
    ]
    assert sup.cli("output", "--result", task.id).stdout == "all done\n"
    assert sup.cli("output", "--tail", "2", task.id).stdout == "[tool] Build (completed)\nall done\n"
    events = sup.json("output", task.id)["events"]
    assert (events[-1]["type"], events[-1]["stop_reason"]) == ("turn_end", "end_turn")
    assert any("secretly" in json.dumps(event) for event in events if event["type"] == "update")
    state = sup.json("show", task.id)["conversation"]
    assert (state["pending_tools"], state["tools_used"]) == ([], {"read": 1, "edit": 1, "execute": 2})
    assert state["tokens"] == {"input": 100, "output": 20}
    assert state["cost"] == {"amount": 0.25, "currency": "USD"}


def test_tokens_add_up_and_updates_outside_a_turn_are_shown(sup, agents):
    task = agents.start()
    echo = update("user_message_chunk", content={"type": "text", "text": "an echo"})
    empty = update(
        "agent_message_chunk",
        content={"type": "text", "text": ""},
        _meta={"usage": {"inputTokens": 5, "outputTokens": 2}},
    )
    assert agents.ask(task, echo, "say answer", empty) == "answer\n"
    agents.ask(task, "usage 10 1", "later 'wait go ; say afterwards'", "say started")
    assert agents.conversation(task)["tokens"] == {"input": 15, "output": 3}
    (sup.work / "go").touch()
    agents.said(task, "afterwards")
    assert "an echo" not in agents.transcript(task).splitlines()


@pytest.mark.slow
def test_work_between_turns_is_busy_until_it_goes_quiet_and_delays_no_prompt(sup, agents):
    def notified():
        return [event["type"] for event in sup.client.events(0, follow=False) if event.get("notification")]

    task = agents.start()
    agents.ask(task, "later 'wait one ; tool read first ; wait two ; say second'")
    (sup.work / "one").touch()
    until(lambda: sup.client.get(task).activity == "busy")
    assert agents.ask(task, "say prompted") == "prompted\n"
    assert (sup.client.get(task).activity, notified()) == ("idle", ["turn_ended"] * 2)
    (sup.work / "two").touch()
    until(lambda: sup.client.get(task).activity == "busy")
    assert agents.rest(task).activity == "idle"
    assert notified() == ["turn_ended", "turn_ended", "went_quiet"]


def test_running_totals_of_tokens_are_not_added_up(agents):
    task = agents.start(agent=agents.define("totals", usage_is_total=True))
    agents.ask(task, "usage 10 1")
    agents.ask(task, "usage 25 3")
    assert agents.conversation(task)["tokens"] == {"input": 25, "output": 3}


def test_a_long_transcript_is_read_in_slices_and_its_state_outlasts_the_output_cap(sup, agents):
    task = agents.start(max_output="256K")
    agents.ask(task, "plan pending:remember", "stream 300")
    text, cursor = "", None
    while (part := sup.client.output(task, cursor=cursor, limit=100)).stdout:
        assert len(part.stdout) < 200
        text, cursor = text + part.stdout, part.cursor
    assert text == agents.transcript(task)

    assert agents.ask(task, "stream 3000").endswith("2998\n2999\n")
    assert "bytes were dropped here" in agents.transcript(task)
    state = agents.conversation(task)
    assert (state["turns"], state["plan"]) == (2, [{"content": "remember", "status": "pending"}])
