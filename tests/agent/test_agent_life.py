"""Choosing an agent, connecting to it, and how it ends."""

import shlex

import pytest
from agents import script, update
from harness import is_alive, until
from probes import refusal


def test_a_one_shot_agent_has_a_row_at_once_and_completes_when_nothing_is_queued(sup, agents):
    agents.define("scripted", "--wait-for", "connect")
    task = sup.client.get(sup.cli("run", "--agent", "scripted", "say first").stdout.strip())
    assert (task.type, task.status, task.agent, task.activity) == ("agent", "running", "scripted", "busy")
    assert (task.description, task.permissions, task.session_id) == ("say first", "ask", None)
    sup.client.send(task, "detach 'exec sleep 100'")
    assert agents.conversation(task)["queued_prompts"] == ["say first", "detach 'exec sleep 100'"]
    (sup.work / "connect").touch()
    sup.cli("wait", task.id)
    task = sup.client.get(task)
    assert (task.status, task.exit_code, task.activity, task.leftovers) == ("completed", 0, None, 1)
    assert task.session_id and not is_alive(task.pid)
    leftover = int(sup.client.result(task))
    assert is_alive(leftover)
    sup.client.kill(task)
    assert not is_alive(leftover) and sup.client.get(task).status == "completed"
    (greeting,) = agents.received(task, "initialize")
    offered = greeting["clientCapabilities"]
    assert greeting["protocolVersion"] == 1
    assert not offered["terminal"] and not any(offered["fs"].values())
    sup.client.remove(task)
    assert sup.client.tasks() == []


def test_a_kept_agent_is_idle_after_every_kind_of_failed_turn(sup, agents):
    agents.define("codex", "--modes", "agent", "read-only")
    task = agents.start("say hello", "codex", keep=True)
    quiet_failure = update("session_info_update", _meta={"codex": {"threadStatus": {"type": "systemError"}}})
    for steps, words in [
        (["stop max_tokens"], "token limit"),
        (["stop max_turn_requests"], "limit of steps"),
        (["stop refusal"], "refused"),
        (["stop cancelled"], "cancelled its own turn"),
        (["error -32603 'Internal error' 'no such model'"], "Internal error: no such model"),
        (["error -32000 'Authentication required'"], "codex login"),
        (["error 401 Unauthorized"], "codex login"),
        (["say unexpected status 400", quiet_failure], "unexpected status 400"),
    ]:
        error = refusal(agents.ask, task, *steps)
        assert error.code == "agent" and words in error.message
        rested = agents.rest(task)
        assert (rested.status, rested.activity) == ("running", "idle") and words in rested.detail
        assert agents.ask(task, "say fine") == "fine\n"
    assert agents.rest(task).detail is None


def test_a_failed_turn_ends_a_one_shot_agent(sup, agents):
    tasks = [agents.start(prompt) for prompt in ("stop refusal", "error -32603 overloaded")]
    refused, broken = sup.client.wait_all(tasks, 40)
    assert (refused.status, refused.reason, refused.exit_code) == ("failed", "refusal", None)
    assert (broken.status, broken.reason, broken.detail) == ("failed", "agent_error", "overloaded")
    sup.cli("wait", refused.id, code=1)


def test_the_mode_and_the_model_are_chosen_among_those_offered(sup, agents):
    agents.define("scripted", "--modes", "auto", "plan", "--models", "small", "big", env={"COLOUR": "red"})
    wrong = agents.start(model="huge")
    task = agents.start(mode="plan", model="model BIG")
    assert agents.ask(task, "run 'echo $COLOUR $SUP_TASK'") == f"red {task.id}\nexit 0\n"
    assert [sent["modeId"] for sent in agents.received(task, "session/set_mode")] == ["plan"]
    (model,) = agents.received(task, "session/set_config_option")
    assert (model["configId"], model["value"]) == ("llm", "big")
    wrong = sup.client.wait(wrong, 40)
    assert wrong.reason == "start_failed" and "no model 'huge'; it offers small, big" in wrong.detail


def test_an_agent_that_is_not_logged_in_fails_with_the_remedy(agents):
    task = agents.finish("say hi", agents.define("gemini", "--login-fails", "new"))
    assert (task.status, task.reason) == ("failed", "start_failed")
    assert "Authentication required" in task.detail and "GEMINI_API_KEY" in task.detail


@pytest.mark.parametrize(
    "line, words",
    [
        ("echo 'unknown flag --acp' >&2; exit 2", ["before it spoke", "unknown flag --acp"]),
        ("echo 'Welcome! Type here:'; sleep 100", ["did not answer within 1 s", "Welcome!"]),
        ("""read _; echo '{"id":1,"result":{"protocolVersion":2}}'; sleep 100""", ["speaks version 2"]),
        ("cat", ["Method not found"]),
    ],
)
def test_a_program_that_does_not_speak_the_protocol_fails_with_its_last_words(sup, agents, line, words):
    agents.define("other", command=["sh", "-c", line], connect_timeout="1s" if "Welcome" in line else "30s")
    sup.cli("run", "--agent", "other", "say hi", code=None)  # it may have failed before this returns
    task = sup.client.wait("last", 40)
    assert (task.status, task.reason) == ("failed", "start_failed")
    assert [word for word in words if word not in task.detail] == [], task.detail
    assert not is_alive(task.pid)


def test_presets_say_what_is_installed_and_a_wrong_choice_names_the_remedy(sup, agents):
    agents.define("claude", command=["no-such-adapter"])
    presets = {preset["name"]: preset for preset in sup.json("presets")}
    assert set(presets) == {"builtin", "claude", "codex", "gemini", "opencode", "qwen", "vibe", "scripted"}
    assert presets["scripted"]["installed"] and presets["scripted"]["default"]
    assert not presets["claude"]["installed"]
    assert presets["claude"]["install"] in sup.cli("presets").stdout
    assert presets["claude"]["install"] in sup.cli("run", "--agent", "claude", "hi", code=1).stderr
    assert "did you mean claude" in refusal(agents.start, "hi", "cluade").message
    for options in ({"prompt": " "}, {"pty": True}, {"permissions": "all"}):
        assert refusal(agents.start, **options).code == "invalid"
    agents.configure(default_agent="claude")
    assert refusal(agents.start, "hi", "default").task.agent == "claude"


def test_an_agent_is_paused_and_killed_like_any_task(sup, agents):
    task = agents.start(script("detach 'exec sleep 100'", "stream 0 0.02"))
    agents.said(task, "1")
    detached = int(agents.transcript(task).splitlines()[1])
    assert sup.client.pause(task).status == "paused"
    frozen = agents.transcript(task)
    assert sup.client.resume(task).status == "running"
    until(lambda: len(agents.transcript(task)) > len(frozen) + 10)
    task = sup.client.kill(task)
    assert (task.status, task.reason, task.leftovers) == ("killed", "requested", 0)
    assert not is_alive(task.pid) and not is_alive(detached)
    assert agents.transcript(task).endswith("[interrupted]\n")


def test_the_death_of_a_wrapper_takes_the_agent_behind_it_along(either_sup, agents):
    wrapper = f'case $1 in acp) {shlex.join(agents.command)}; exit;; *) echo "{{}}";; esac'
    agents.define("opencode", command=["sh", "-c", wrapper, "sh", "acp"], model_variable="MODEL")
    task = agents.start(agent="opencode", model="big")
    pid, model, permission = agents.ask(task, "run 'echo $PPID $MODEL $OPENCODE_PERMISSION'").split(" ", 2)
    assert model == "big" and '"ask"' in permission
    assert agents.client.signal(task, "KILL").pid != int(pid)
    task = agents.client.wait(task, 40)
    assert (task.status, task.signal, task.leftovers) == ("failed", "SIGKILL", 0)
    assert not is_alive(int(pid))


def test_a_helper_that_outlives_the_agent_in_its_process_group_is_no_leftover(agents):
    wrapper = ["sh", "-c", 'sleep 100 & exec "$@"', "sh", *agents.command]
    task = agents.finish("say done", agents.define("helped", command=wrapper))
    assert (task.status, task.leftovers) == ("completed", 0)
