"""An agent that talks through the protocol's official SDK, which checks every message in both directions."""

from agents import script

WORK = [
    "think hard",
    "plan pending:read completed:write",
    "tool read Look",
    "diff file old new",
    "run true",
    "switch careful",
    "usage 3 4",
    "say done",
]


def test_a_whole_conversation_is_held_through_the_official_sdk(sup, agents):
    flags = ["--modes", "bold", "careful", "--models", "small", "large"]
    agents.define("scripted", "--sdk", *flags, mode="careful")
    task = agents.start(keep=True, model="large")
    assert agents.ask(task, *WORK) == "exit 0\ndone\n"
    for step in ("ask make", "ask-edit file old new", "ask-bare execute make"):
        assert agents.tell(task, step).activity == "needs_input"
        sup.client.approve(task)
        agents.rest(task)
    assert agents.transcript(task).splitlines().count("once") == 3
    assert agents.tell(task, "question Which").activity == "needs_input"
    sup.cli("answer", task.id, "blue")
    agents.said(task, '{"action": "accept", "content": {"colour": "blue"}}')
    sup.client.send(task, script("say waiting", "hang"))
    agents.said(task, "waiting")
    assert sup.client.interrupt(task).activity == "idle"
    sup.client.kill(task)
    sup.client.resume(task)
    assert agents.ask(task, "recall") == "6\n"
    assert sup.client.output(task).stderr == ""
