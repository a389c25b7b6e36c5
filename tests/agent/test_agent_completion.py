"""`completed` means done, and a stopped agent still says what it has used."""

import json
import os
import shlex
import signal

import pytest
from agents import script, update
from harness import DEADLINE, until


def cost(amount, currency="USD"):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": currency})


def test_an_agent_that_stops_at_a_denial_has_not_completed(sup, agents):
    stops = script("say May I?", ("ask-silently", "pip install x"), ("chunk", " \n"), "think hm")
    silent, answering = (agents.start(each, permissions="deny") for each in (stops, f"{stops} ; say No."))
    told, kept = agents.start(stops), agents.start(f"{stops} ; stop cancelled", keep=True)
    for task, reason in ((told, "say Fine."), (kept, None)):
        assert agents.rest(task).activity == "needs_input"
        sup.client.deny(task, reason=reason)
    silent, answering, told = (sup.client.wait(task, DEADLINE) for task in (silent, answering, told))
    assert (silent.status, silent.reason) == ("failed", "denied")
    assert silent.detail == "stopped when it was denied: pip install x"
    assert (answering.status, told.status) == ("completed", "completed")
    kept = agents.rest(kept)
    assert (kept.activity, kept.detail) == ("idle", silent.detail)


def test_a_kill_first_cancels_the_turn_if_the_agent_can_answer(sup, agents):
    steps = ("on-cancel", script(cost(7.8), "usage 3 4")), "say on", "hang"
    killed, hasty, paused = (agents.start(script(*steps)) for _ in range(3))
    deaf = agents.start("ignore-cancel ; say on ; hang", agents.define("deaf", "--ignore-eof"))
    for task in (killed, hasty, paused, deaf):
        agents.said(task, "on")
    sup.client.pause(paused)
    for task, grace in ((killed, None), (hasty, 0), (paused, None), (deaf, 0.4)):
        sup.client.kill(task, grace=grace)
    used = agents.conversation(killed)
    assert (used["cost"]["amount"], used["tokens"]) == (7.8, {"input": 3, "output": 4})
    cancels = [len(agents.received(task, "session/cancel")) for task in (killed, hasty, paused, deaf)]
    assert cancels == [1, 0, 0, 1]
    assert sup.client.get(deaf).detail == "killed by the user with SIGKILL after 0.4 s"


def from_claude(subtype, **fields):
    params = {"message": {"subtype": subtype} | fields}
    return "raw", json.dumps({"jsonrpc": "2.0", "method": "_claude/sdkMessage", "params": params})


def test_a_reported_background_command_and_the_work_after_it_come_before_the_check(sup, agents):
    agents.define("claude", "--modes", "default")
    started = from_claude("background_tasks_changed", tasks=[{"task_id": "b", "description": "make all"}])
    follow_up = script(
        "wait go",
        from_claude("background_tasks_changed", tasks=[]),
        from_claude("session_state_changed", state="running"),
        "ask install",
        "touch built",
        "say Built.",
        from_claude("session_state_changed", state="idle"),
    )
    task = agents.start(script(started, ("later", follow_up), "usage 1 2"), "claude", check="test -e built")
    endless = agents.start(script(started), "claude")
    waiting = "waiting up to 30 min for its background command: make all"
    until(lambda: {sup.client.get(each).detail for each in (task, endless)} == {waiting})
    (sup.work / "go").touch()
    assert agents.rest(task).activity == "needs_input"
    sup.client.approve(task)
    sup.client.resume(endless)
    task, endless = (sup.client.wait(each, DEADLINE) for each in (task, endless))
    assert (task.status, task.detail, sup.client.result(task)[-7:]) == ("completed", None, "Built.\n")
    assert (agents.conversation(task)["turns"], agents.conversation(task)["tokens"]["output"]) == (1, 2)
    assert (endless.status, endless.detail) == ("completed", "its background command was cut off: make all")


@pytest.mark.slow
def test_an_error_in_the_work_after_a_background_command_is_an_error_of_the_agent(sup, agents):
    def result(error):
        origin = {"kind": "task-notification"}
        return from_claude("success", type="result", is_error=bool(error), result=error, origin=origin)

    def start(*errors, **options):
        follow_up = script(
            "wait go",
            from_claude("background_tasks_changed", tasks=[]),
            from_claude("session_state_changed", state="running"),
            *map(result, errors),
            from_claude("session_state_changed", state="idle"),
        )
        started = from_claude("background_tasks_changed", tasks=[{"task_id": "b"}])
        steps = script("tool execute make", started, ("later", follow_up), "usage 1 2")
        return agents.start(steps, "claude", **options)

    agents.define("claude", "--modes", "default")
    unpaid = "API Error: 402 Payment required"
    kept, *tasks = (
        start(unpaid, keep=True),
        start(unpaid),
        start(unpaid, ""),
        start("(429) try again in 10ms"),
    )
    until(lambda: all("background" in (sup.client.get(each).detail or "") for each in tasks))
    agents.rest(kept)
    (sup.work / "go").touch()
    failed, recovered, limited = sup.client.wait_all(tasks, DEADLINE)
    assert (failed.status, failed.reason, failed.detail) == ("failed", "agent_error", unpaid)
    assert (recovered.status, limited.status) == ("completed", "completed")
    assert "heard: A rate limit stopped you" in sup.client.result(limited)
    assert [agents.conversation(each)["tokens"]["output"] for each in tasks] == [2, 2, 2]
    until(lambda: sup.client.get(kept).detail == unpaid)
    told = [
        each for each in sup.client.events(0, follow=False) if each["id"] == kept.id and "summary" in each
    ]
    assert told[-1]["notification"] == "failed" and unpaid in told[-1]["summary"]


def test_claude_cannot_move_to_a_worktree_of_its_own_whatever_else_is_disallowed(agents):
    mine = {"claudeCode": {"options": {"disallowedTools": ["WebFetch"]}}}
    task = agents.finish("say done", agents.define("claude", "--modes", "default", session_meta=mine))
    sent = agents.received(task, "session/new")[0]["_meta"]["claudeCode"]
    assert {"EnterWorktree", "WebFetch"} <= set(sent["options"]["disallowedTools"])
    assert {"type": "result"} in sent["emitRawSDKMessages"]


def test_the_row_names_a_command_that_was_cut_off_and_no_helper_or_leftover(sup, agents):
    agents.define("patient", open_calls_run_on=True, background_timeout=0.2)
    serving = ("later", script(("run", "touch up; exec sleep 100"))), "wait up"
    waited_for = agents.start(script(*serving), "patient")
    unreported = agents.start(script(("run", "sleep 101 >/dev/null 2>&1 &")))
    lives_on = agents.start(script(("run", "setsid sleep 102 >/dev/null 2>&1 &")))
    helper = f"sleep 103 & exec {shlex.join(agents.command)}"
    with_helper = agents.start("run true", agents.define("helped", command=["bash", "-c", helper]))
    ended = [sup.client.wait(task, DEADLINE) for task in (waited_for, unreported, lives_on, with_helper)]
    assert [(task.status, task.detail, task.leftovers) for task in ended] == [
        ("completed", "its background command was cut off: touch up; exec sleep 100", 0),
        ("completed", "its background command was cut off: sleep 101 >/dev/null 2>&1 &", 0),
        ("completed", None, 1),
        ("completed", None, 0),
    ]


@pytest.mark.slow
def test_being_idle_uses_no_time_and_loses_nothing_in_a_shutdown(sup, agents):
    idle, limited = agents.start(), agents.start(time_limit=3)
    assert agents.rest(limited).activity == "idle"
    assert sup.client.wait(sup.client.run("sleep 100", time_limit=3), DEADLINE).reason == "time_limit"
    assert sup.client.get(limited).activity == "idle"
    os.kill(agents.tell(idle, "say done").worker_pid, signal.SIGTERM)
    assert agents.tell(limited, "hang").reason == "time_limit"
    idle = sup.client.wait(idle, DEADLINE)
    assert (idle.status, idle.detail) == ("completed", "was idle at a shutdown; `sup send` continues it")
