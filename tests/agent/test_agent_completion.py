"""`completed` means done, and a stopped agent still says what it has used."""

from agents import script, update
from harness import DEADLINE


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
