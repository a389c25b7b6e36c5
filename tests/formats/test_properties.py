"""Properties of what reads others' bytes: a request's arguments, JSON-RPC, and the API's cursors."""

import dataclasses
import json
import os
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_log import BOTH, Log
from test_wire import TEXT, VALUES

from sup.protocol import codec, jsonrpc, wire
from sup.protocol.codec import conforms
from sup.protocol.log.format import END_FILE, Stream, list_segments, segment_path
from sup.protocol.log.reader import LogReader
from sup.supervisor import SupError, Task
from sup.supervisor.client.log.output import OutputCursor, read_text
from sup.supervisor.daemon.handlers.routing import HANDLERS
from sup.supervisor.daemon.server import read_arguments
from sup.worker.agent.peer import Peer

LIVE = Task(id="task_1", status="running", leftovers=0)
CUTS = st.lists(st.integers(1, 60), max_size=12)
CHARACTERS = st.builds(str.__mul__, st.text("a\né€😀", min_size=1, max_size=6), st.sampled_from([1, 5, 30]))


def cut(data, sizes):
    for size in sizes:
        yield data[:size]
        data = data[size:]
    yield data


@given(st.binary(max_size=40) | VALUES.map(json.dumps).map(str.encode), st.sampled_from([0, 0, 3, 100_000]))
def test_the_decoder_takes_exactly_the_json_objects(data, depth):
    data = b'{"a":' * depth + data + b"}" * depth
    try:
        expected = json.loads(data.decode())
    except (ValueError, RecursionError):
        expected = None
    if isinstance(expected, dict):
        assert repr(wire.decode(data)) == repr(expected)
    else:
        with pytest.raises(SupError) as refusal:
            wire.decode(data)
        assert refusal.value.code == "bad_message"


# Each shape, with values that have it and values that very nearly do.
SHAPES = {
    int: (st.integers(-(2**63) + 1, 2**63 - 1), [True, 1.0, 2**63, "1", None]),
    float: (st.floats(allow_nan=False, allow_infinity=False), [False, float("nan"), float("inf"), 10**400]),
    str | None: (TEXT | st.none(), [0, [], False]),
    list[str]: (st.lists(TEXT, max_size=3), ["a", {"a": "b"}, ["a", None], [["a"]]]),
    dict[str, int]: (st.dictionaries(TEXT, st.integers(0, 9), max_size=3), [[], {"a": 1, "b": True}]),
    dict[str, Any]: (st.dictionaries(TEXT, VALUES, max_size=2), [[], None]),
}


@given(st.sampled_from(list(SHAPES)), st.data())
def test_a_decoded_value_conforms_to_its_own_shape_only(hint, data):
    right, wrong = SHAPES[hint]
    sent = {"right": data.draw(right), "wrong": data.draw(st.sampled_from(wrong))}
    received = wire.decode(wire.encode(sent))
    assert conforms(received["right"], hint)
    assert not conforms(received["wrong"], hint)


@given(st.sampled_from(sorted(HANDLERS)), st.data())
def test_any_arguments_are_refused_by_name_or_fit_the_request(op, data):
    kind = HANDLERS[op].kind
    keys = [(codec.marker(field.type, codec.Key) or field).name for field in dataclasses.fields(kind)]
    sent = data.draw(st.dictionaries(st.sampled_from([*keys, "op", "self"]), VALUES, max_size=3))
    envelope = wire.Envelope(op=op, args=wire.decode(wire.encode({"args": sent}))["args"])
    try:
        request = read_arguments(kind, envelope, strict=True)
    except SupError as error:
        assert error.code in ("invalid", "bad_message")
        assert any(name in error.message for name in [*keys, *sent])
    else:
        assert codec.as_dict(codec.decode(kind, json.loads(codec.encode(request)))) == codec.as_dict(request)
        assert {key for key, value in sent.items() if value is not None} <= codec.as_dict(request).keys()


@given(st.lists(st.text("ab", min_size=1, max_size=20).map(str.encode)), CUTS)
def test_a_line_over_the_limit_costs_that_line_only(sent, sizes):
    lines, read, complaints = jsonrpc.LineSplitter(limit=8), [], 0
    for piece in cut(b"".join(line + b"\n" for line in sent), sizes):
        try:
            for line in lines.feed(piece):
                read.append(line)
        except jsonrpc.LineTooLong:
            complaints += 1
    assert read == [line for line in sent if len(line) <= 8]
    assert bool(complaints) == (read != sent)
    assert complaints <= len(sent) - len(read)


class Unread:
    backlog = 0

    def write(self, data):
        pass


FINITE = VALUES.filter(lambda value: "Infinity" not in json.dumps(value))
TRAFFIC = st.lists(
    st.tuples(st.just("request"), st.none() | st.integers() | TEXT, st.dictionaries(TEXT, FINITE, max_size=2))
    | st.tuples(st.sampled_from(["result", "error"]), st.integers(0, 4), FINITE)
    | st.tuples(
        st.just("noise"), st.none(), st.sampled_from([b"hello", b"{", b'{"id":1}', b"\xff{", b"[{}]"])
    ),
    max_size=8,
)


@given(TRAFFIC, CUTS, st.booleans())
def test_an_agents_messages_arrive_in_order_and_each_call_is_answered_once(
    traffic, sizes, ends_its_last_line
):
    heard, expected, stream, awaited = [], [], b"", {1, 2, 3}
    peer = Peer(Unread(), lambda request: heard.append(tuple(request)), heard.append, pytest.fail)
    for _ in awaited:
        peer.call(
            "m", {}, lambda reply: heard.append((reply.id, reply.result, reply.error and reply.error.data))
        )
    for kind, identifier, value in traffic:
        if kind == "noise":
            stream += value + b"\n"
            expected.append(value + b"\n")
        elif kind == "request":
            stream += jsonrpc.encode(jsonrpc.request(identifier, "m", value))
            expected.append((identifier, "m", value))
        else:
            failure = jsonrpc.failure(identifier, jsonrpc.RpcError(1, "no", value))
            stream += jsonrpc.encode(jsonrpc.result(identifier, value) if kind == "result" else failure)
            if identifier in awaited:
                awaited.remove(identifier)
                expected.append((identifier, value, None) if kind == "result" else (identifier, None, value))
    for piece in cut(stream if ends_its_last_line else stream[:-1], sizes):
        peer.feed(memoryview(piece))
    peer.flush()
    assert heard == expected


def read_on(log, cursor, limit=None):
    """As `Client.output` does, with the cursor in its public form."""
    start = OutputCursor.decode(cursor, LIVE)
    return read_text(LogReader(log.stored, start.place), LIVE, list(BOTH), start, limit)


@given(st.lists(CHARACTERS, min_size=1, max_size=30), CUTS, st.integers(1, 90), st.integers(1, 9))
@pytest.mark.slow
def test_under_the_cap_a_cursor_garbles_characters_only_at_a_gap(texts, sizes, limit, every):
    with Log(1024) as log:
        outputs = [read_on(log, None)]
        for count, piece in enumerate(piece for text in texts for piece in cut(text.encode(), sizes[:2])):
            log.write([(Stream.STDOUT, piece)])
            if count % every == 0:
                outputs.append(read_on(log, outputs[-1].cursor, limit))
        outputs.append(read_on(log, outputs[-1].cursor))
        written, last, is_after_gap = log.of(BOTH), OutputCursor.decode(None, LIVE), False
        for output in outputs:
            cursor = OutputCursor.decode(output.cursor, LIVE)
            begin, end = (place.position - len(held[0]) for place, held in (last, cursor))
            if not output.dropped_bytes:
                assert output.stdout == written[begin:end].decode(errors="replace")
                assert is_after_gap or "\ufffd" not in output.stdout
            # A gap may end inside a character, whose last bytes may take several reads.
            is_mid_character = b"\x80" <= written[end : end + 1] < b"\xc0"
            is_after_gap = is_mid_character and (is_after_gap or output.dropped_bytes > 0)
            last = cursor
        assert last == OutputCursor(last.place._replace(position=len(written)))


@given(
    st.lists(st.tuples(st.sampled_from(BOTH), CHARACTERS), min_size=1, max_size=8), CUTS, st.integers(1, 50)
)
def test_a_cursor_taken_while_a_frame_is_half_written_misses_and_repeats_nothing(writes, sizes, limit):
    with Log(0, [(stream, text.encode()) for stream, text in writes]) as log:
        (path,) = (segment_path(log.name, start) for start in list_segments(log.name))
        with open(path, "rb") as file:
            whole = file.read()
        os.truncate(path, 0)
        os.unlink(os.path.join(log.name, END_FILE))  # The end is noted only after the frames are written.
        outputs = [read_on(log, None)]
        for piece in cut(whole, sizes):
            with open(path, "ab") as file:
                file.write(piece)
            outputs.append(read_on(log, outputs[-1].cursor, limit))
        outputs.append(read_on(log, outputs[-1].cursor))
        assert "".join(output.stdout for output in outputs).encode() == log.of(BOTH[:1])
        assert "".join(output.stderr for output in outputs).encode() == log.of(BOTH[1:])
        assert not any(output.dropped_bytes for output in outputs)


@given(
    st.lists(CHARACTERS, min_size=1, max_size=20), st.integers(1, 5), st.text("0123456789af.-_ ", max_size=16)
)
def test_a_damaged_cursor_is_refused_or_gives_only_what_was_printed(texts, field, damage):
    with Log(1024, [(Stream.STDOUT, text.encode()) for text in texts]) as log:
        fields = read_on(log, None, 10).cursor.split(".")
        fields[field] = damage
        try:
            output = read_on(log, ".".join(fields))
        except SupError as error:
            assert error.code == "invalid"
        else:
            assert output.dropped_bytes <= len(log.written)
            assert field > 3 or set(output.stdout) <= {*"".join(texts), "\ufffd"}
