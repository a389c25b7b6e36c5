"""`--max-steps` and `--max-cost`: what they count, what renews them, and whom they stop."""

import shlex
import sys

import pytest
from agents import script, update
from harness import DEADLINE, until
from probes import refusal

STEP = "tool read a"


def cost(amount, currency="USD"):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": currency})


def inside(code):
    opening = "from sup.supervisor import Client; client = Client()\n"
    return "run", shlex.join([sys.executable, "-c", opening + code])


def used_up(limit, whose="its"):
    return f"used up {whose} budget of {limit}; `sup send` continues it"


@pytest.mark.slow
def test_steps_allow_so_many_calls_and_count_through_restarts(sup, agents):
    options = {"max_steps": 2, "permissions": "allow"}
    within = agents.start(script(STEP, STEP, "say done"), **options)
    over = agents.start(script(STEP, STEP, "ask rm", "hang"), restart="always", **options)
    crashing = agents.start(script(STEP, STEP, "exit 3"), restart="on-failure", **options)
    last = script(
        ("later", script(("run", "touch began; until [ -e go ]; do sleep 0.05; done; touch ended")))
    )
    beside = agents.start(script(STEP, last, "wait began", "ask rm", "touch go", "hang"), **options)
    assert sup.client.wait(within, DEADLINE).status == "completed"
    for task, attempt in ((over, 1), (crashing, 2), (beside, 1)):
        task = sup.client.wait(task, DEADLINE)
        assert (task.reason, task.detail, task.attempt) == ("budget", used_up("2 steps"), attempt)
        assert "once" not in agents.transcript(task).splitlines()
    assert (sup.work / "ended").exists()
    assert "2 (3 so far)" in sup.cli("show", over.id).stdout
    sup.client.restart(over)  # A person's restart begins the count anew.
    assert sup.client.wait(over, DEADLINE).reason == "budget"
    assert agents.conversation(over)["tools_used"]["read"] == 4


def test_a_kept_agent_says_why_it_is_idle_until_a_person_prompts_it(sup, agents):
    task = agents.start(max_steps=1)
    assert used_up("1 step") in refusal(agents.ask, task, STEP, STEP, "hang").message
    sup.client.kill(task)
    sup.kill_supervisor()
    sup.client.resume(task)
    assert (agents.rest(task).activity, agents.rest(task).detail) == ("idle", used_up("1 step"))
    assert agents.ask(task, STEP, "say again") == "again\n"
    assert agents.rest(task).detail is None
    events = sup.client.events(0, follow=False)
    assert [each["notification"] for each in events if each.get("notification")] == ["failed", "done"]


@pytest.mark.slow
def test_a_family_shares_a_budget_that_no_agent_can_widen_or_renew(sup, agents):
    agents.define("priced", reports_cost=True)
    agents.define("claude", mode="")
    prompts = script(STEP, STEP, cost(1)), script(STEP, STEP, cost(2)), script("wait go", STEP, "hang")
    code = f"""
for options in ({{'max_steps': 6}}, {{'max_cost': 11}}, {{'agent': 'scripted'}}, {{'agent': 'claude'}}):
    try:
        client.run('say no', **{{'agent': 'priced'}} | options)
    except Exception as error:
        print('refused:', error.code)
client.run('say waiting ; hang', agent='priced', name='waiting')
kept = client.run(agent='priced', name='kept')
for prompt in {[*prompts, "touch x"]!r}:
    client.send(kept, prompt)
"""
    parent = agents.start(script(inside(code), cost(1)), "priced", max_steps=5, max_cost=10)
    until(lambda: "10.00 USD (3.00 USD so far)" in sup.cli("show", parent.id).stdout)
    agents.said("waiting", "waiting")
    sup.kill_supervisor()
    (sup.work / "go").touch()
    assert sup.client.wait(parent, DEADLINE).detail == used_up("5 steps")
    assert sup.client.wait("waiting", DEADLINE).detail == used_up("5 steps", "its family's")
    assert agents.rest("kept").detail == used_up("5 steps", "its family's")
    refusals = [line[9:] for line in agents.transcript(parent).splitlines() if line.startswith("refused: ")]
    assert (
        refusals == ["forbidden", "forbidden", "unsupported", "unsupported"] and not (sup.work / "x").exists()
    )
    assert agents.ask("kept", *[STEP] * 5, cost(3), "say on") == "on\n"


def test_a_cost_is_bounded_only_where_it_is_known(sup, agents):
    assert "use --max-steps" in refusal(agents.start, "say x", max_cost=1).message
    assert "is for an agent" in refusal(sup.client.run, "true", max_steps=1).message
    agents.define("priced", reports_cost=True)
    for wrong in ({"max_cost": 0}, {"max_cost": float("nan")}, {"max_steps": 0}):
        assert refusal(agents.start, "say x", "priced", **wrong).code == "invalid"
    unbounded = "so --max-cost cannot bound it; use --max-steps"
    cases = {
        script(cost(0.6), "exit 3"): used_up("1.00 USD"),  # Its count falls back to 0 with the restart.
        script(cost(0.1, "EUR"), "hang"): f"reported its cost in EUR, {unbounded}",
        script(*[STEP] * 21, "hang"): f"reported no cost, {unbounded}",
        "say free": f"reported no cost in its last turn, {unbounded}",
    }
    prompts = [script(cost(0.1), prompt) if "exit" in prompt else prompt for prompt in cases]
    tasks = [agents.start(prompt, "priced", max_cost=1, restart="on-failure") for prompt in prompts]
    ended = [sup.client.wait(task, DEADLINE) for task in tasks]
    assert [(task.reason, task.detail) for task in ended] == [("budget", each) for each in cases.values()]
    assert agents.conversation(tasks[0])["cost"]["amount"] == 1.2


@pytest.mark.slow
def test_an_agent_that_takes_a_budget_is_handed_what_is_left(sup, agents):
    agents.define("claude", "--modes", "other", "default")
    task = agents.start(script(cost(0.25), "say one"), "claude", max_cost=1, keep=True)
    agents.rest(task)
    sup.client.kill(task)
    sup.client.resume(task)
    assert agents.ask(task, cost(0.5), "say two") == "two\n"
    handed = [
        message["params"]["_meta"]["claudeCode"]["options"]["maxBudgetUsd"]
        for message in agents.received(task)
        if message.get("method") in ("session/new", "session/load")
    ]
    assert handed == [1, 0.75, 1] and agents.conversation(task)["mode"] == "default"
    # It may spend all that it was handed, so nothing is left to share.
    agents.ask(task, inside("client.run('say no', agent='claude')"), cost(0.6))
    assert "cannot cover another task's agent" in agents.transcript(task) and len(sup.client.tasks()) == 1
    crashed = agents.finish("exit 3", "claude", max_cost=1, restart="on-failure")
    assert (crashed.reason, crashed.attempt) == ("budget", 1) and "cost is unknown" in crashed.detail


def test_the_feedback_of_a_check_renews_nothing(sup, agents):
    mending = script(("later", script("wait checked", STEP, STEP)))
    task = agents.start(
        script(STEP, mending),
        max_steps=2,
        check="test -e first && touch checked && sleep 100; touch first; false",
    )
    assert sup.client.wait(task, DEADLINE).detail == used_up("2 steps")
    assert agents.conversation(task)["turns"] == 2


def test_a_persons_prompt_that_waits_outlives_the_budget(sup, agents):
    task = agents.start(script("say begun", "wait go", STEP, STEP, "hang"), max_steps=1)
    agents.said(task, "begun")
    sup.client.send(task, script(STEP, "say more"))
    (sup.work / "go").touch()
    assert sup.client.wait(task, DEADLINE).status == "completed" and "more" in agents.transcript(task)


def test_a_loop_that_only_changes_the_plan_has_an_end(agents):
    plan = "plan pending:think"
    assert agents.finish(script(STEP, plan, STEP, plan, "say done"), max_steps=2).status == "completed"
    assert agents.finish(script(*[plan] * 4, "hang"), max_steps=2).detail == used_up("2 steps")
