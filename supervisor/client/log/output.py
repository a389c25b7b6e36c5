"""Turns the frames of a log into the chunks, text and cursors that the API returns."""

import codecs
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sup.protocol.codec import Json
from sup.protocol.errors import Code, SupError
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Gap, LogPlace, LogReader, StoredLog, tail_reader
from sup.protocol.task import Task

STREAMS = {"stdout": Stream.STDOUT, "stderr": Stream.STDERR}
_NAMES: dict[int, str] = {stream: name for name, stream in STREAMS.items()}
REMARK = "remark"


class Chunk(NamedTuple):
    """Holds bytes as they were printed. A chunk of the stream `gap` has only the number that were `dropped`."""

    stream: str
    time: float | None
    data: bytes
    dropped: int = 0


def remark(sentence: str) -> Chunk:
    """Puts a sentence of sup's own between a task's chunks. The API never returns one."""
    return Chunk(REMARK, None, sentence.encode(errors="replace"))


@dataclass(kw_only=True)
class Output:
    """Holds some of a task's output as text. docs/api.md says what each field means."""

    id: str
    status: str
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    dropped_bytes: int
    events: list[Json] | None
    cursor: str
    values: dict[str, str] = field(default_factory=dict)


# This is the name of a field of `Output`, with some of its text or with one event.
Piece = tuple[str, str | Json]


def empty_output(task: Task) -> Output:
    return Output(
        id=task.id,
        status=task.status,
        exit_code=task.exit_code,
        signal=task.signal,
        stdout="",
        stderr="",
        dropped_bytes=0,
        events=None,
        cursor="",
        values=task.values,
    )


def _filled(output: Output, pieces: Iterable[Piece]) -> Output:
    parts = defaultdict[str, list[Any]](list)
    for name, part in pieces:
        parts[name].append(part)
    output.stdout, output.stderr = "".join(parts["stdout"]), "".join(parts["stderr"])
    if output.events is not None:
        output.events = parts["events"]
    return output


class OutputCursor(NamedTuple):
    """Holds a place in the log, and for each stream the bytes before it that only start a character."""

    place: LogPlace
    unfinished: tuple[bytes, bytes] = (b"", b"")

    def encode(self, task: Task) -> str:
        return ".".join(
            [task.id, *(f"{number:x}" for number in self.place), *(part.hex() for part in self.unfinished)]
        )

    @classmethod
    def decode(cls, text: str | None, task: Task) -> "OutputCursor":
        if not text:
            return cls(LogPlace())
        try:
            owner, position, segment, offset, stdout, stderr = text.split(".")
            place = LogPlace(int(position, 16), int(segment, 16), int(offset, 16))
            if owner == task.id and all(0 <= number < 2**62 for number in place):
                return cls(place, (bytes.fromhex(stdout), bytes.fromhex(stderr)))
        except ValueError:
            pass
        raise SupError(
            Code.INVALID, f"{text[:80]!r} is not a cursor of {task.id}; pass one that its output returned"
        )


def chosen_streams(stream: str | None) -> list[Stream]:
    if stream is not None and stream not in STREAMS:
        raise SupError(Code.INVALID, f"{stream!r} is not a stream; there are stdout and stderr")
    return [STREAMS[stream]] if stream else list(STREAMS.values())


class OutputReader(ABC):
    """Reads a task's output, and keeps its place between reads."""

    wake_at: float | None = None  # A follower is to read again at this monotonic time, news or not.

    @abstractmethod
    def more(self, is_awaited: bool = False) -> Iterator[Chunk]:
        """Yields the output so far, and at each further call what has come since."""

    def more_to_search(self) -> Iterator[Chunk]:
        return self.more()

    @abstractmethod
    def rest(self, has_followed: bool) -> Iterator[Chunk]:
        """Yields what was held back for a later read."""

    @abstractmethod
    def pieces(self, output: Output, task: Task, limit: int | None) -> Iterator[Piece]:
        """Yields the text and the events so far, and then sets the other fields of an empty `output`."""

    def text(self, task: Task, limit: int | None) -> Output:
        output = empty_output(task)
        return _filled(output, self.pieces(output, task, limit))


class PrintedReader(OutputReader):
    """Reads what a program has printed."""

    def __init__(
        self,
        log: StoredLog,
        streams: list[Stream],
        start: OutputCursor,
        tail: int | None,
        tail_bytes: int | None,
        is_timed: bool,
    ) -> None:
        if min(tail or 0, tail_bytes or 0) < 0:
            raise SupError(Code.INVALID, "a tail cannot be negative")
        self._streams, self._start, self._is_timed = streams, start, is_timed
        is_tail = tail is not None or tail_bytes is not None
        self._reader = tail_reader(log, streams, tail, tail_bytes) if is_tail else LogReader(log, start.place)
        self._reader.place = max(self._reader.place, start.place)

    def more(self, is_awaited: bool = False) -> Iterator[Chunk]:
        yield from chunks(self._reader, self._streams, is_timed=self._is_timed)
        self._reader.end = None

    def rest(self, has_followed: bool) -> Iterator[Chunk]:
        return iter(())

    def pieces(self, output: Output, task: Task, limit: int | None) -> Iterator[Piece]:
        return text_pieces(output, self._reader, task, self._streams, self._start, limit)


def chunks(
    reader: LogReader, streams: list[Stream], limit: int | None = None, is_timed: bool = False
) -> Iterator[Chunk]:
    for frame in reader.read(streams, limit, joins_lines=not is_timed):
        if isinstance(frame, Gap):
            yield Chunk("gap", None, b"", frame.size)
        else:
            yield Chunk(_NAMES[frame.stream], frame.time, frame.data)


def read_text(
    reader: LogReader, task: Task, streams: list[Stream], start: OutputCursor, limit: int | None
) -> Output:
    output = empty_output(task)
    return _filled(output, text_pieces(output, reader, task, streams, start, limit))


def text_pieces(
    output: Output,
    reader: LogReader,
    task: Task,
    streams: list[Stream],
    start: OutputCursor,
    limit: int | None,
) -> Iterator[Piece]:
    """Decodes what the reader has. A character that is cut short waits in the cursor while more can come."""
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in STREAMS}
    for decoder, unfinished in zip(decoders.values(), start.unfinished, strict=True):
        decoder.setstate((unfinished if reader.place == start.place else b"", 0))
    size = 0

    def finish_characters() -> Iterator[Piece]:
        return ((name, decoder.decode(b"", final=True)) for name, decoder in decoders.items())

    for chunk in chunks(reader, streams, limit):
        size += len(chunk.data)
        if chunk.dropped:
            output.dropped_bytes += chunk.dropped
            yield from finish_characters()
        else:
            yield chunk.stream, decoders[chunk.stream].decode(chunk.data)
    if not task.live and not task.leftovers and (limit is None or size < limit):
        yield from finish_characters()
    stdout, stderr = (decoder.getstate()[0] for decoder in decoders.values())
    output.cursor = OutputCursor(reader.place, (stdout, stderr)).encode(task)
