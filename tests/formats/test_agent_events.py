"""The stored form of an agent's events: what 0.1.0 wrote, what a later release may, and what agents put in."""

import json
import re
import tarfile
from typing import get_args

import pytest
from harness import TESTS

from sup.protocol.agent import events
from sup.protocol.agent.log import current_transcript, decode_event, encode_event, is_event, read_events
from sup.protocol.agent.summary import summarize
from sup.protocol.files import Directory
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, StoredLog
from sup.supervisor.client.log.conversation import Narrator, answer_to, latest_text
from sup.worker.agent.event_log import EventLog
from sup.worker.logwriter import LogWriter

# These are events of each type as release 0.1.0 writes them. The last is its checkpoint of those before.
RELEASED = [
    b'{"type":"attempt","attempt":2}',
    b'{"type":"session","session_id":"s","mode":null}',
    b'{"type":"prompt","id":"p1","text":"caf\\u00e9","files":["file:///a"],"by":null}',
    b'{"type":"cancel","by":"user"}',
    b'{"type":"turn_end","id":"p1","stop_reason":"cancelled","error":null,"tools":{},"usage":null,'
    b'"usage_is_total":false}',
    b'{"type":"note","text":"a remark"}',
    b'{"type":"prompt","id":"p2","text":"go","files":[],"by":"user"}',
    b'{"type":"queued","id":"p3","text":"next"}',
    b'{"type":"update","update":{"sessionUpdate":"plan","entries":[{"content":"fix","status":"pending"}]}}',
    b'{"type":"update","update":{"sessionUpdate":"available_commands_update",'
    b'"availableCommands":[{"name":"init"}]}}',
    b'{"type":"permission","request":"r1","tool_call":{"toolCallId":"a","status":"failed"},"options":[]}',
    b'{"type":"answer","request":"r1","outcome":"denied","title":"rm","option":null,"by":"user",'
    b'"always":null}',
    b'{"type":"permission","request":"r2","tool_call":{"toolCallId":"b","title":"make"},'
    b'"options":[{"optionId":"y","name":"Yes","kind":"allow_once"}]}',
    b'{"type":"checkpoint","state":{"session_id":"s","turns":2,'
    b'"turn":{"id":"p2","tools":{"other":2},"denied":true,"usage":{}},"queue":[{"id":"p3","text":"next"}],'
    b'"plan":[{"content":"fix","status":"pending"}],'
    b'"tools":{"a":{"toolCallId":"a","status":"failed","kind":null,"name":null,"title":"other"},'
    b'"b":{"status":"pending","toolCallId":"b","title":"make"}},'
    b'"requests":[{"id":"r2","tool_call_id":"b",'
    b'"options":[{"optionId":"y","name":"Yes","kind":"allow_once"}]}],'
    b'"request_count":2,"always":[],"tools_used":{"other":2},"denials":["rm"],"tokens":null,"cost":null,'
    b'"commands":[{"name":"init","description":""}],"mode":null}}',
]


@pytest.fixture
def log(tmp_path):
    return LogWriter(Directory(str(tmp_path)), 0, 0, lambda: None)


def prompt(id):
    return events.Prompted(id=id, text="go", files=[], by="user")


def update(sessionUpdate, **fields):
    return events.AgentUpdate(update={"sessionUpdate": sessionUpdate} | fields)


def turn_end(id, usage):
    return events.TurnEnd(
        id=id, stop_reason="end_turn", error=None, tools_used={}, usage=usage, usage_is_total=False
    )


def frames_of(directory):
    return list(LogReader(StoredLog(str(directory))).read([Stream.AGENT]))


def without_new_keys(written, released):
    """What a reader of the release sees of an event: it ignores the keys that it does not know."""
    if isinstance(written, dict) and isinstance(released, dict):
        return {
            key: without_new_keys(item, released[key]) for key, item in written.items() if key in released
        }
    if isinstance(written, list) and len(written) == len(released):
        return list(map(without_new_keys, written, released))
    return written


def as_released(event, frame):
    seen = without_new_keys(json.loads(encode_event(event)), json.loads(frame))
    return json.dumps(seen, separators=(",", ":")).encode()


def test_every_type_of_event_is_written_as_the_release_wrote_it(log):
    decoded = [decode_event(json.loads(frame)) for frame in RELEASED]
    added = {events.Chosen, events.QuestionAsked, events.Revoked, events.RequestShown, events.TakenBack}
    added |= {events.CostSaved, events.BudgetRenewed}
    assert {type(event) for event in decoded} == set(get_args(events.AgentEvent)) - added
    # A checkpoint leaves out what is None, which reads the same.
    *frames, checkpoint = RELEASED
    checkpoint = re.sub(rb',"(mode|tokens|cost)":null', b"", checkpoint)
    assert list(map(as_released, decoded, [*frames, checkpoint])) == [*frames, checkpoint]
    event_log = EventLog(log)
    for event in decoded[:-1]:
        event_log.record(event)
    assert as_released(events.Checkpoint(state=event_log.state), checkpoint) == checkpoint


@pytest.mark.parametrize("frames", [RELEASED[:-1], RELEASED[-1:]], ids=["events", "checkpoint"])
def test_a_released_log_gives_the_released_summary(log, frames):
    for frame in frames:
        log.write_whole(Stream.AGENT, frame)
    assert summarize(current_transcript(log.stored)) == {
        "plan": [{"content": "fix", "status": "pending"}],
        "pending_tools": [{"title": "make", "status": "pending"}],
        "queued_prompts": ["next"],
        "allowed": [],
        "requests": [
            {"id": "r2", "title": "make", "asked": [], "options": [{"name": "Yes", "kind": "allow_once"}]}
        ],
        "questions": [],
        "rules": [],
        "turns": 2,
        "mode": None,
        "model": None,
        "context": None,
        "tools_used": {"other": 2},
        "denials": ["rm"],
        "tokens": None,
        "cost": None,
    }


def test_each_event_in_the_released_home_is_known_and_would_be_written_the_same(tmp_path):
    with tarfile.open(TESTS / "homes" / "0.1.0.tar.gz") as archive:
        (tmp_path / "log1.0000000000000000").write_bytes(
            archive.extractfile("home/tasks/8/log1.0000000000000000").read()
        )
    frames = [frame.data for frame in frames_of(tmp_path)]
    assert len(frames) > 5
    assert [as_released(decode_event(json.loads(frame)), frame) for frame in frames] == frames


def test_events_of_a_later_release_pass_through_and_harm_no_reader(log):
    def said(text):
        return json.loads(encode_event(update("agent_message_chunk", content={"text": text})))

    written = [
        json.loads(encode_event(prompt("p"))) | {"priority": 3},
        said("Hel"),
        {"type": "poll", "fields": [1]},
        {"type": "note", "text": {"rich": True}},
        said("lo") | {"seq": None},
    ]
    checkpoint = json.loads(RELEASED[-1])
    checkpoint["state"]["model"] = "large"
    for event in [checkpoint, *written]:
        log.write_whole(Stream.AGENT, json.dumps(event, separators=(",", ":")).encode())
    directory = log.directory.path
    told = list(Narrator(LogReader(StoredLog(directory))).read())
    assert [plain for plain, _ in told] == [
        event | {"time": plain["time"]} for event, (plain, _) in zip(written, told, strict=True)
    ]
    assert "".join(text for _, text in told).endswith("> go\nHello")
    assert answer_to(StoredLog(directory), "p") == latest_text(StoredLog(directory), 100) == "Hello"
    assert current_transcript(StoredLog(directory)).state.turns == 3


@pytest.mark.parametrize(
    ("value", "count"),
    [
        (2**63, 2**63),
        (-(10**30), -(10**30)),
        (10**4300 - 1, 0),
        (True, 1),
        (1.5, 0),
        ("7", 0),
        ([{}], 0),
        (None, 0),
    ],
    ids=["2**63", "negative", "4300 digits", "true", "fraction", "string", "array", "null"],
)
def test_no_value_that_an_agent_sends_makes_its_log_unreadable(log, value, count):
    def filled(keys):
        return dict.fromkeys(keys.split(), value)

    event_log, usage = EventLog(log), filled("inputTokens outputTokens")
    for event in [
        prompt("p1"),
        turn_end("p1", value),
        prompt("p2"),
        turn_end("p2", usage),
        prompt("p3"),
        update("tool_call", **filled("toolCallId status kind name title rawInput content")),
        events.Permission(permission_id="r1", tool_call=filled("toolCallId title"), options=[]),
        update("plan", entries=[filled("content status")]),
        update("available_commands_update", availableCommands=[filled("name description")]),
        update("current_mode_update", currentModeId=value),
        update("config_option_update", configOptions=[filled("id category currentValue options")]),
        update("notice", **filled("title description")),
        update("usage_update", cost=filled("amount currency"), **filled("used size")),
        *[update(value, _meta={"usage": usage})] * 200,
    ]:
        event_log.record(event)
    directory = log.directory.path
    assert any(is_event(frame, events.Checkpoint) for frame in frames_of(directory))
    assert events.Unknown() not in [event for event, _ in read_events(LogReader(StoredLog(directory)))]
    assert current_transcript(StoredLog(directory)).state == event_log.state
    event_log.record(turn_end("p3", None))
    summary = json.loads(json.dumps(summarize(current_transcript(StoredLog(directory)))))
    assert summary["tokens"] == {"input": 201 * count, "output": 201 * count}
    assert summary["cost"] == ({"amount": value, "currency": ""} if isinstance(value, int | float) else None)
    assert "[permission r1]" in "".join(text for _, text in Narrator(LogReader(StoredLog(directory))).read())
