"""Prompts: their order, their attachments, and waiting for their turns."""

import base64

import pytest
from probes import refusal


def test_prompts_reach_one_agent_in_order_with_their_files(sup, agents):
    task = agents.start(name="docs")
    other = agents.start(agent=agents.define("plain", "--text-only"))
    for prompt in ("say busy ; wait go", "say one", "say two"):
        sup.client.send("docs", prompt)
    agents.said(task, "busy")
    assert agents.ask(other, "recall") == "0\n"
    assert agents.conversation(task)["queued_prompts"] == ["say one", "say two"]
    sup.cli("wait", "docs", "--idle", "--timeout", "0.1", code=124)
    (sup.work / "go").touch()
    assert "idle" in sup.cli("wait", "docs", "--idle").stdout
    assert agents.transcript(task) == "> say busy ; wait go\nbusy\n\n> say one\none\n\n> say two\ntwo\n"

    text = "naïve $(prompt)\n  of two lines"
    assert sup.cli("send", "docs", "--wait", "-", input=text).stdout == f"heard: {text}\n"

    (sup.work / "notes.txt").write_text("remember")
    (sup.work / "shot.png").write_bytes(b"\x89PNG\0")
    (sup.work / "data.bin").write_bytes(b"\0\1")
    files = ["notes.txt", "shot.png", "data.bin"]
    sup.cli("send", "docs", "--wait", "look", *(f"--file={name}" for name in files))
    _, notes, image, binary = agents.received(task, "session/prompt")[-1]["prompt"]
    assert notes["resource"] == {"uri": (sup.work / "notes.txt").as_uri(), "text": "remember"}
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", b"\x89PNG\0")
    assert (binary["type"], binary["name"]) == ("resource_link", "data.bin")
    assert f"> [attached {image['uri']}]" in agents.transcript(task)
    agents.ask(other, "look", files=files)
    _, *links = agents.received(other, "session/prompt")[-1]["prompt"]
    assert [(link["type"], link["name"]) for link in links] == [("resource_link", name) for name in files]

    assert refusal(sup.client.send, task, " ").code == "invalid"
    assert refusal(sup.client.send, task, "look", files=["absent"]).code == "not_found"
    assert refusal(sup.client.send, task, eof=True).code == "unsupported"
    assert refusal(sup.client.send, task, "x" * 9_000_000).code == "too_large"
    shell = sup.client.run("true")
    for action in (sup.client.wait_idle, sup.client.approve, sup.client.result):
        assert refusal(action, shell).code == "unsupported"


@pytest.mark.slow
def test_each_of_200_waits_returns_after_its_own_turn(sup, agents):
    task = agents.start()
    for number in range(200):
        assert agents.tell(task, f"say {number}").activity == "idle"
        assert sup.client.result(task) == f"{number}\n"
    assert agents.conversation(task)["turns"] == 200
