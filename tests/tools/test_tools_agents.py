"""The tools in the hands of an agent that sup runs. The tests make its calls, to the server that it was offered."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DEADLINE, until
from probes import is_stopped
from tool_client import ToolClient, running

from sup.supervisor.tools import toolbox


@pytest.fixture(autouse=True)
def without_a_shell(agents):
    agents.define("scripted", has_shell=False)


def prompts(agents, task):
    return [params["prompt"][0]["text"] for params in agents.received(task, "session/prompt")]


def asked(sup, task):
    return until(lambda: (record := sup.client.get(task)).request and record.detail)


def test_children_have_the_agents_surroundings_and_it_reaches_only_them(sup, agents):
    agents.configure(max_subagents=1)
    agents.define("other", command=["sleep", "900"])
    stranger = sup.client.run("cat", stdin=True)
    parent = agents.start("hang", permissions="allow", env={"COLOUR": "green"})
    with ToolClient.of_agent(agents, parent) as tools:
        done = tools.call("Bash", command="echo $COLOUR $PWD")
        assert done["stdout"] == f"green {sup.work}\n"
        assert sup.client.get(done["task_id"]).parent == parent.id
        assert "wait now" in tools.call("Bash", command="sleep 900", run_in_background=True)["text"]
        for task in (stranger, parent):
            assert "descendants only" in tools.refusal("TaskStop", task_id=task.id)
            assert "descendants only" in tools.refusal("TaskSend", task_id=task.id, text="hi")
        assert tools.call("TaskOutput", task_id=stranger.id, block=False)["status"] == "running"
        assert "would never end" in tools.refusal("TaskOutput", task_id=parent.id)

        child = tools.call("Task", prompt="hi", agent="other", run_in_background=True)["task_id"]
        assert "max_subagents" in tools.refusal("Task", prompt="hi")
        assert "max_subagents" in tools.refusal("spawn_agent", name="more")
        tools.call("TaskStop", task_id=child)
        agents.configure(max_depth=1)
        assert "do the work without a new task" in tools.refusal("Bash", command="true")


def test_no_tools_offers_no_server(sup, agents):
    task = sup.client.wait(sup.cli("run", "--no-tools", "say hi").stdout.strip(), DEADLINE)
    assert agents.received(task, "session/new")[0]["mcpServers"] == []


@pytest.mark.slow
def test_sup_asks_for_an_agent_that_does_not(sup, agents):
    parent = agents.start("hang", keep=True)
    with ToolClient.of_agent(agents, parent) as tools:
        call = tools.begin("Bash", command="cat", stdin=True, run_in_background=True)
        assert "cat" in asked(sup, parent)
        sup.kill_supervisor()
        assert len(tools.call("TaskList")["tasks"]) == 1
        sup.client.approve(parent)
        cat = tools.finish(call)["task_id"]

        sup.client.set_permissions(parent, "edits")
        starts = {
            "Bash": {"command": "the words"},
            "Task": {"prompt": "the words"},
            "spawn_agent": {"name": "name", "prompt": "the words"},
            "TaskSend": {"task_id": cat, "text": "the words"},
        }
        for name, arguments in starts.items():
            call = tools.begin(name, **arguments)
            assert "the words" in asked(sup, parent)
            sup.client.deny(parent)
            assert "did not permit" in tools.finish(call, is_error=True)["text"]
            until(lambda: not sup.client.get(parent).request)

        call = tools.begin("Bash", command="never mind")
        asked(sup, parent)
        tools.cancel(call)
        until(lambda: not sup.client.get(parent).request)

        sup.client.set_permissions(parent, "deny")
        for name, arguments in starts.items():
            assert "did not permit" in tools.refusal(name, **arguments)
        assert len(sup.client.tasks()) == 2 and sup.client.output(cat).stdout == ""
        sup.client.set_permissions(parent, "allow")
        assert tools.call("Bash", command="echo free")["stdout"] == "free\n"


def test_an_agent_that_asks_by_itself_is_not_asked_about_again_but_deny_holds(sup, agents):
    parent = agents.start("hang", agents.define("asking", asks_before_tools=True))
    with ToolClient.of_agent(agents, parent) as tools:
        assert tools.call("Bash", command="true")["exit_code"] == 0
        sup.client.set_permissions(parent, "deny")
        assert "did not permit" in tools.refusal("Bash", command="true")


def test_a_question_outlasts_a_wait_but_not_its_turn(sup, agents, monkeypatch):
    parent = agents.start("hang", keep=True)
    until(lambda: sup.client.get(parent).session_id)
    for variable in agents.received(parent, "session/new")[0]["mcpServers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    monkeypatch.setattr(toolbox, "LONGEST_WAIT", 0.1)
    consents = {}

    def call():
        return toolbox.ToolRun(consents).run("Bash", {"command": "true", "run_in_background": True}).text

    assert "not yet answered" in call()
    asked(sup, parent)
    sup.client.interrupt(parent)
    sup.client.send(parent, "hang")
    until(lambda: len(prompts(agents, parent)) == 2)
    assert "not yet answered" in call()
    assert "not yet answered" in call()
    asked(sup, parent)
    assert len(agents.conversation(parent)["requests"]) == 1
    sup.client.approve(parent)
    assert "Started" in call()


@pytest.mark.slow
def test_unread_endings_are_told_once_in_one_prompt_across_a_crash(sup, agents):
    parent = agents.start("wait go", keep=True, permissions="allow")
    with ToolClient.of_agent(agents, parent) as tools:
        unread = [tools.background("true") for _ in range(20)]
        tools.call("TaskOutput", task_id=tools.background("true"))
        tools.call("TaskStop", task_id=tools.background("sleep 900"))
        tools.call("Bash", command="true")
        outlasting = tools.call("Bash", command="sleep 901", timeout=0)["task_id"]
        pid = sup.client.get(outlasting).pid
        supervisor = sup.supervisor_pid()
        os.kill(supervisor, signal.SIGSTOP)
        os.kill(pid, signal.SIGKILL)
        os.kill(supervisor, signal.SIGKILL)
        sup.client.wait_all([*unread, outlasting], DEADLINE)
        tools.call("TaskOutput", task_id=unread.pop())
    sup.kill_supervisor()
    (sup.work / "go").touch()
    until(lambda: len(prompts(agents, parent)) > 1)
    sup.kill_supervisor()
    agents.ask(parent, "say last")
    _, notice, last = prompts(agents, parent)
    assert sorted(line.split()[1] for line in notice.splitlines()[1:-1]) == sorted([*unread, outlasting])
    assert last == "say last"


@pytest.mark.parametrize("with_prompt", [False, True], ids=["interrupt", "send --interrupt"])
def test_an_interrupt_ends_waits_and_foreground_commands_once_the_agent_has_its_cancel(
    sup, agents, with_prompt
):
    parent = agents.start("hang", keep=True, permissions="allow")
    with ToolClient.of_agent(agents, parent) as tools, ThreadPoolExecutor() as pool:
        background = tools.background("sleep 900")
        calls = [tools.begin("TaskOutput", task_id=background), tools.begin("Bash", command="sleep 901")]
        foreground = running(sup, "sleep 901")
        os.kill(parent.worker_pid, signal.SIGSTOP)  # holds the cancel back
        try:
            if with_prompt:
                interrupting = pool.submit(sup.client.send, parent, "say next", interrupt=True)
                sup.client.wait(foreground, DEADLINE)
            else:
                interrupting = pool.submit(sup.client.interrupt, parent)
            for _ in range(10):
                tools.call("TaskList")
            # In this order: the supervisor wakes a worker that has owed it an answer for half a second.
            assert not any(map(tools.response, calls)) or not is_stopped(parent.worker_pid)
        finally:
            os.kill(parent.worker_pid, signal.SIGCONT)
        interrupting.result(DEADLINE)
        for call in calls:
            assert "interrupted" in tools.finish(call, is_error=True)["text"]
        assert sup.client.wait(foreground, DEADLINE).status == "killed"
        assert "still running" in tools.call("TaskOutput", task_id=background, timeout=0.05)["text"]
    assert agents.ask(parent, "recall") == f"{1 + with_prompt}\n"


@pytest.mark.slow
def test_under_allow_no_tool_runs_a_command_for_an_agent_with_a_shell_of_its_own(sup, agents):
    agents.configure(agents={"mine": {"command": agents.command}})
    parent = agents.start("hang", "mine", keep=True, permissions="allow")
    with ToolClient.of_agent(agents, parent) as tools:
        assert "own shell" in (refused := tools.refusal("Bash", command="true"))
        assert "has_shell = false under [agents.mine]" in refused
        assert "Leave it out" in tools.refusal("Task", prompt="say hi", check="true")
        assert "through sup's Bash" in tools.refusal("Task", prompt="hi", agent="builtin")
        assert len(sup.client.tasks()) == 1
        assert tools.call("Task", prompt="say hi")["status"] == "completed"

        sup.client.set_permissions(parent, "ask")
        call = tools.begin("Bash", command="cat", stdin=True, run_in_background=True)
        asked(sup, parent)
        # A rule for every command would be one for its own shell, which must not cover this one.
        assert sup.client.approve(parent, always=True)["rule"] == "every call of Bash"
        cat = tools.finish(call)["task_id"]
        sup.client.set(parent, always="none")
        call = tools.begin("Bash", command="true")
        asked(sup, parent)
        sup.client.set_permissions(parent, "allow")
        assert "own shell" in tools.finish(call, is_error=True)["text"]
        assert "only agents" in tools.refusal("TaskSend", task_id=cat, text="true")
