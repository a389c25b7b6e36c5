"""`sup mcp` for a client that the user has started."""

import asyncio
import json
import re
import subprocess

import pytest
from harness import DEADLINE, SUP, until
from tool_client import ToolClient, running

from sup.supervisor.tools import toolbox
from sup.supervisor.tools.catalog import TOOLS

NAMES = ["Bash", "Task", "TaskOutput", "TaskStop", "TaskList", "TaskSend", "spawn_agent"]


@pytest.fixture
def tools(sup):
    with ToolClient.of_user(sup) as client:
        yield client


@pytest.mark.slow
def test_the_official_client_is_served_with_the_handshake_and_without(sup):
    import mcp  # here, so that only one of the test processes spends a second on it

    async def use(mode, version):
        server = mcp.StdioServerParameters(command=SUP, args=["mcp"], env=sup.environment())
        async with mcp.Client(server, mode=mode, read_timeout_seconds=DEADLINE) as client:
            assert client.protocol_version == version
            listed = (await client.list_tools()).tools
            assert [tool.name for tool in listed] == NAMES
            assert [tool.name for tool in listed if tool.annotations.read_only_hint] == [
                "TaskOutput",
                "TaskList",
            ]
            done = await client.call_tool("Bash", {"command": "echo out; echo err >&2; exit 3"})
            facts = done.structured_content
            assert (facts["stdout"], facts["stderr"], facts["exit_code"]) == ("out\n", "err\n", 3)
            assert "exit code 3\n" in done.content[0].text.replace(".", "")
            assert (await client.call_tool("Bash", {})).is_error
            odd = sup.client.run([b"echo", b"not \xff UTF-8"])
            assert odd.id in (await client.call_tool("TaskList")).content[0].text
            with pytest.raises(mcp.MCPError, match="Unknown tool"):
                await client.call_tool("Nothing")

    asyncio.run(use("legacy", "2025-11-25"))
    asyncio.run(use("auto", "2026-07-28"))


def test_versions_batches_and_lines_that_are_no_requests(tools):
    def answer(method, **params):
        number = tools.request(method, **params)
        return until(lambda: tools.response(number))

    for asked, given in [("2024-11-05", "2024-11-05"), ("1999", "2025-11-25"), ({}, "2025-11-25")]:
        assert answer("initialize", protocolVersion=asked)["result"]["protocolVersion"] == given
    error = answer("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"})["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
    offer = answer("server/discover", _meta={"io.modelcontextprotocol/protocolVersion": "2025-11-25"})
    assert offer["result"]["supportedVersions"] == error["data"]["supported"]
    assert answer("tools/list", cursor="junk")["error"]["code"] == -32602
    assert answer("tools/list", cursor=None)["result"]["tools"]
    assert answer("prompts/list")["error"]["code"] == -32601
    tools.received.clear()
    for line in ["{", "[]", "7", '{"method": "notifications/cancelled", "params": {"requestId": []}}']:
        tools.write(line)
    listing = {"id": "b", "method": "tools/call", "params": {"name": "TaskList"}}
    tools.write(json.dumps([{"id": "a", "method": "ping"}, {"method": "notifications/initialized"}, listing]))
    until(lambda: len(tools.received) == 4)
    *errors, batch = tools.received
    assert [one["error"]["code"] for one in errors] == [-32700, -32600, -32600]
    assert [one["id"] for one in batch] == ["a", "b"]


def test_a_command_is_started_fed_read_listed_and_stopped(sup, tools):
    task = tools.background("cat", stdin=True, description="an echo")
    tools.call("TaskSend", task_id=task, text="one")
    sup.printed(task, "one")
    first = tools.call("TaskOutput", task_id=task, timeout=0.05)
    assert (first["status"], first["stdout"]) == ("running", "one\n")
    assert "still running" in first["text"]
    tools.call("TaskSend", task_id=task, text="two\nthree")
    sup.printed(task, "three")
    later = {"task_id": task, "block": False, "cursor": first["cursor"]}
    assert tools.call("TaskOutput", **later)["stdout"] == "two\nthree\n"
    assert tools.call("TaskOutput", **later, filter="^th")["stdout"] == "three\n"
    assert "not a regular expression" in tools.refusal("TaskOutput", **later, filter="(")

    outlasting = tools.call("Bash", command="sleep 900", timeout=0.05)
    assert "goes on in the background" in outlasting["text"]
    assert tools.call("TaskStop", task_id=task)["text"] == f"Stopped {task}."
    assert tools.call("TaskStop", task_id=task)["text"].startswith(f"Nothing to stop: {task} killed")
    assert "There is no task 'task_99'" in tools.call("TaskStop", task_id="task_99")["text"]
    assert [row["what"] for row in tools.call("TaskList", status="killed")["tasks"]] == ["an echo"]
    assert [row["task_id"] for row in tools.call("TaskList")["tasks"]] == [outlasting["task_id"], task]
    assert "stdin: true" in tools.refusal("TaskSend", task_id=outlasting["task_id"], text="x")


@pytest.mark.slow
def test_replies_are_bounded_and_plain_and_count_what_they_leave_out(sup, tools):
    flood = tools.call("Bash", command="echo early >&2; seq 1000000; echo late >&2")
    assert len(flood["text"]) < 9000
    assert flood["stdout"].startswith("1\n2\n") and flood["stdout"].endswith("\n1000000\n")
    assert "late" in flood["stderr"]
    left_out = int(re.search(r"(\d+) bytes of output were left out", flood["text"])[1])
    shown = len((flood["stdout"] + flood["stderr"]).replace("\n[…]\n", ""))
    assert left_out + shown == 6888896 + len("early\nlate\n")
    assert tools.call("TaskOutput", task_id=flood["task_id"], cursor=flood["cursor"])["stdout"] == ""
    assert tools.call("TaskOutput", task_id=flood["task_id"], filter="^54321.$")["stdout"].count("\n") == 10
    assert len(tools.call("TaskOutput", task_id=flood["task_id"], filter="777")["text"]) < 9000
    assert len(tools.call("Bash", command="head -c 100000 /dev/zero")["text"]) < 9000
    coloured = tools.call("Bash", command=r"printf '\e[31mred\e[0m \e]0;title\a\xff\n'")
    assert coloured["stdout"] == "red \ufffd\n"


@pytest.mark.slow
def test_wrong_arguments_are_refused_in_words(sup, tools):
    task = sup.client.wait(sup.client.run("echo hi")).id
    assert "needs the argument command" in tools.refusal("Bash")
    assert "timeout must be a number" in tools.refusal("Bash", command="true", timeout="5")
    assert "no argument 'cmd'" in tools.refusal("Bash", cmd="true")
    assert "no agent 'nobody'" in tools.refusal("Task", prompt="hi", agent="nobody")
    assert "running" in tools.refusal("TaskList", status="nonsense")
    assert tools.call("Bash", command="true", timeout=None, description=None)["exit_code"] == 0
    sup.config.write_text('agents.builtin.command = ["true"]')
    sound = {"command": "true", "prompt": "hi", "task_id": task, "text": "hi", "name": "name"}
    for name, tool in TOOLS.items():
        for key, schema in tool.schema["properties"].items():
            for odd in ["", "~\0", "\ud800", "x" * 200_000] * (schema["type"] == "string"):
                arguments = {required: sound[required] for required in tool.required} | {key: odd}
                reply = tools.finish(tools.begin(name, **arguments), is_error=None)
                assert len(json.dumps(reply, ensure_ascii=False).encode()) < 20_000, (name, key)


def test_more_calls_than_there_are_descriptors_for_are_refused(sup):
    task = sup.client.run("sleep 900")
    with ToolClient(["sh", "-c", "ulimit -Sn 256; exec sup mcp"], sup.environment()) as tools:
        waits = [tools.begin("TaskOutput", task_id=task.id) for _ in range(100)]
        assert "26 calls are under way" in tools.finish(waits[-1], is_error=True)["text"]
        sup.client.kill(task)
        assert {tools.finish(number)["status"] for number in waits[:26]} == {"killed"}


def test_calls_run_side_by_side_and_a_cancel_stops_only_a_foreground_command(sup, tools):
    task = tools.background("sleep 900")
    waits = [tools.begin("TaskOutput", task_id=task) for _ in range(10)]
    foreground = tools.begin("Bash", command="sleep 901")
    command = running(sup, "sleep 901")
    last = tools.begin("TaskOutput", task_id=task)
    for number in (*waits, foreground):
        tools.cancel(number)
    assert sup.client.wait(command, DEADLINE).status == "killed"
    assert tools.call("Bash", command="echo meanwhile")["stdout"] == "meanwhile\n"
    assert sup.client.get(task).status == "running"
    sup.client.kill(task)
    assert tools.finish(last)["status"] == "killed"
    assert not any(map(tools.response, (*waits, foreground)))


@pytest.mark.parametrize("death", ["end of stdin", "SIGKILL"])
def test_tasks_outlive_the_client(sup, death):
    with ToolClient.of_user(sup) as tools:
        tools.begin("TaskOutput", task_id=tools.background("sleep 900"))
        tools.begin("Bash", command="sleep 901")
        running(sup, "sleep 901")
        if death == "SIGKILL":
            tools.process.kill()
    assert [task.status for task in sup.client.tasks()] == ["running", "running"]


def test_a_wait_goes_on_through_a_crash_and_is_cut_to_the_longest(sup, tools, monkeypatch):
    waiting = tools.begin("Bash", command="read line; echo $line", stdin=True)
    task = running(sup, "read line; echo $line")
    sup.kill_supervisor()
    monkeypatch.setenv("SUP_HOME", str(sup.home))
    monkeypatch.setattr(toolbox, "LONGEST_WAIT", 0.1)
    assert "still running" in toolbox.ToolRun({}).run("TaskOutput", {"task_id": task.id, "timeout": 9e9}).text
    sup.client.send(task, "survived")
    assert tools.finish(waiting)["stdout"] == "survived\n"


@pytest.mark.slow
def test_sub_agents_answer_and_kept_ones_take_prompts(sup, agents, tools):
    first = "git init -q; git -c user.name=t -c user.email=t@localhost commit -q --allow-empty -m first"
    subprocess.run(first, shell=True, check=True)
    (sup.work / ".worktreeinclude").write_text(".env", encoding="utf-16")
    done = tools.call("Task", prompt="stream 50 ; tool read notes ; chunk answer 9000", worktree="side")
    assert "save it as UTF-8" in done["text"] and "save it as UTF-8" in done["message"]
    assert done["status"] == "completed" and done["answer"].startswith("answer")
    assert "46000 characters left out" in done["text"] and "49" not in done["answer"]
    assert sup.client.get(done["task_id"]).cwd == str(sup.work / ".sup/worktrees/side")

    (sup.work / "there").mkdir()
    kept = tools.call("spawn_agent", name="kept", path="there", prompt="wait go ; say first")["task_id"]
    assert sup.client.get(kept).cwd == str(sup.work / "there")
    (sup.work / "there/go").touch()
    assert tools.call("TaskOutput", task_id="kept")["answer"] == "first\n"
    tools.call("TaskSend", task_id="kept", text="say second")
    second = tools.call("TaskOutput", task_id="kept")
    assert (second["activity"], second["answer"]) == ("idle", "second\n")


def test_a_restarted_command_gives_its_latest_attempt_unless_more_is_asked_for(sup, tools):
    task = sup.client.wait(sup.client.run("echo >> runs; echo try $(wc -l < runs)"), DEADLINE).id
    cursor = tools.call("TaskOutput", task_id=task)["cursor"]
    sup.client.restart(task)
    latest = tools.call("TaskOutput", task_id=task)
    assert latest["stdout"] == "try 2\n" and 'attempt "all"' in latest["text"]
    assert tools.call("TaskOutput", task_id=task, attempt="all")["stdout"] == "try 1\ntry 2\n"
    assert tools.call("TaskOutput", task_id=task, attempt="1")["stdout"] == "try 1\n"
    assert "begun again" in tools.call("TaskOutput", task_id=task, cursor=cursor)["text"]
