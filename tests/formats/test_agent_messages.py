"""How an agent's bytes become messages, and its messages an answer, with no process."""

import json

import pytest

from sup.protocol.agent import events
from sup.protocol.agent.log import current_transcript
from sup.protocol.files import Directory
from sup.protocol.log.reader import LogReader
from sup.supervisor.client.log.conversation import Narrator, answer_to
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.peer import Framing
from sup.worker.logwriter import LogWriter

MESSAGE = {"jsonrpc": "2.0", "method": "say", "params": {"text": "a{b"}}
LINE = json.dumps(MESSAGE).encode()


@pytest.mark.parametrize(
    ("data", "texts", "stray"),
    [
        (b"\x1b]0;ready\x07" + LINE, ["a{b"], b"\x1b]0;ready\x07\n"),
        (b"loading {1}..." + LINE + b" done", ["a{b"], b"loading {1}...\n done\n"),
        (b"\xef\xbb\xbf" + LINE + b"\r", ["a{b"], b""),
        (LINE * 6, ["a{b"] * 6, b""),
        (b"[" + LINE + b", " + LINE + b"]", ["a{b"] * 2, b""),
        (json.dumps(MESSAGE, indent=2).encode(), ["a{b"], b""),
        (LINE.replace(b"{b", b"\xff\t"), ["a\ufffd\t"], b""),
        (b"{\n  no json\n" + LINE, ["a{b"], b"{\n  no json\n"),
        (b'log: {"method": "GET"} \xff', [], b'log: {"method": "GET"} \xff\n'),
        (b'{"id":' * 100_000, [], b'{"id":' * 100_000 + b"\n"),
    ],
    ids=range(10),
)
def test_a_message_is_found_however_it_is_framed(data, texts, stray):
    framing = Framing()
    parts = [part for line in data.split(b"\n") for part in framing.read(line)] + list(framing.flush())
    assert [part.params["text"] for part in parts if not isinstance(part, bytes)] == texts
    assert b"".join(part for part in parts if isinstance(part, bytes)) == stray


def update(kind, **fields):
    return events.AgentUpdate(update={"sessionUpdate": kind} | fields)


def said(text, id=None, kind="agent_message_chunk"):
    return update(kind, content={"type": "text", "text": text}, messageId=id)


def end(usage=None):
    return events.TurnEnd(
        id="p", stop_reason="end_turn", error=None, tools_used={}, usage=usage, usage_is_total=False
    )


@pytest.fixture
def logged(tmp_path, monkeypatch):
    """Logs a turn. A number among its events is a pause of so many seconds."""

    def write(*story):
        log, now = LogWriter(Directory(str(tmp_path)), 0, 0, lambda: None), 1
        event_log = EventLog(log)
        with monkeypatch.context() as patch:
            patch.setattr("time.time_ns", lambda: now * 10**9)
            for event in (events.Prompted(id="p", text="go", files=[], by=None), *story):
                if isinstance(event, int):
                    now += event
                else:
                    event_log.record(event)
        log.close()
        return log.stored

    return write


THOUGHT = said("hm", "1", "agent_thought_chunk")
NOTICE = update("notice", severity="warning", title="Fell back")
TOOL = update("tool_call", toolCallId="t", title="ls", status="completed")


@pytest.mark.parametrize(
    ("story", "answer", "told"),
    [
        ([said("A", "1"), said("B", "2"), end()], "B", "A\nB\n"),
        ([said("A"), said("B", "2"), end()], "B", "A\nB\n"),
        ([said("A", "1"), THOUGHT, said("B", "1"), end()], "AB", "AB\n"),
        ([said("A", "1"), TOOL, said("B", "1"), end()], "AB", "A\n[tool] ls (completed)\nB\n"),
        ([said("A"), NOTICE, said("B"), NOTICE, end()], "AB", "A\n[Fell back]\nB\n[Fell back]\n"),
        ([said("A"), end(), said("B")], "AB", "A\nB"),
        ([end(), said("A", "1"), 9, said("B", "1")], "AB", "AB"),
        ([said("A"), end(), 9, said("B")], "A", "A\nB"),
        ([said("A", "1"), end(), said("B", "2")], "A", "A\nB"),
        ([update("agent_message_chunk", content=["A", {"text": "B"}]), end()], "AB", "AB\n"),
    ],
)
def test_the_answer_is_the_last_whole_message_of_its_turn(logged, story, answer, told):
    log = logged(*story)
    assert answer_to(log, None) == answer_to(log, "p") == answer
    assert "".join(text for _, text in Narrator(LogReader(log)).read()) == "> go\n" + told


@pytest.mark.parametrize(
    ("usage", "taken"),
    [
        ({"inputTokens": 12, "cachedReadTokens": 100, "cachedWriteTokens": 8, "totalTokens": 125}, 120),
        ({"inputTokens": 200, "cachedReadTokens": 100}, 300),
        ({"inputTokens": 200, "cachedReadTokens": 100, "totalTokens": 205}, 200),
    ],
)
def test_cached_tokens_count_once(logged, usage, taken):
    log = logged(end(usage | {"outputTokens": 5}))
    assert current_transcript(log).state.tokens == {"input": taken, "output": 5}
