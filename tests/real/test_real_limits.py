"""A real agent that is left alone: denials, background commands, kills and budgets."""

import os
import signal

from cued_model import Call, Refuse, Stall
from driving import START, STOP_AT_DENIAL, finishes_turn, only
from harness import until

IN_BACKGROUND = {
    "claude": {"run_in_background": True},
    "codex": {"yield_time_ms": 300},
    "qwen": {"is_background": True},
}
# This is what Claude makes of one request to the scripted model.
REQUEST = 0.000184


def conversation(sup, task):
    return sup.json("show", task.id)["conversation"]


def touches(agent, names):
    return [agent.recipe.shell(f"touch {name}.made") for name in names]


def made(sup):
    return "".join(sorted(path.stem for path in sup.work.glob("*.made")))


def test_only_an_agent_that_answers_after_a_denial_completes(sup, agent, model):
    task = sup.client.wait(
        agent.run(model.cue(*touches(agent, "a"), "I may not."), permissions="deny"), START
    )
    if agent.name in STOP_AT_DENIAL:
        assert (task.status, task.reason) == ("failed", "denied") and "touch a.made" in task.detail
    else:
        assert (task.status, task.detail) == ("completed", None)


@only(*IN_BACKGROUND)
def test_a_background_command_is_waited_for(sup, agent, model):
    (sup.work / "slow").write_text("until [ -e go ]; do sleep 0.1; done; touch b.made\n")
    prompt = model.cue(agent.recipe.shell("sh slow", **IN_BACKGROUND[agent.name]), "Started it.")
    task = agent.run(prompt, permissions="allow", check="test -e b.made", max_checks=1)
    until(lambda: "for its background command" in (sup.client.get(task).detail or ""), START)
    (sup.work / "go").touch()
    task = sup.client.wait(task, START)
    assert (task.status, task.detail, task.leftovers) == ("completed", None, 0)
    assert sup.client.result(task).endswith("Started it." if agent.name == "codex" else "Nothing to add.")


@only("claude")
def test_an_error_after_a_background_command_fails_the_agent(sup, agent, model):
    prompt = model.cue(agent.recipe.shell("sleep 1", run_in_background=True), "Started it.", Refuse(402))
    task = sup.client.wait(agent.run(prompt, permissions="allow"), START)
    assert (task.status, task.reason) == ("failed", "agent_error") and "402" in task.detail


@only(*IN_BACKGROUND)
def test_a_background_command_that_ends_within_the_turn_holds_nothing_up(sup, agent, model):
    steps = (
        agent.recipe.shell("sleep 1", **IN_BACKGROUND[agent.name]),
        agent.recipe.shell("timeout 3 tail -f /dev/null"),
    )
    task = sup.client.wait(agent.run(model.cue(*steps, "Done."), permissions="allow"), START)
    assert (task.status, task.detail) == ("completed", None)


@only("claude", "codex", "opencode", "qwen")
def test_a_server_is_named_as_cut_off_or_is_a_leftover(sup, agent, model):
    sup.config.write_text(f"[agents.{agent.name}]\nbackground_timeout = 1\n")
    (sup.work / "serve").write_text("sleep 1000\n")
    flags = IN_BACKGROUND.get(agent.name)
    call = agent.recipe.shell("sh serve", **flags) if flags else agent.recipe.shell("sh serve >log 2>&1 &")
    task = sup.client.wait(agent.run(model.cue(call, "It serves."), permissions="allow"), START)
    assert task.status == "completed"
    assert task.detail is None if task.leftovers else "cut off: sh serve" in task.detail


def test_three_steps_are_three_commands_for_each_prompt(sup, agent, model):
    task = agent.run(model.cue(*touches(agent, "abcde")), permissions="allow", max_steps=3)
    task = sup.client.wait(task, START)
    assert (task.status, task.reason, made(sup)) == ("failed", "budget", "abc")
    sup.client.resume(task)
    sup.client.send(task, model.cue(*touches(agent, "xyz"), "Done."))
    finishes_turn(sup, task)
    assert made(sup) == "abcxyz"


@only("claude", "opencode")
def test_the_cost_of_a_killed_turn_is_taken_and_adds_up_over_attempts(sup, agent, model):
    def costly_turn(names):
        sup.client.send(task, model.cue(*touches(agent, names), Stall(f"Made {names}.")))
        until(lambda: f"Made {names}." in sup.client.output(task).stdout, START)

    task, totals = agent.run(permissions="allow"), [0]
    for names, is_crash in (("abc", False), ("def", True), ("ghijklmno", False)):
        costly_turn(names)
        if is_crash:
            sup.client.interrupt(task)
            os.killpg(sup.client.get(task).pid, signal.SIGKILL)
            sup.client.wait(task, START)
        else:
            sup.client.kill(task)
        totals.append(conversation(sup, task)["cost"]["amount"])
        # Besides a request for each command, there may be a side request and the one that was cancelled.
        price = REQUEST if agent.name == "claude" else 0.000025
        assert len(names) <= round((totals[-1] - totals[-2]) / price) <= len(names) + 2, totals
        sup.client.resume(task)


@only("claude")
def test_claude_is_handed_its_budget_again_for_each_prompt(sup, agent, model):
    task = agent.run(permissions="allow", max_cost=4.5 * REQUEST)
    for names in ("abcdefgh", "stuvwxyz"):
        before = len(made(sup))
        sup.client.send(task, model.cue(*touches(agent, names)))
        assert "used up its budget of 0.000828 USD" in sup.client.wait_idle(task, START).detail
        assert 3 <= len(made(sup)) - before <= 4
    assert conversation(sup, task)["mode"] == "default"
    assert round(conversation(sup, task)["cost"]["amount"] / REQUEST) == 10


@only("claude")
def test_claude_shares_its_budget_with_no_other_task(sup, agent, model):
    sub_agent = Call("mcp__sup__Task", {"description": "d", "prompt": "Spend it again."})
    task = agent.run(model.cue(sub_agent, "Going on."), permissions="allow", max_cost=5.5 * REQUEST)
    assert sup.client.wait(task, START).status == "completed"
    assert "do the work yourself" in model.last_request and len(sup.client.tasks()) == 1


@only("claude")
def test_claudes_own_sub_agent_spends_from_its_budget(sup, agent, model):
    # The model goes by the highest cue in a request, so the sub-agent's must come first.
    job = {
        "description": "d",
        "prompt": model.cue(*touches(agent, "abcdefghijkl")),
        "run_in_background": False,
    }
    task = agent.run(model.cue(Call("Agent", job), "Going on."), permissions="allow", max_cost=5.5 * REQUEST)
    assert sup.client.wait(task, 2 * START).reason == "budget"
    assert 3 <= len(made(sup)) <= 5


@only("claude")
def test_a_slash_command_needs_neither_a_cost_nor_a_wait(sup, agent, model):
    task = sup.client.wait(agent.run("/context", max_cost=1), START)
    assert (task.status, task.detail) == ("completed", None)
