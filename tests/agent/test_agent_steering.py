"""Changing an agent's course: its options, its queue, and the reason for a refusal."""

from harness import DEADLINE, until
from probes import refusal

OFFER = ("--modes", "wild", "careful", "plan", "--models", "small", "large", "refused", "ignored")


def values(sup, task):
    return {option["key"]: option["value"] for option in sup.client.options(task)}


def prompts(agents, task):
    return [params["prompt"][0]["text"] for params in agents.received(task, "session/prompt")]


def test_options_are_listed_set_followed_and_selected_again_after_a_resume(sup, agents):
    name = agents.define("rich", *OFFER, "--efforts", "low", "high", mode="careful", asks_before_tools=True)
    task = agents.start(agent=name)
    said = sup.cli("set", task.id, "option.effort=HIGH", "model=Model large", "name=rich").stdout
    assert said.split() == ["name", "rich", "model", "large", "option.effort", "high"]
    assert "- plan (Mode plan)" in sup.cli("set", "rich").stdout
    assert "asks first" in sup.cli("show", "rich").stdout

    assert "wild, careful, plan" in sup.cli("set", "rich", "mode=nope", "name=other", code=2).stderr
    assert "option.effort?" in refusal(sup.client.set, task, {"option.efort": "low"}).message
    partly = refusal(sup.client.set, task, {"option.fast": "on"}, mode="careful", model="large")
    assert "it has taken model and mode, but it has no option.fast" in partly.message
    assert "not on your plan" in refusal(sup.client.set, task, model="refused").message
    assert "and has large" in refusal(sup.client.set, task, model="ignored").message

    agents.ask(task, "switch plan")
    assert "the agent decides what to ask" in sup.cli("show", "rich").stdout
    before = values(sup, task)
    assert before | {"name": "rich", "mode": "plan", "model": "large", "option.effort": "high"} == before
    sup.client.kill(task)
    assert refusal(sup.client.set, task, mode="plan").code == "wrong_state"
    sup.client.resume(task)
    assert values(sup, task) == before
    selected = [params["modeId"] for params in agents.received(task, "session/set_mode")]
    assert selected == ["careful", "careful", "plan"]


def test_any_task_is_renamed_and_a_name_stays_unique(sup):
    first, second = sup.client.run(["sleep", "900"], name="first"), sup.client.run(["sleep", "900"])
    assert refusal(sup.client.set, second, name="first").code == "name_taken"
    for wrong, remedy in (
        ("name", "KEY=VALUE"),
        ("nmae=x", "name?"),
        ("name=7", "id"),
        ("priority=x", "whole"),
    ):
        assert remedy in sup.cli("set", second.id, wrong, code=2).stderr
    assert refusal(sup.client.set, second, mode="plan").code == "unsupported"
    assert sup.client.set(first, name=None).name is None
    sup.client.set(second, name="first")
    sup.kill_supervisor()
    assert sup.client.kill("first").id == second.id
    assert sup.client.rerun(second).name == "first"


def test_queued_prompts_are_taken_back_whole_and_their_waiters_are_told(sup, agents):
    task = agents.start("say begun ; hang", keep=True)
    agents.said(task, "begun")
    waiter = sup.spawn("send", "--wait", task.id, "say " + "long " * 100)
    until(lambda: agents.conversation(task)["queued_prompts"])
    (sup.work / "a.txt").write_text("a")
    sup.client.send(task, "say last", files=["a.txt"])
    (taken,) = sup.client.take_back(task, last=True)
    assert (taken["text"], taken["files"]) == ("say last", [(sup.work / "a.txt").as_uri()])
    assert "long " * 100 in sup.cli("interrupt", "--clear", task.id).stdout
    assert waiter.wait(DEADLINE) == 1
    agents.ask(task, "say corrected")
    assert prompts(agents, task) == ["say begun ; hang", "say corrected"]


def test_an_agent_in_the_queue_gives_its_prompts_back_and_takes_new_permissions(sup, agents):
    sup.client.group("held", parallel=1, paused=True)
    task = agents.start(group="held")
    for text in ("ask kept", "say dropped"):
        sup.client.send(task, text)
    assert [prompt["text"] for prompt in sup.client.take_back(task, last=True)] == ["say dropped"]
    assert sup.client.set(task, permissions="allow").permissions == "allow"
    sup.client.resume(task)
    assert (agents.rest(task).activity, prompts(agents, task)) == ("idle", ["ask kept"])


def test_a_reason_goes_ahead_of_the_queue_and_keeps_a_one_shot_agent_going(sup, agents):
    task = agents.start("ask 'rm -r build'")
    agents.rest(task)
    sup.client.send(task, "say queued")
    assert refusal(sup.client.deny, task, request="r9", reason="say astray").code == "wrong_state"
    sup.cli("deny", task.id, "--reason", "say because")
    assert sup.client.wait(task, DEADLINE).status == "completed"
    assert prompts(agents, task) == ["ask 'rm -r build'", "say because", "say queued"]


def test_a_login_error_lists_the_methods_and_auth_method_uses_one(sup, agents):
    flags = ("--login-fails", "new")
    plain = agents.start("say hi", agents.define("plain", *flags))
    known = agents.start("say hi", agents.define("known", *flags, auth_method="key"))
    assert "key (An API key)" in sup.client.wait(plain, DEADLINE).detail
    assert sup.client.wait(known, DEADLINE).status == "completed"
