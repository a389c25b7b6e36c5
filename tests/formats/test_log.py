"""Properties of the log, against a plain list of what was written."""

import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from sup.protocol.files import Directory
from sup.protocol.log.format import END_FILE, OVERHEAD, Stream, list_segments, segment_path
from sup.protocol.log.reader import Gap, LogReader, Segment, StoredLog, tail_reader
from sup.worker.logwriter import LogWriter

BOTH = (Stream.STDOUT, Stream.STDERR)
PAYLOADS = st.builds(
    lambda pieces, times: b"".join(pieces) * times,
    st.lists(st.sampled_from([b"\n", b"a", b"bc", b"\0\0\0\0", b"\xff", b"\r"]), min_size=1, max_size=8),
    st.sampled_from([1, 1, 7, 40]),
)
WRITES = st.lists(st.tuples(st.sampled_from(BOTH), PAYLOADS), min_size=1, max_size=25)
STREAMS = st.sampled_from([BOTH, BOTH[:1], BOTH[1:]])
# The smallest cap drops within a few writes; the large one only makes several segments.
CAPS = st.sampled_from([0, 1024, 4096])
ROOMY_CAPS = st.sampled_from([0, 65536])


class Log(tempfile.TemporaryDirectory):
    """A writer, and the stream and value of each byte that it was given."""

    def __init__(self, cap, writes=()):
        super().__init__()
        self.cap, self.written, self.stored = cap, [], StoredLog(self.name)
        self.writer = LogWriter(Directory(self.name), cap, 0, lambda: None)
        self.write(writes)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.writer.close()
        super().__exit__(*details)

    def write(self, writes):
        for stream, data in writes:
            self.writer.write(stream, data)
            self.written += [(stream, byte) for byte in data]

    def of(self, streams):
        return bytes(byte for stream, byte in self.written if stream in streams)

    def check(self, items):
        """Every frame is what was written at its place, and every jump is announced. Returns the end."""
        position = 0
        for item in items:
            if isinstance(item, Gap):
                position += item.size
            else:
                assert item.position == position
                position += len(item.data)
                assert [(item.stream, byte) for byte in item.data] == self.written[item.position : position]
        return position


def joined(items):
    return b"".join(item.data for item in items)


@given(WRITES, ROOMY_CAPS, STREAMS, st.integers(5, 300))
def test_reading_in_slices_gives_each_byte_once(writes, cap, streams, limit):
    with Log(cap, writes) as log:
        place, read = None, b""
        while piece := joined((reader := LogReader(log.stored, place)).read(streams, limit)):
            assert len(piece) <= limit
            place, read = reader.place, read + piece
        assert read == log.of(streams)


@given(WRITES, CAPS, st.integers(1, 200), st.integers(1, 8))
def test_a_cursor_that_falls_behind_the_cap_is_told_exactly_what_it_missed(writes, cap, limit, every):
    with Log(cap) as log:
        place, items = None, []
        for count, write in enumerate(writes * 2):
            log.write([write])
            assert not cap or sum(entry.stat().st_size for entry in Path(log.name).glob("log*")) <= cap
            if count % every == 0:
                reader = LogReader(log.stored, place)
                items += reader.read(BOTH, limit)
                place = reader.place
        items += LogReader(log.stored, place).read(BOTH)
        assert log.check(items) == len(log.written)
        fresh = list(LogReader(log.stored).read(BOTH))
        assert log.check(fresh) == len(log.written)
        assert not isinstance(fresh[0], Gap) and not isinstance(fresh[-1], Gap)
        assert sum(item.size for item in fresh if isinstance(item, Gap)) == log.writer.dropped


@given(WRITES, WRITES, ROOMY_CAPS, st.integers(1, OVERHEAD))
def test_a_torn_last_frame_costs_that_frame_only_and_a_new_writer_carries_on(before, after, cap, torn):
    with Log(cap, before) as log:
        path = segment_path(log.name, list_segments(log.name)[-1])
        os.truncate(path, os.path.getsize(path) - torn)
        os.unlink(Path(log.name, END_FILE))  # A worker that dies in a write has not noted it yet.
        del log.written[-len(before[-1][1]) :]
        reader = LogReader(log.stored)
        items = list(reader.read(BOTH))
        assert log.check(items) == len(log.written)
        assert joined(tail_reader(log.stored, BOTH, None, 5).read(BOTH)) == log.of(BOTH)[-5:]
        log.writer.close()
        log.writer = LogWriter(Directory(log.name), cap, 0, lambda: None)
        log.write(after)
        items += LogReader(log.stored, reader.place).read(BOTH)
        assert joined(items) == joined(LogReader(log.stored).read(BOTH)) == log.of(BOTH)


@given(WRITES, ROOMY_CAPS, STREAMS, st.integers(0, 12), st.none() | st.integers(1, 400))
def test_a_tail_is_the_last_lines_or_bytes_and_reading_goes_on_from_it(writes, cap, streams, lines, size):
    with Log(cap, writes) as log:
        *whole, partial = log.of(streams).split(b"\n")
        every = [line + b"\n" for line in whole] + [partial] * bool(partial)
        expected = b"".join(every[-lines:]) if lines else b""
        reader = tail_reader(log.stored, streams, lines, size)
        assert joined(reader.read(streams)) == (expected[-size:] if size else expected)
        log.write([(streams[0], b"later")])
        assert joined(LogReader(log.stored, reader.place).read(streams)) == b"later"


def test_a_tail_costs_the_same_for_a_log_of_any_size(monkeypatch):
    header_at, looked_at = Segment._header_at, []
    monkeypatch.setattr(Segment, "_header_at", lambda *where: looked_at.append(where) or header_at(*where))

    def cost(frames, streams, ending):
        with Log(0, [(Stream.STDOUT, b"line\n")] * frames + ending) as log:
            looked_at.clear()
            list(tail_reader(log.stored, streams, 10).read(streams))
            return len(looked_at)

    one_error = [(Stream.STDERR, b"error\n")]
    for streams, ending in [(BOTH, one_error), (BOTH[1:], one_error), (BOTH[1:], [])]:
        assert cost(2000, streams, ending) == cost(20, streams, ending), (streams, ending)


LINES = st.lists(
    st.tuples(
        st.sampled_from([*BOTH, BOTH[0]]),
        st.sampled_from([b"a\n", b"b" * 900 + b"\n", b"? "]),
        st.integers(1, 12),
    ),
    min_size=1,
    max_size=8,
)


@given(
    LINES,
    STREAMS,
    st.none() | st.integers(1, 3000),
    st.none() | st.integers(0, 3000),
    st.lists(st.integers(0, 10**5), max_size=2),
)
def test_joining_lines_changes_only_where_a_frame_ends_after_a_newline(lines, streams, limit, end, damage):
    def read(joins_lines):
        reader, parts = LogReader(log.stored, end=end), []
        for part in reader.read(streams, limit, joins_lines):
            parts += (
                [part]
                if isinstance(part, Gap)
                else [(part.stream, line) for line in part.data.splitlines(True)]
            )
        return parts, reader.place.position, list(reader.read(BOTH))

    with Log(0, [(stream, line) for stream, line, times in lines for _ in range(times)]) as log:
        path = Path(segment_path(log.name, 0))
        data = bytearray(path.read_bytes())
        for offset in damage:
            data[offset % len(data)] ^= 1
        path.write_bytes(data)
        assert read(joins_lines=True) == read(joins_lines=False)


def test_lines_that_were_printed_one_by_one_can_be_read_at_once():
    with Log(0, [(Stream.STDOUT, b"%d\n" % number) for number in range(500)]) as log:
        assert [frame.data for frame in LogReader(log.stored).read(BOTH, joins_lines=True)] == [log.of(BOTH)]
