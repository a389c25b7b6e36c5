"""The built-in agent against a scripted endpoint."""

import json
import sys
import time
from email.utils import formatdate

import pytest
from harness import DEADLINE, until
from probes import refusal
from scripted_model import STALL, ScriptedModel, call, calls, delta, error, refuses, replies, says
from tool_client import ToolClient, running

from sup.protocol.agent.summary import summarize
from sup.supervisor.client.log.task_log import open_log


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def start(sup, model):
    def start(prompt=None, env=None, **options):
        return sup.client.run(prompt, agent="builtin", env=model.environment | (env or {}), **options)

    return start


def ask(sup, task, *each):
    return sup.client.ask(task, replies(*each), timeout=DEADLINE)


def test_it_is_the_default_and_its_commands_and_sub_agents_are_rows(sup, model):
    job = replies(calls(call("Bash", command="echo deep")), says("<result>"))
    job = job.replace("<", r"\u003c")  # for the sub-agent's turn, and not the parent's
    prompt = replies(calls(call("Task", prompt=job)), says("<result>"))
    environment = model.environment | {"OPENAI_API_KEY": "key"}
    sup.cli("run", "--permissions", "allow", "--model", "small", "--follow", prompt, env=environment)
    rows = sorted((task.id, task.parent, task.agent, task.status) for task in sup.client.tasks())
    assert rows == [
        ("task_1", None, "builtin", "completed"),
        ("task_2", "task_1", "builtin", "completed"),
        ("task_3", "task_2", None, "completed"),
    ]
    assert "stdout:\ndeep\n" in sup.client.result("task_1")
    sent = [(request["path"], request["key"], request["model"]) for request in model.requests]
    assert sent == [("/v1/chat/completions", "Bearer key", "small")] * 4


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["", "secret_variables = []"])
def test_its_key_reaches_its_sub_agents_and_neither_its_commands_nor_its_check(sup, model, start, setting):
    sup.config.write_text(f"[agents.builtin]\n{setting}")
    show = 'echo "key=$OPENAI_API_KEY."'
    again = "sup restart --update-env task_3 && sup wait task_3 && echo restarted well"
    line = f"{show}; sup run -f --agent builtin hello; {again}"
    prompt = replies(calls(call("Bash", command=line)), says("Done."))
    agent = start(prompt, {"OPENAI_API_KEY": "nougat"}, permissions="allow", check=show)
    assert sup.client.wait(agent, DEADLINE).status == "completed"
    command, check = (sup.client.output(task).stdout for task in ("task_2", "task_4"))
    assert "heard: hello" in command
    assert "restarted well" in command
    assert command.splitlines()[0] == check.strip() == ("key=nougat." if setting else "key=.")
    assert {request["key"] for request in model.requests} == {"Bearer nougat"}


def test_it_streams_yields_in_mid_stream_and_resumes(sup, model):
    sup.config.write_text(f'[agents.builtin]\nmodel = "set"\nenv.OPENAI_BASE_URL = "{model.url}"')
    task = sup.client.run(agent="builtin", env={"no_proxy": "127.0.0.1"})
    half_a_call = calls(call("Bash", command="touch never"))[:-1]
    sup.client.send(task, replies([delta(content="so "), delta(content="far"), *half_a_call, STALL]))
    until(lambda: sup.client.result(task) == "so far")
    assert sup.client.interrupt(task).pid == task.pid
    assert model.hung_up.wait(DEADLINE)
    sup.client.kill(task)
    sup.client.resume(task)
    assert sup.client.ask(task, "again", timeout=DEADLINE) == "heard: again"
    assert model.requests[-1]["messages"][2] == {"role": "assistant", "content": "so far"}
    assert model.requests[-1]["model"] == "set"
    assert len(sup.client.tasks()) == 1


def test_reasoning_and_a_refused_image_are_dealt_with_across_a_resume(sup, model, start):
    model.rules.append(refuses("image_url", 400, error("This model has no vision.")))
    (sup.work / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    task = start()
    sup.client.wait_idle(task, DEADLINE)
    sup.client.kill(task)
    sup.client.resume(task)  # It has had no prompt yet.
    ask(sup, task, [delta(reasoning_content="Let me see."), *calls(call("TaskList"))], says("none"))
    assert "no vision" in refusal(sup.client.ask, task, "look", files=["a.png"], timeout=DEADLINE).message
    assert "unanswered prompts and tool results were dropped" in sup.cli("output", task.id).stdout
    sup.client.kill(task)
    sup.client.resume(task)
    assert sup.client.ask(task, "again", timeout=DEADLINE) == "heard: again"
    assert len(model.requests) == 4
    assert model.requests[-1]["messages"][2]["reasoning_content"] == "Let me see."


@pytest.mark.parametrize(
    ("capabilities", "kind"), [({"session": {"notices": {}}}, "notice"), ({}, "agent_message_chunk")]
)
def test_only_a_client_that_offers_to_show_notices_is_sent_them(sup, model, capabilities, kind):
    model.failures.append((400, None))
    program = [sys.executable, "-P", "-m", "sup.supervisor.builtin"]
    with ToolClient(program, sup.environment(model.environment)) as client:
        client.request("initialize", protocolVersion=1, clientCapabilities=capabilities)
        opening = client.request("session/new", cwd=str(sup.work), mcpServers=[])
        session = until(lambda: client.response(opening))["result"]
        client.request("session/prompt", **session, prompt=[{"type": "text", "text": "hello"}])
        until(lambda: len(client.received) == 4)
    told = client.received[2]["params"]["update"]
    assert told["sessionUpdate"] == kind and "were dropped" in str(told)
    assert told["severity"] == "warning" if kind == "notice" else told["messageId"]


def test_it_asks_once_before_it_starts_anything(sup, model, start):
    touches = calls(call("TaskList"), call("Bash", command="touch yes"), call("Bash", command="touch no"))
    task = start(replies(touches, says("done")))
    for name, answer in (("yes", sup.client.approve), ("no", sup.client.deny)):
        until(lambda name=name: f"touch {name}" in (sup.client.get(task).detail or ""))
        assert not (sup.work / name).exists()
        asked = [event for event in sup.client.output(task).events if event["type"] == "permission"][-1]
        assert asked["tool_call"]["name"] == "Bash"
        assert asked["tool_call"]["rawInput"] == {"command": f"touch {name}"}
        answer(task)
    assert sup.client.wait(task, DEADLINE).status == "completed"
    assert [path.name for path in sup.work.iterdir()] == ["yes"]
    assert "did not permit" in model.said_to("tool")[-1]


@pytest.mark.parametrize("with_prompt", [False, True], ids=["interrupt", "send --interrupt"])
def test_an_interrupt_in_a_command_ends_the_turn_without_waiting_for_it(sup, model, start, with_prompt):
    sup.config.write_text('grace = "10m"')
    line = "trap '' TERM; echo deaf; sleep 900"
    task = start(
        replies(calls(call("Bash", command=line), call("Bash", command="true"))),
        keep=True,
        permissions="allow",
    )
    command = running(sup, line)
    sup.printed(command, "deaf")
    if not with_prompt:
        sup.cli("interrupt", task.id)
    assert sup.client.ask(task, "next", interrupt=with_prompt, timeout=DEADLINE) == "heard: next"
    assert len(model.requests) == 2
    assert ["interrupted" in result.lower() for result in model.said_to("tool")] == [True, True]
    assert len(sup.client.tasks()) == 2


@pytest.mark.slow
def test_it_retries_as_told_and_gives_up_with_the_cause(sup, model, start):
    task = start()
    sup.client.wait_idle(task, DEADLINE)
    date = int(time.time()) + 2
    model.failures += [(503, formatdate(date, usegmt=True)), (429, "0.3"), (500, "0")]
    assert ask(sup, task, says("at last")) == "at last"
    times = [request["time"] for request in model.requests]
    assert len(times) == 4 and times[1] >= date - 0.01 and times[2] - times[1] >= 0.3

    for failures in ([(500, "0")] * 5, [(400, None)], [(401, None)], [(429, "99999")]):
        model.failures += failures
        message = refusal(ask, sup, task, says("no")).message
        assert f"answered {failures[0][0]}: scripted failure" in message and not model.failures
    assert "broke off" in refusal(ask, sup, task, says("half")[:-1]).message
    assert "overloaded" in refusal(ask, sup, task, [{"error": {"message": "overloaded"}}]).message
    assert "token limit" in refusal(ask, sup, task, says("long", finish="length")).message

    model.failures.append((429, "200"))
    sup.client.send(task, "patience")
    until(lambda: not model.failures)
    assert sup.client.interrupt(task).pid == task.pid


def test_a_turn_has_a_limit_on_steps_and_no_tools_leaves_the_todo_list(sup, model, start):
    todos = [{"content": "loop", "status": "in_progress"}]
    task = start(replies(calls(call("TodoWrite", todos=todos))), {"SUP_MAX_STEPS": "3"}, tools=False)
    task = sup.client.wait(task, DEADLINE)
    assert task.status == "failed" and "limit of steps" in task.detail
    assert [[tool["function"]["name"] for tool in one["tools"]] for one in model.requests] == [
        ["TodoWrite"]
    ] * 3
    assert summarize(open_log(sup.connection, task).transcript())["plan"][0]["content"] == "loop"


def test_malformed_calls_go_back_to_the_model(sup, model, start):
    wrong = {
        ("Bash", '{"command": "tru'): "not a valid JSON object",
        ("Bash", "[1]"): "not a valid JSON object",
        call("Bash", command=7): "must be a string",
        call("Shell", command="true"): "There is no tool 'Shell'",
        call("", command="true"): "There is no tool ''",
        call("TodoWrite", todos=["a"]): "Each todo is an object",
    }
    assert ask(sup, start(), calls(*wrong), says("sorry")) == "sorry"
    for result, words in zip(model.said_to("tool"), wrong.values(), strict=True):
        assert words in result
    for stored in model.requests[-1]["messages"][2]["tool_calls"]:
        assert stored["function"]["name"] and isinstance(json.loads(stored["function"]["arguments"]), dict)
    assert len(sup.client.tasks()) == 1


def test_whole_calls_and_running_token_counts_are_understood(sup, model, start):
    task = start()
    for place in ({}, {"index": 0}):
        function = {"name": "TaskList", "arguments": '{"status": "killed"}'}
        whole = [delta(tool_calls=[place | {"id": name, "function": function}]) for name in "ab"]
        ask(sup, task, [*whole, delta("stop")], says("done"))
    assert model.said_to("tool") == ["No tasks."] * 4
    counts = [{"usage": {"prompt_tokens": 10, "completion_tokens": count}} for count in (1, 2)]
    ask(sup, task, [*says("done"), *counts])
    turn_end = [event for event in sup.client.output(task).events if event["type"] == "turn_end"][-1]
    assert turn_end["usage"] == {"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}


def test_unconfigured_it_says_how_and_contacts_nobody(sup, model):
    proxies = {
        "http_proxy": model.url,
        "https_proxy": model.url,
        "no_proxy": "",
    }  # any request would land here
    for variables, remedy in [
        ({}, "set OPENAI_BASE_URL"),
        ({"OPENAI_API_KEY": "key"}, "give --model"),
        ({"OPENAI_BASE_URL": model.url.removeprefix("http://")}, "must begin with http"),
    ]:
        task = sup.client.wait(sup.client.run("hello", agent="builtin", env=proxies | variables), DEADLINE)
        assert task.status == "failed" and remedy in task.detail
    assert not model.was_contacted


def test_a_one_shot_agent_stays_for_its_sub_agent_and_not_for_its_command(sup, model, start):
    job = replies(calls(call("Bash", command="cat", stdin=True)), says("done"))
    both = calls(
        call("Bash", command="sleep 900", run_in_background=True),
        call("Task", prompt=job, run_in_background=True),
    )
    task = start(replies(both, says("started")), permissions="allow")
    until(lambda: sup.client.get(task).detail == "waiting for task_3")
    sup.client.send(running(sup, "cat"), eof=True)
    assert sup.client.wait(task, DEADLINE).status == "completed"
    assert "task_3" in sup.client.result(task)
    assert [task.id for task in sup.client.tasks(live=True)] == ["task_2"]


@pytest.mark.slow
def test_a_kill_ends_a_family_that_is_breeding(sup, model, start):
    sup.config.write_text("max_subagents = 6")
    copies = calls(*[call("Task", prompt="<prompt>", run_in_background=True)] * 5)
    root = start(replies(copies), permissions="allow")
    until(lambda: any("max_subagents" in str(request["messages"]) for request in model.requests))
    assert len(sup.client.tasks(live=True)) == 7
    sup.config.write_text("max_subagents = 12")
    until(lambda: len(sup.client.tasks()) > 7)
    sup.client.kill(root)
    assert sup.client.tasks(live=True) == []
    assert not [process for process in sup.processes() if "SUP_TASK" in (process.info["environ"] or {})]
