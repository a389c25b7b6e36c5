"""Questions from real agents, and changes of their course."""

from cued_model import Call, Stall
from driving import START, asks, finishes_turn, only
from harness import until

CHANGES = {
    "claude": {"model": "sonnet", "mode": "acceptEdits", "option.effort": "low"},
    "codex": {"model": "gpt-5.5", "mode": "workspace-write", "option.collaboration_mode": "plan"},
    "gemini": {"model": "gemini-2.5-pro", "mode": "autoEdit"},
    "opencode": {"model": "mock/other", "mode": "plan"},
    "qwen": {"mode": "auto-edit"},  # It offers only the model that it was started with.
    "vibe": {"model": "other", "mode": "accept-edits", "option.thinking": "low"},
}


def conversation(sup, task):
    return sup.json("show", task.id)["conversation"]


def test_options_take_effect_and_survive_a_resume(sup, agent, model):
    def check():
        assert sup.client.ask(task, model.cue("Noted."), timeout=START) == "Noted."
        values = {option["key"]: option["value"] for option in sup.json("set", task.id)}
        assert values | wanted == values
        assert wanted.get("model", "m").removeprefix("mock/") in model.last_model
        assert "the agent decides what to ask" in sup.cli("show", task.id).stdout

    wanted = CHANGES[agent.name]
    task = agent.run(model.cue("Ready."), keep=True)
    finishes_turn(sup, task)
    # Codex warns that it does not know the model.
    assert sup.cli("output", task.id, "--result").stdout == "Ready.\n"
    assert ("Model metadata" in sup.client.output(task).stdout) == (agent.name == "codex")
    used = conversation(sup, task)
    assert used["tokens"] == {"input": 11, "output": 7}
    assert (used["context"] or {}).get("used") == {"qwen": None, "opencode": 11}.get(agent.name, 18)
    assert bool(used["cost"] and used["cost"]["amount"]) == (agent.name in ("claude", "opencode"))

    sup.cli("set", task.id, *(f"{key}={value}" for key, value in wanted.items()))
    # Gemini and Vibe remark on a change, which is neither work nor an answer.
    assert (sup.client.get(task).activity, sup.client.result(task)) == ("idle", "Ready.")
    check()
    if agent.name == "vibe":  # Its release 3.0 gives running totals, which the preset would add up.
        assert conversation(sup, task)["tokens"] == {"input": 22, "output": 14}
    sup.client.kill(task)
    sup.client.resume(task)
    check()


def test_a_reason_and_a_correction_reach_the_model_ahead_of_stale_prompts(sup, agent, model):
    task = agent.run(model.cue(agent.recipe.shell("touch denied"), "Left it."), keep=True)
    asks(sup, task)
    sup.client.send(task, "A stale wish.")
    sup.cli("deny", task.id, "--reason", "Use nougat. " + model.cue(Stall("Thinking aloud.\n\n")))
    until(lambda: "Thinking aloud." in sup.client.output(task).stdout, START)
    assert "Use nougat." in model.last_request
    assert "A stale wish." in sup.cli("interrupt", "--clear", task.id).stdout
    assert sup.client.ask(task, model.cue("Corrected."), timeout=START) == "Corrected."
    assert "A stale wish." not in model.last_request
    assert not (sup.work / "denied").exists()


@only("claude", "vibe")
def test_a_question_is_answered_or_declined_and_an_unattended_agent_has_none(sup, agent, model):
    def question(*steps):
        sup.client.send(task, model.cue(ask, *steps))
        assert sup.client.wait_idle(task, START).activity == "needs_input"

    choices = [{"label": name, "description": "A sweet"} for name in ("Marzipan", "Nougat")]
    sweets = {"question": "Which sweet?", "header": "Sweet", "multiSelect": False, "options": choices}
    ask = Call("AskUserQuestion" if agent.name == "claude" else "ask_user_question", {"questions": [sweets]})
    task = agent.run(permissions="edits")
    question("Thank you.")
    shown = sup.cli("show", task.id).stdout
    assert "Which sweet?" in shown and "2. Nougat" in shown
    assert "sup answer" in sup.cli("approve", task.id, code=1).stderr
    sup.kill_supervisor()
    sup.cli("answer", task.id, "2")
    finishes_turn(sup, task)
    assert model.last_request.count("Nougat") > model.last_request.count("Marzipan")

    question("Never mind.")
    sup.cli("deny", task.id)
    finishes_turn(sup, task)
    assert sup.client.result(task) == "Never mind."

    one_shot = sup.client.wait(agent.run(model.cue(ask, "I chose.")), START)
    assert (one_shot.status, sup.client.result(one_shot)) == ("completed", "I chose.")


@only("claude", "qwen")
def test_the_end_of_a_background_command_makes_it_busy_between_turns(sup, agent, model):
    (sup.work / "slow").write_text("until [ -e go ]; do sleep 0.1; done\n")
    flag = "run_in_background" if agent.name == "claude" else "is_background"
    steps = agent.recipe.shell("sh slow", **{flag: True}), "Started it."
    task = agent.run(model.cue(*steps), keep=True, permissions="allow")
    finishes_turn(sup, task)
    (sup.work / "go").touch()
    until(lambda: sup.client.get(task).activity == "busy")
    sup.printed(task, "Nothing to add.")
    finishes_turn(sup, task)
    if agent.name == "claude":  # Qwen's messages have no ids, and this one may follow the turn too closely.
        assert sup.client.result(task) == "Started it."
    events = sup.client.events(0, follow=False)
    assert [event["notification"] for event in events if event["type"] == "went_quiet"] == ["done"]


@only("codex")
def test_a_login_error_lists_the_methods_and_auth_method_logs_in(sup, agent, model):
    task = sup.client.wait(agent.run("Hello.", logged_in=False), START)
    assert task.status == "failed" and "auth_method takes one of its methods: api-key (" in task.detail
    sup.config.write_text('[agents.codex]\nauth_method = "api-key"\nenv = { OPENAI_API_KEY = "dummy" }\n')
    finishes_turn(sup, agent.run(logged_in=False))
