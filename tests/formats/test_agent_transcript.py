"""Properties of the line reader, the transcript and its log, with no process."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sup.protocol import jsonrpc
from sup.protocol.agent import events
from sup.protocol.agent.log import current_transcript, decode_event, encode_event, is_event, read_events
from sup.protocol.agent.toolcall import title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.protocol.files import Directory
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogPlace, LogReader, StoredLog
from sup.supervisor.client.log.conversation import Narrator, narrate_tail
from sup.worker.agent.event_log import EventLog
from sup.worker.logwriter import LogWriter

WORDS = "text diff content pending in_progress completed failed cancelled edit a b"
KEYS = "type text content toolCallId status kind name title rawInput command entries cost amount usage _meta"
KINDS = "agent_message_chunk agent_thought_chunk tool_call tool_call_update plan usage_update new"


def shapes(keys):
    leaves = st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS.split()) | st.text(max_size=3)
    fields = st.sampled_from(keys.split())
    values = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(fields, inner, max_size=3),
        max_leaves=5,
    )
    return st.dictionaries(fields, values, max_size=5)


@given(st.lists(st.binary(max_size=8) | st.just(b"\n")))
def test_lines_are_the_same_however_the_stream_is_cut(pieces):
    lines = jsonrpc.LineSplitter()
    *whole, rest = b"".join(pieces).split(b"\n")
    assert [line for piece in pieces for line in lines.feed(piece)] == [
        line for line in whole if line.strip()
    ]
    assert lines.take_rest() == rest


def test_a_line_may_reach_the_limit_but_not_pass_it():
    lines = jsonrpc.LineSplitter(limit=4)
    assert list(lines.feed(b"1234\n123")) == [b"1234"]
    with pytest.raises(jsonrpc.LineTooLong):
        list(lines.feed(b"45"))


@given(st.binary() | shapes("id method params result error code message data").map(jsonrpc.encode))
def test_any_line_is_a_message_or_a_protocol_error(line):
    try:
        message = jsonrpc.classify(jsonrpc.load(line))
    except jsonrpc.RpcError as error:
        assert error.code in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST)
    else:
        assert message.id == json.loads(line).get("id")


def turn_end(prompt_id, usage):
    return events.TurnEnd(
        id=prompt_id, stop_reason="end_turn", error=None, tools_used={}, usage=usage, usage_is_total=False
    )


def assert_can_be_stored(state):
    checkpoint = events.Checkpoint(state=state)
    assert decode_event(json.loads(encode_event(checkpoint))) == checkpoint


@given(
    st.lists(st.tuples(st.sampled_from([*KINDS.split(), "permission"]), shapes(KEYS)), max_size=8),
    shapes("inputTokens outputTokens"),
)
def test_updates_of_any_shape_leave_a_state_that_can_be_stored_and_shown(updates, usage):
    transcript = Transcript()
    transcript.apply(events.Prompted(id="p", text="", files=[], by=None))
    for kind, fields in updates:
        if kind == "permission":
            transcript.apply(events.Permission(permission_id="r", tool_call=fields, options=[]))
        else:
            transcript.apply(events.AgentUpdate(update=fields | {"sessionUpdate": kind}))
        for call in transcript.state.calls.values():
            assert all(isinstance(line, str) for line in [title_of(call), *what_is_asked(call)])
        assert_can_be_stored(transcript.state)
    transcript.apply(turn_end("p", usage))
    assert_can_be_stored(transcript.state)
    assert transcript.open_calls() == transcript.state.permission_requests == []
    assert all(count > 0 for count in transcript.state.tools_used.values())


def converse(event_log, chance):
    """Records turns such as real agents make, and yields after each event."""
    for turn in range(6):
        event_log.record(events.Prompted(id=str(turn), text=f"prompt {turn}", files=[], by=None))
        calls = []
        for number in range(chance.randrange(40, 160)):
            kind = chance.choice([*KINDS.split(), "agent_message_chunk", "tool_call_update"])
            update = {"content": {"type": "text", "text": chance.choice(["word ", "line\n", "a\n\nb", ""])}}
            if kind == "plan":
                update = {"entries": [{"content": f"step {number}", "status": "pending"}]}
            elif kind == "tool_call":
                calls.append(f"{turn}.{number}")
                update = {"toolCallId": calls[-1], "title": "Run", "rawInput": {"command": f"make {number}"}}
            elif kind == "tool_call_update" and calls:
                update = {
                    "toolCallId": chance.choice(calls),
                    "status": chance.choice(["in_progress", "failed"]),
                }
                if update["status"] == "failed":
                    calls.remove(update["toolCallId"])
            event_log.record(events.AgentUpdate(update=update | {"sessionUpdate": kind}))
            yield
        event_log.record(turn_end(str(turn), {"inputTokens": 3}))
        yield


@pytest.fixture(params=range(2))
def conversation(request, tmp_path):
    event_log = EventLog(LogWriter(Directory(str(tmp_path)), 0, 0, lambda: None))
    return str(tmp_path), converse(event_log, random.Random(request.param))


def narrated(told):
    return "".join(text for _, text in told)


def test_a_checkpoint_gives_the_state_of_a_full_replay(conversation):
    directory, steps = conversation
    reader, full = LogReader(StoredLog(directory)), Transcript()
    for number, _ in enumerate(steps):
        for event, _ in read_events(reader):
            if not isinstance(event, events.Checkpoint):
                full.apply(event)
        if number % 10 == 0:
            assert current_transcript(StoredLog(directory)).state == full.state
    assert (
        sum(
            is_event(frame, events.Checkpoint)
            for frame in LogReader(StoredLog(directory)).read([Stream.AGENT])
        )
        > 1
    )


@pytest.mark.slow
def test_reading_on_from_each_cursor_gives_the_whole_transcript(conversation):
    directory, steps = conversation
    place, text = LogPlace(), ""
    for _ in steps:
        narrator = Narrator(LogReader(StoredLog(directory), place))
        text += narrated(narrator.read())
        place = narrator.reader.place
    assert text == narrated(Narrator(LogReader(StoredLog(directory))).read())


@pytest.mark.slow
def test_a_tail_is_the_last_lines_of_the_whole_transcript(conversation):
    directory, steps = conversation
    narrator, whole = Narrator(LogReader(StoredLog(directory))), ""
    for number, _ in enumerate(steps):
        whole += narrated(narrator.read())
        if number % 15 == 0:
            for count in (1, 3, 40):
                _, told = narrate_tail(StoredLog(directory), count, LogPlace())
                assert narrated(told) == "".join(whole.splitlines(keepends=True)[-count:])
