"""Whatever happens to a log's files, a reader gets only what was written, and a gap for all the rest."""

import os
import random
import struct
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from test_log import BOTH, CAPS, WRITES, Log, joined

from sup.protocol.agent import events
from sup.protocol.agent.log import encode_event, read_events
from sup.protocol.files import Directory
from sup.protocol.log.format import END_FILE, OVERHEAD, Stream, segment_name
from sup.protocol.log.reader import Gap, LogReader, StoredLog, least_end, tail_reader
from sup.supervisor.client.log import scrollback
from sup.supervisor.client.log.conversation import answer_to, latest_text
from sup.worker.logwriter import LogWriter

KINDS = ["zero", "scramble", "truncate", "delete", "directory", "pipe"]
DAMAGE = st.lists(
    st.tuples(
        st.sampled_from(KINDS), st.floats(0, 0.999), st.floats(0, 0.999), st.sampled_from([1, 40, 512])
    ),
    min_size=1,
    max_size=3,
)


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data[: os.path.getsize(path) - offset])


def damage(directory, kind, which, where, size):
    segments = sorted(path for path in Path(directory).glob("log1.*") if path.is_file())
    if not segments:
        return
    path = segments[int(which * len(segments))]
    offset = int(where * path.stat().st_size)
    if kind in ("zero", "scramble"):
        overwrite(path, offset, bytes(size) if kind == "zero" else random.Random(offset).randbytes(size))
    elif kind == "truncate":
        os.truncate(path, offset)
    else:
        path.unlink()
        {"delete": str, "directory": os.mkdir, "pipe": os.mkfifo}[kind](path)


def size_of(items):
    return sum(item.size if isinstance(item, Gap) else len(item.data) for item in items)


def frames_of(items):
    return [item for item in items if not isinstance(item, Gap)]


@given(WRITES, CAPS, DAMAGE, st.integers(1, 300), WRITES)
def test_every_reader_accounts_for_every_byte_and_a_new_writer_carries_on(writes, cap, blows, limit, later):
    with Log(cap, writes) as log:
        # No checksum covers what is left of a truncated frame, so that is not overwritten as well.
        is_cut = any(blow[0] == "truncate" for blow in blows)
        for blow in blows:
            if not (is_cut and blow[0] in ("zero", "scramble")):
                damage(log.name, *blow)
        whole = list(LogReader(log.stored).read(BOTH))
        assert log.check(whole) == len(log.written)
        reader, sliced = LogReader(log.stored), []
        while items := list(reader.read(BOTH, limit)):
            sliced += items
        assert log.check(sliced) == len(log.written)
        assert joined(frames_of(sliced)) == joined(frames_of(whole))
        assert log.check(tail_reader(log.stored, BOTH, 10**6).read(BOTH)) == len(log.written)
        position, scrolled = len(log.written), []
        while position:
            position, items = scrollback.printed_before(log.stored, position, limit + 200)
            scrolled = [*items, *scrolled]
        assert size_of(scrolled) == len(log.written)
        assert joined(frames_of(scrolled)) == joined(frames_of(whole))
        log.writer.close()
        log.writer = LogWriter(Directory(log.name), cap, 0, lambda: None)
        log.write(later)
        items = list(LogReader(log.stored).read(BOTH))
        assert log.check(items) == len(log.written) and not isinstance(items[-1], Gap)


def test_a_bad_page_in_a_flood_is_found_and_costs_little_more_than_itself(tmp_path):
    printed = b"".join(b"%099d\n" % number for number in range(70_000))
    writer = LogWriter(Directory(str(tmp_path)), 0, 0, lambda: None)
    writer.write(Stream.STDOUT, memoryview(printed))
    writer.close()
    for page in (1, 1500):
        overwrite(tmp_path / segment_name(0), 4096 * page, bytes(4096))
    items = list(LogReader(writer.stored).read(BOTH))
    small, large = (item.size for item in items if isinstance(item, Gap))
    assert small < 3 * 4096 and large < len(printed) / 30 and size_of(items) == len(printed)
    assert set(joined(frames_of(items)).split()) < set(printed.split())


def test_what_precedes_a_cut_in_a_frame_is_kept():
    with Log(0, [(Stream.STDOUT, b"one\ntwo\nthree\n")]) as log:
        path = Path(log.name, segment_name(0))
        os.truncate(path, path.stat().st_size - 10)
        for reader in (LogReader(log.stored), tail_reader(log.stored, BOTH, 2)):
            frame, gap = reader.read(BOTH)
            assert (frame.data, gap) == (b"one\ntwo\n", Gap(6))


def test_a_tail_of_one_stream_is_not_told_of_a_gap_in_a_run_of_the_other():
    with Log(1024, [(Stream.STDERR, b"error\n"), (Stream.STDOUT, b"x" * 5000)]) as log:
        assert joined(tail_reader(log.stored, [Stream.STDERR], 5).read([Stream.STDERR])) == b"error\n"


def old_segment(path, stream, payloads):
    """Writes frames as release 0.1 does, with no checksum."""
    data, position = b"", 0
    for second, payload in enumerate(payloads, 1):
        header = struct.pack("<BQQQI", stream, second * 10**9, position, 0, len(payload))
        data, position = data + header + payload + struct.pack("<I", len(data)), position + len(payload)
    path.write_bytes(data)


def test_a_log_of_the_first_release_is_read_past_damage_and_its_torn_end_is_seen(tmp_path):
    path = tmp_path / segment_name(0)
    old_segment(path, Stream.STDOUT, [b"one\n", b"two\n", b"\0" * 9000, b"last\n"])
    (tmp_path / f"{path.name}.bak").touch()
    log = StoredLog(str(tmp_path))
    assert least_end(log) == size_of(LogReader(log).read(BOTH)) == 9013
    overwrite(path, OVERHEAD + 4, bytes(8))
    os.truncate(path, path.stat().st_size - 2)
    log.reported_end = least_end(log)
    assert [getattr(item, "data", item) for item in LogReader(log).read(BOTH)] == [
        b"one\n",
        Gap(4),
        b"\0" * 9000,
        Gap(3),
    ]


def test_an_event_that_is_no_longer_json_is_a_gap(tmp_path):
    old_segment(tmp_path / segment_name(0), Stream.AGENT, [b'{"type":\0\0', b"\xff", b"[]", said("well")])
    log = StoredLog(str(tmp_path))
    assert [plain.get("dropped_bytes") for _, plain in read_events(LogReader(log))] == [10, 1, 2, None]
    assert latest_text(log, 100) == "well"


def test_a_damaged_end_file_is_not_believed():
    with Log(0, [(Stream.STDOUT, b"one\n")]) as log:
        Path(log.name, END_FILE).write_bytes(b"\x07" * 16)
        assert size_of(LogReader(log.stored).read(BOTH)) == 4


def said(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return encode_event(events.AgentUpdate(update=update))


def test_an_answer_has_a_note_wherever_a_gap_may_have_taken_some_of_it(tmp_path):
    ended = {
        "stop_reason": "end_turn",
        "error": None,
        "tools_used": {},
        "usage": None,
        "usage_is_total": False,
    }
    frames = {
        "prompt": encode_event(events.Prompted(id="p", text="", files=[], by=None)),
        "end": encode_event(events.TurnEnd(id="p", **ended)),
        "tool": encode_event(events.AgentUpdate(update={"sessionUpdate": "tool_call", "toolCallId": "t"})),
        "change": encode_event(
            events.AgentUpdate(update={"sessionUpdate": "tool_call_update", "toolCallId": "u"})
        ),
        "gap": b"?",
    }
    for story, answer in {
        "prompt a gap b end": "a\n*b",
        "prompt a gap tool b end": "b",
        "prompt a tool gap b end": "*b",
        "prompt gap change b end": "*b",
        "prompt a change b end": "b",
        "prompt a tool gap": "a\n*",
        "prompt a end afterwards": "a",
        "prompt a end gap b end": "*b",
        "gap": "*",
    }.items():
        payloads = [frames.get(word) or said(word) for word in story.split()]
        old_segment(tmp_path / segment_name(0), Stream.AGENT, payloads)
        expected = answer.replace("*", "[1 bytes were dropped here]\n")
        assert answer_to(StoredLog(str(tmp_path)), None) == expected, story
