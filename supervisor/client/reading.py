"""Reads one task's log from disk. The supervisor is asked only to say when there is more."""

import codecs
import contextlib
from collections.abc import Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.logformat import Stream
from sup.protocol.logreader import LogReader, end_of, tail_reader
from sup.protocol.shapes import Json
from sup.protocol.task import Task, task_number
from sup.supervisor.client.connection import Connection, SupervisorStopped, Wake
from sup.supervisor.client.conversation import Narrator, answer_to, narrate_tail, present_state, seconds_of
from sup.supervisor.client.output import (
    STREAMS,
    Chunk,
    Cursor,
    Output,
    chosen_streams,
    chunks,
    open_reader,
    read_text,
)


class Reading:
    def __init__(self, connection: Connection, task: Task) -> None:
        self._connection = connection
        self.task = task  # kept up to date while following
        self.directory = connection.home.task_directory(task_number(task.id) or 0)

    def _is_narrated(self, stream: str | None) -> bool:
        """An agent's stdout is its conversation, told as text."""
        return self.task.type == "agent" and Stream.STDOUT in chosen_streams(stream)

    def text(self, stream: str | None, cursor: str | None, tail: int | None, limit: int | None) -> Output:
        streams, start = chosen_streams(stream), Cursor.decode(cursor, self.task)
        if not self._is_narrated(stream):
            return read_text(
                open_reader(self.directory, streams, start, tail, None), self.task, streams, start, limit
            )
        narrator, told = self._narrator(start, tail)
        size = 0
        for event, text in narrator.read():
            told.append((event, text))
            if limit is not None and (size := size + len(text)) >= limit:
                break
        errors = [Stream.STDERR] if stream is None and tail is None else []
        end = narrator.reader.place
        reader = LogReader(self.directory, start.place if errors else end, end.position)
        output = read_text(reader, self.task, errors, start, None)
        output.stdout, output.events = "".join(text for _, text in told), [event for event, _ in told]
        return output

    def excerpt(self, cursor: str | None, room: int) -> Output:
        """The beginning and the end of what came after the cursor, without reading what lies between."""
        streams, start, end = chosen_streams(None), Cursor.decode(cursor, self.task), end_of(self.directory)

        def read(reader: LogReader, wanted: list[Stream], limit: int | None) -> Output:
            reader.end = end.position
            return read_text(reader, self.task, wanted, start, limit)

        whole = read(reader := LogReader(self.directory, start.place), streams, room)
        if reader.place.position >= end.position:
            return whole
        output = read(head := LogReader(self.directory, start.place), streams, room // 2)
        output.dropped_bytes += end.position - head.place.position
        unfinished = []
        for name, stream in STREAMS.items():
            tail = tail_reader(self.directory, [stream], None, room // 2)
            tail.place, tail.end = max(tail.place, head.place), min(tail.end or 0, end.position)
            data = b"".join(chunk.data for chunk in chunks(tail, [stream], room))
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            cut = "\n[…]\n" if len(data) >= room // 2 else ""
            setattr(output, name, getattr(output, name) + cut + decoder.decode(data))
            unfinished.append(decoder.getstate()[0])
            output.dropped_bytes -= len(data)
        output.cursor = Cursor(end, (unfinished[0], unfinished[1])).encode(self.task)
        return output

    def has_more_after(self, cursor: str) -> bool:
        return Cursor.decode(cursor, self.task).place.position < end_of(self.directory).position

    def chunks(
        self, stream: str | None, cursor: str | None, tail: int | None, tail_bytes: int | None, follow: bool
    ) -> Iterator[Chunk]:
        if self._is_narrated(stream):
            for event, text in self.narration(cursor, tail, follow):
                if text:
                    yield Chunk("stdout", seconds_of(event), text.encode())
            return
        streams = chosen_streams(stream)
        reader = open_reader(self.directory, streams, Cursor.decode(cursor, self.task), tail, tail_bytes)
        if follow:
            reader.end = None
        for _ in self.growth(reader, follow):
            yield from chunks(reader, streams)

    def narration(self, cursor: str | None, tail: int | None, follow: bool) -> Iterator[tuple[Json, str]]:
        narrator, told = self._narrator(Cursor.decode(cursor, self.task), tail)
        yield from told
        if follow or tail is None:
            for _ in self.growth(narrator.reader, follow):
                yield from narrator.read()

    def _narrator(self, start: Cursor, tail: int | None) -> tuple[Narrator, list[tuple[Json, str]]]:
        if tail is None:
            return Narrator(LogReader(self.directory, start.place)), []
        return narrate_tail(self.directory, max(tail, 0), start.place)

    def growth(self, reader: LogReader, follow: bool) -> Iterator[None]:
        """Yields whenever there may be more to read, and for the last time after the task's end."""
        yield
        while follow and (task := self.task).live:
            seen = {"position": reader.place.position, "status": task.status, "detail": task.detail}
            with contextlib.suppress(SupervisorStopped):
                self.task = Task(**self._connection.call("follow", Wake.FOLLOWING, id=task.id, **seen))
            yield

    def answer(self, prompt_id: str | None = None) -> str:
        if self.task.type != "agent":
            raise SupError(
                Code.UNSUPPORTED, f"{self.task.id} is a shell task, and only an agent has an answer"
            )
        return answer_to(self.directory, prompt_id)

    def conversation(self) -> Json:
        return present_state(self.directory, self.task)
