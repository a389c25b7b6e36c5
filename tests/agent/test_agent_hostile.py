"""Agents that break the protocol or the pipes. None may stall or end its worker."""

import json

import pytest
from agents import update
from harness import is_alive, until


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


@pytest.mark.slow
def test_junk_floods_and_huge_messages_leave_the_agent_working(sup, agents):
    task = agents.start()
    worker = agents.rest(task).worker_pid
    junk = [
        "Update available!",
        "{broken",
        "[1, 2]",
        "{}",
        '{"id": 999, "result": {}}',
        '{"id": [], "method": 7}',
        '{"method": "session/update", "params": null}',
        '{"method": "$/cancel_request", "params": {"requestId": {}}}',
        '{"method": "_vendor/news"}',
        '{"a":' * 2000,
    ]
    odd = [update("from_the_future", news=1), update("plan", entries=7), update("tool_call_update")]
    assert agents.ask(task, *(("raw", line) for line in junk), *odd, "call craft/drain") == "-32601\n"
    assert "from_the_future" in json.dumps(sup.client.output(task).events[-6:])
    assert agents.ask(task, "call fs/read_text_file") == "-32601\n"
    assert agents.ask(task, ("stderr", "e" * 99, 200_000), "raw noise 20000", "say heard") == "heard\n"
    assert len(agents.ask(task, "chunk 0123456789 2000000")) == 20_000_000
    assert agents.ask(task, "say small") == "small\n"
    assert sup.client.get(task).worker_pid == worker

    sup.client.send(task, "chunk 0123456789 7000000")
    ended = sup.client.wait(task, 40)
    assert (ended.status, ended.reason) == ("failed", "agent_error") and "limit of 64" in ended.detail


def test_an_agents_text_and_numbers_stay_data(sup, agents):
    task = agents.start()
    text = "\x1b]0;title\x07[bold]\x1b[2J\ud83d"
    call = {"toolCallId": "c", "title": text}
    request = {"id": "x", "method": "session/request_permission", "params": {"toolCall": call, "options": 7}}
    agents.tell(
        task,
        update("agent_message_chunk", content={"type": "text", "text": text}),
        update("plan", entries=[{"content": text}]),
        (
            "raw",
            '{"method": "session/update", "params": {"update": '
            '{"sessionUpdate": "usage_update", "cost": {"amount": 1e999}}}}',
        ),
        ("raw", json.dumps(request)),
        "hang",
    )
    for command in (["tasks"], ["show", task.id], ["output", task.id], ["deny", task.id]):
        printed = sup.cli(*command).stdout
        assert "\x1b" not in printed and "\x07" not in printed, command
    assert "[bold]" in sup.cli("output", "--result", task.id).stdout
    for command in ("show", "output"):
        assert strict_json(sup.cli(command, "--json", task.id).stdout)["id"] == task.id


def test_an_agent_that_stops_reading_is_still_killed(sup, agents):
    task = agents.start(grace=1)
    agents.ask(task, "deaf")
    for _ in range(2):
        sup.client.send(task, "x" * 1_000_000)
    assert len(agents.conversation(task)["queued_prompts"]) == 1
    ended = sup.client.kill(task)
    assert ended.status == "killed" and not is_alive(ended.pid)


@pytest.mark.slow
def test_an_agent_that_ignores_the_end_of_its_input_still_completes(sup, agents):
    task = agents.finish("say done", agents.define("clingy", "--ignore-eof"))
    assert (task.status, task.leftovers, task.signal) == ("completed", 0, None)
    until(lambda: not is_alive(task.pid))


def test_an_agent_that_exits_well_in_mid_turn_has_failed(agents):
    task = agents.finish("say half ; exit 0")
    assert (task.status, task.reason) == ("failed", "agent_error")
    assert "half" in agents.transcript(task).splitlines()
