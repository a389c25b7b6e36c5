"""Reads one task's log from disk. The supervisor is asked only to say when there is more."""

import codecs
import contextlib
import time
from collections.abc import Iterator, Sequence

from sup.protocol.agent.events import PlainEvent
from sup.protocol.agent.summary import ConversationSummary
from sup.protocol.errors import Code, SupError
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, Gap, LogReader, Place, end_of, tail_reader
from sup.protocol.requests import Follow
from sup.protocol.task import Task, task_number
from sup.protocol.taskfiles import TaskFiles
from sup.protocol.units import counted
from sup.supervisor.client.connection import Connection, StartPolicy, SupervisorStopped
from sup.supervisor.client.log import conversation, scrollback
from sup.supervisor.client.log.narration import Narrator, narrate_tail, seconds_of
from sup.supervisor.client.log.output import (
    STREAMS,
    Chunk,
    Cursor,
    Output,
    chosen_streams,
    chunks,
    open_reader,
    read_text,
)


class TaskLog:
    """Reads a task's output or conversation. It alone knows the task's directory, so front ends never do."""

    def __init__(self, connection: Connection, task: Task, attempt: int | None = None) -> None:
        self._connection = connection
        self.task = task  # Following keeps this up to date.
        self._directory = connection.home.task_directory(task_number(task.id) or 0)
        self.deadline: float | None = None  # Following gives up at this monotonic time.
        self._first, self._end = (0, None) if attempt is None else self._bounds_of(attempt)

    def _bounds_of(self, attempt: int) -> tuple[int, int | None]:
        """Gives the positions at which an attempt's output starts and, unless it is the latest, ends."""
        if not 1 <= attempt <= self.task.attempt:
            raise SupError(Code.NOT_FOUND, f"{self.task.id} has had {counted(self.task.attempt, 'attempt')}")
        marks = [TaskFiles(self._directory, number).read_mark() for number in (attempt, attempt + 1)]
        first, end = (None if mark is None else mark.log_start or 0 for mark in marks)
        return self.end_position() if first is None else first, end

    def _cursor(self, cursor: str | None) -> Cursor:
        return max(Cursor.decode(cursor, self.task), Cursor(Place(self._first)))

    def _reader(
        self, streams: list[Stream], start: Cursor, tail: int | None, tail_bytes: int | None
    ) -> LogReader:
        if self._end is not None and (tail, tail_bytes) != (None, None):
            raise SupError(Code.INVALID, "a tail is of the latest attempt; leave out one of the two")
        reader = open_reader(self._directory, streams, start, tail, tail_bytes)
        reader.end = reader.end if self._end is None else self._end
        return reader

    def _is_narrated(self, stream: str | None) -> bool:
        """Says whether the conversation is wanted, which stands in for an agent's stdout."""
        return self.task.type == "agent" and Stream.STDOUT in chosen_streams(stream)

    def text(self, stream: str | None, cursor: str | None, tail: int | None, limit: int | None) -> Output:
        """Reads the output as text, for `Client.output`."""
        streams, start = chosen_streams(stream), self._cursor(cursor)
        if not self._is_narrated(stream):
            return read_text(self._reader(streams, start, tail, None), self.task, streams, start, limit)
        narrator, told = self._narrator(start, tail)
        size = 0
        for event, text in narrator.read():
            told.append((event, text))
            if limit is not None and (size := size + len(text)) >= limit:
                break
        errors = [Stream.STDERR] if stream is None and tail is None else []
        end = narrator.reader.place
        reader = LogReader(self._directory, start.place if errors else end, end.position)
        output = read_text(reader, self.task, errors, start, None)
        output.stdout, output.events = "".join(text for _, text in told), [event for event, _ in told]
        return output

    def excerpt(self, cursor: str | None, room: int) -> Output:
        """Reads the beginning and the end of what came after the cursor, but not what lies between."""
        streams, start, end = chosen_streams(None), Cursor.decode(cursor, self.task), end_of(self._directory)

        def read(reader: LogReader, wanted: list[Stream], limit: int | None) -> Output:
            reader.end = end.position
            return read_text(reader, self.task, wanted, start, limit)

        reader = LogReader(self._directory, start.place)
        whole = read(reader, streams, room)
        if reader.place.position >= end.position:
            return whole
        head = LogReader(self._directory, start.place)
        output = read(head, streams, room // 2)
        output.dropped_bytes += end.position - head.place.position
        unfinished = []
        for name, stream in STREAMS.items():
            tail = tail_reader(self._directory, [stream], None, room // 2)
            tail.place, tail.end = max(tail.place, head.place), min(tail.end or 0, end.position)
            data = b"".join(chunk.data for chunk in chunks(tail, [stream], room))
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            cut = "\n[…]\n" if len(data) >= room // 2 else ""
            setattr(output, name, getattr(output, name) + cut + decoder.decode(data))
            unfinished.append(decoder.getstate()[0])
            output.dropped_bytes -= len(data)
        output.cursor = Cursor(end, (unfinished[0], unfinished[1])).encode(self.task)
        return output

    def both_ends(self, size: int) -> tuple[bytes, bytes, str]:
        """Gives the first and the last bytes of stdout, which do not overlap, and the cursor after them."""
        tail = tail_reader(self._directory, [Stream.STDOUT], None, size)
        head = LogReader(self._directory, None, tail.place.position)
        first, last = (
            b"".join(chunk.data for chunk in chunks(reader, [Stream.STDOUT], size)) for reader in (head, tail)
        )
        return first, last, Cursor(tail.place).encode(self.task)

    def has_more_after(self, cursor: str) -> bool:
        return Cursor.decode(cursor, self.task).place.position < self.end_position()

    def chunks(
        self, stream: str | None, cursor: str | None, tail: int | None, tail_bytes: int | None, follow: bool
    ) -> Iterator[Chunk]:
        """Yields the raw output, for `Client.stream`."""
        if self._is_narrated(stream):
            for event, text in self.narration(cursor, tail, follow):
                if text:
                    yield Chunk("stdout", seconds_of(event), text.encode())
            return
        streams = chosen_streams(stream)
        reader = self._reader(streams, self._cursor(cursor), tail, tail_bytes)
        if not follow:
            yield from chunks(reader, streams)
            return
        reader.end = self._end
        for _ in self.changes():
            yield from chunks(reader, streams)

    def narration(
        self, cursor: str | None, tail: int | None, follow: bool
    ) -> Iterator[tuple[PlainEvent, str]]:
        """Yields each of an agent's events with the text that it adds to the conversation."""
        narrator, told = self._narrator(self._cursor(cursor), tail)
        yield from told
        if follow:
            for _ in self.changes():
                yield from narrator.read()
        elif tail is None:
            yield from narrator.read()

    def _narrator(self, start: Cursor, tail: int | None) -> tuple[Narrator, list[tuple[PlainEvent, str]]]:
        if tail is None:
            return Narrator(LogReader(self._directory, start.place, self._end)), []
        return narrate_tail(self._directory, max(tail, 0), start.place)

    def changes(self, with_leftovers: bool = False) -> Iterator[None]:
        """Yields at once, then whenever the log may have grown, and for the last time after the task's end.

        With `with_leftovers`, it goes on for as long as the task's leftover processes can write.
        """
        while True:
            # The position is taken before the caller reads, so that what is written meanwhile ends the next wait.
            position = self.end_position()
            yield
            task = self.task
            can_grow = task.live or (with_leftovers and task.leftovers)
            if not can_grow or self._end is not None:
                return
            if self.deadline is not None and time.monotonic() > self.deadline:
                raise SupError(Code.TIMEOUT, "the wait timed out")
            with contextlib.suppress(SupervisorStopped):
                request = Follow(task.id, position, task.status, task.detail)
                self.task = self._connection.call(request, StartPolicy.FOLLOWING, self.deadline)

    def answer(self, prompt_id: str | None = None) -> str:
        """Gives an agent's answer to a prompt, by default to the latest."""
        if self.task.type != "agent":
            raise SupError(
                Code.UNSUPPORTED, f"{self.task.id} is a shell task, and only an agent has an answer"
            )
        return conversation.answer_to(self._directory, prompt_id)

    def conversation(self) -> ConversationSummary:
        """Gives an agent's present state, as `sup show --json` prints it."""
        return conversation.present_state(self._directory, self.task)

    def latest_text(self, length: int) -> str:
        """Gives the end of what an agent said last."""
        return conversation.latest_text(self._directory, length)

    # A viewer that stays open reads by position, with the methods below. Each costs the same for any log.

    def end_position(self) -> int:
        return end_of(self._directory).position

    def attempt_start(self, attempt: int) -> int | None:
        """Gives the position at which an attempt's output starts, or None if the attempt has not started."""
        mark = TaskFiles(self._directory, attempt).read_mark()
        return mark.log_start if mark else None

    def printed_tail_start(self, lines: int, size: int) -> Place:
        """Finds where the last `lines` lines start, or the last `size` bytes if those are fewer."""
        return tail_reader(self._directory, scrollback.PRINTED, lines, size).place

    def printed_after(self, place: Place, size: int) -> tuple[Sequence[Frame | Gap], Place]:
        """Reads at most `size` bytes of stdout and stderr, and gives the place that follows them."""
        reader = LogReader(self._directory, place)
        return list(reader.read(scrollback.PRINTED, size)), reader.place

    def printed_before(self, position: int, size: int) -> tuple[int, Sequence[Frame | Gap]]:
        """Reads about `size` bytes of whole lines, or a gap, up to a position, and says where they start."""
        return scrollback.printed_before(self._directory, position, size)

    def conversation_tail(self, events: int) -> tuple[Place, int]:
        """Finds where to read from for at least so many events, and the position from which messages are whole."""
        return scrollback.conversation_tail(self._directory, events)

    def events_from(self, place: Place) -> scrollback.EventReader:
        return scrollback.EventReader(LogReader(self._directory, place))
