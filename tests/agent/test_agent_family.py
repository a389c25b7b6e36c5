"""Tasks that an agent starts, and what a caller inside an agent may do."""

import shlex
import sys

import pytest
from agents import script
from harness import until


def inside(code):
    """The step that runs Python in the agent's tree, with `client` at hand."""
    opening = "from sup.supervisor import Client; client = Client()\n"
    return "run", shlex.join([sys.executable, "-c", opening + code])


def children(sup, parent):
    return [task for task in sup.client.tasks() if task.parent == parent.id]


def test_a_caller_inside_an_agent_reaches_its_descendants_only(sup, agents):
    stranger = sup.client.run("sleep 100", stdin=True)
    agents.define("mute", command=["sleep", "100"])
    other = agents.start(agent="mute")
    task = agents.start(permissions="edits")
    forbidden = [
        *(f"client.{op}('{stranger.id}')" for op in ("kill", "pause", "resume", "interrupt", "remove")),
        f"client.signal('{stranger.id}', 'TERM')",
        f"client.send('{stranger.id}', 'text')",
        f"client.send('{other.id}', 'text')",
        f"client.kill('{task.id}')",
        f"client.send('{task.id}', 'text')",
        *(f"client.{op}({who})" for op in ("approve", "deny") for who in ("child", repr(task.id))),
        "client.set_permissions(child, 'allow')",
        "client.answer(child, 'yes')",
        *(
            f"client.set(child, {{{pair}}})"
            for pair in ("'mode': 'x'", "'always': 'none'", "'option.a': 'b'")
        ),
        f"client.set('{task.id}', name='mine')",
        f"client.take_back('{other.id}')",
        "client.run(agent='mute', permissions='allow')",
        "client.run(agent='mute', mode='yolo')",
        "client.run('true', no_parent=True)",
        "client.run('go', agent='mute', check='true')",
        "start(client._connection, 'true', {}, role='merge')",
        "client._connection.call(RunCheck(child.id, 'true'))",
    ]
    code = f"""
from sup.protocol.messages.submit import RunCheck
from sup.supervisor.client.submit import start
child = client.run(agent='mute')
client.run(agent='mute', permissions='deny')
client.send(child, 'text')
client.set(child, name='helper', priority=1)
for attempt in {forbidden!r}:
    try:
        eval(attempt)
        print('allowed:', attempt)
    except Exception as error:
        if error.code != 'forbidden':
            print(error.code, attempt)
client.wait(client.run('sup run --agent mute --permissions allow', name='go-between'))
client.kill_all()
"""
    assert agents.ask(task, inside(code)) == "exit 0\n"
    made = sorted((child.permissions, child.status) for child in children(sup, task) if child.agent)
    assert made == [("deny", "killed"), ("edits", "killed")]
    assert "wider permissions" in sup.client.output("go-between").stderr
    assert {sup.client.get(survivor).status for survivor in (stranger, other, task)} == {"running"}

    helper = sup.client.set("helper", check="true").id
    again = f"""
for again in (client.rerun, client.restart, client.resume):
    try:
        print(again('{helper}').id)
    except Exception as error:
        print(error.code)
"""
    assert agents.ask(task, inside(again)).split() == [*["forbidden"] * 3, "exit", "0"]


@pytest.mark.slow
def test_a_one_shot_agent_waits_for_its_sub_agents_whose_requests_show_at_any_depth(sup, agents):
    def start(prompt, name):
        return inside(f"client.run({prompt!r}, agent='default', name={name!r})")

    middle = script(start("ask deploy", "grandchild"))
    root = agents.start(script(start(middle, "child"), inside("client.run('sleep 100', name='server')")))
    waiter = sup.spawn("wait", root.id)
    assert "deploy" in waiter.stderr.readline()
    assert sup.client.get("grandchild").activity == "needs_input"
    child = sup.client.get("child")
    rested = agents.rest(root)
    assert (rested.status, rested.detail) == ("running", f"waiting for {child.id}")
    sup.cli("approve", "grandchild")
    assert waiter.wait(40) == 0
    statuses = [sup.client.get(name).status for name in ("grandchild", "child", "server")]
    assert statuses == ["completed", "completed", "running"]
    assert f"{child.id} (" in sup.client.result(root)
    sup.client.kill(root)
    assert sup.client.get("server").status == "killed"


def test_an_interrupt_spares_the_children_and_one_of_a_child_spares_the_rest(sup, agents):
    code = """
for name in 'one', 'two':
    client.run('say begun ; hang', agent='default', name=name)
client.run('sleep 100', name='server')
"""
    root = agents.start(script(inside(code), "say begun", "hang"))
    for task in (root, "one", "two"):
        agents.said(task, "begun")
    assert sup.client.interrupt("one").status == "killed"
    assert sup.client.get(root).activity == "busy"
    sup.client.send(root, "say redirected ; hang", interrupt=True)
    agents.said(root, "redirected")
    assert sup.client.interrupt(root).status == "killed"
    assert [sup.client.get(name).status for name in ("two", "server")] == ["running", "running"]
    assert agents.received(sup.client.get("two"), "session/cancel") == []
    sup.client.kill(root)
    assert sup.client.tasks(live=True) == []


@pytest.mark.slow
def test_an_agent_in_mid_turn_hears_once_of_each_child_that_ends(sup, agents):
    task = agents.start()
    sup.client.send(task, script(inside("for _ in range(20): client.run('true')"), "say begun", "wait go"))
    agents.said(task, "begun")
    ended = sup.client.wait_all(children(sup, task), 40)
    (sup.work / "go").touch()
    agents.rest(task)
    heard = "".join(sent["prompt"][0]["text"] for sent in agents.received(task, "session/prompt"))
    assert [heard.count(f"{child.id} (") for child in ended] == [1] * 20


@pytest.mark.slow
def test_agents_that_breed_meet_the_limit_and_none_outlives_a_kill(sup, agents):
    line = "for _ in 1 2 3 4 5; do sup run --agent breeder; done; sleep 100"
    agents.define("breeder", command=["sh", "-c", line])
    agents.configure(max_subagents=3)
    root = agents.start(agent="breeder")
    until(lambda: any("max_subagents" in sup.client.output(task).stderr for task in sup.client.tasks()))
    assert len(sup.client.tasks(live=True)) == 4
    sup.client.kill(root)
    assert sup.client.tasks(live=True) == []
