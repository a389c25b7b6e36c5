"""Reads one task's log from disk. The supervisor is asked only to say when there is more.

The code for conversations is imported only for an agent, since it would slow every command that reads a log.
"""

import codecs
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import (
    LogPlace,
    LogReader,
    StoredLog,
    end_of,
    least_end,
    obstacle_to_reading,
    tail_reader,
)
from sup.protocol.messages.queries import Get
from sup.protocol.task import Reason, Ref, Task, reference, task_number
from sup.protocol.taskfiles import NEVER_RAN, History
from sup.protocol.text import counted
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.following import Follower
from sup.supervisor.client.log.output import (
    STREAMS,
    Chunk,
    Output,
    OutputCursor,
    OutputReader,
    PrintedReader,
    chosen_streams,
    chunks,
    read_text,
)
from sup.supervisor.client.queries import get

if TYPE_CHECKING:
    from sup.protocol.agent.transcript import Transcript


class TaskLog:
    """Reads a task's output or conversation. It alone knows the task's directory, so front ends never do."""

    def __init__(self, connection: Connection, task: Task, attempt: int | None = None) -> None:
        self._connection = connection
        self.stored = StoredLog(connection.home.task_directory(task_number(task.id) or 0))
        self._history = History(Directory(self.stored.directory))
        self._attempt = attempt
        self.update(task)
        if task.log_end is None and task.started_at and not (task.live or task.leftovers):
            # A worker of 0.1 noted no end, but what it left still shows some losses.
            dropped = task.dropped_bytes if task.type == "shell" else 0
            self.stored.reported_end = max(least_end(self.stored), dropped)
        if attempt is not None and not 1 <= attempt <= task.attempt:
            raise SupError(Code.NOT_FOUND, f"{task.id} has had {counted(task.attempt, 'attempt')}")
        self._keep_to_attempt()

    def update(self, task: Task) -> None:
        """Takes in a newer record of the task. Following does that by itself."""
        self.task = task
        self.stored.reported_end = max(self.stored.reported_end, task.log_end or 0)

    def _keep_to_attempt(self) -> bool:
        """Bounds the log by the chosen attempt's output so far, and says whether a later attempt has begun."""
        if self._attempt is None:
            return False
        # The end is taken first, because an attempt is marked before it prints.
        end = end_of(StoredLog(self.stored.directory, self.stored.reported_end)).position
        first, following = self._start_from(self._attempt), self._start_from(self._attempt + 1)
        self.stored.first = end if first is None else first
        self.stored.until = end if following is None else following
        return following is not None

    def _start_from(self, attempt: int) -> int | None:
        """Gives the position at which output starts from this attempt on, or None if it is yet to start."""
        while (start := self._history.log_start(attempt)) == NEVER_RAN:
            attempt += 1
        if start is None and attempt < self.task.attempt + bool(self.task.started_at):
            raise SupError(
                Code.NOT_FOUND,
                f"it is no longer known where attempt {attempt} of {self.task.id} starts; ask for all attempts",
            )
        return start

    def unmeasured_loss(self) -> str | None:
        """Words why output is missing, if no gap can stand for it: it may come back, or its size is not known."""
        task = self.task
        if obstacle := obstacle_to_reading(self.stored.directory):
            return f"the output of {task.id} cannot be shown: {obstacle}"
        is_end_known = task.log_end is not None and not (
            task.live or task.leftovers or task.reason == Reason.LOST
        )
        if is_end_known or self.stored.reported_end or not task.started_at:
            return None
        try:
            names = os.listdir(self.stored.directory)
        except OSError as error:
            if not os.path.exists(self._connection.home.path):
                return self._connection.home.deleted_error().message
            if isinstance(error, FileNotFoundError):
                return f"the output of {task.id} is missing: {self.stored.directory} was deleted"
            return (
                f"the output of {task.id} is missing: cannot read {self.stored.directory}: {error.strerror}"
            )
        # A task that has started has a start mark, even if it has printed nothing. A far one has only its token here.
        if any(name.startswith(("token." if task.is_far else "started.", "log")) for name in names):
            return None
        return f"the output of {task.id} is missing: the files in {self.stored.directory} were deleted"

    def check_readable(self) -> None:
        if loss := self.unmeasured_loss():
            raise SupError(Code.STORAGE, loss, self.task)

    def read(
        self,
        stream: str | None = None,
        cursor: str | None = None,
        tail: int | None = None,
        tail_bytes: int | None = None,
    ) -> OutputReader:
        """Opens the output after a cursor, or its tail. An agent's conversation stands in for its stdout."""
        self.check_readable()
        streams, start = (
            chosen_streams(stream),
            max(OutputCursor.decode(cursor, self.task), OutputCursor(LogPlace(self.stored.first))),
        )
        if self.task.type == "agent" and Stream.STDOUT in streams:
            from sup.supervisor.client.log.conversation import NarratedReader

            return NarratedReader(self.stored, streams, start, tail, is_whole=cursor is None and tail is None)
        return PrintedReader(self.stored, streams, start, tail, tail_bytes)

    def chunks(self, reader: OutputReader, follow: bool = False) -> Iterator[Chunk]:
        """Yields all that the reader has, and with `follow` all that comes until the task has ended."""
        for _ in self.changes(lambda: reader.wake_at) if follow else [None]:
            yield from reader.more(is_awaited=follow)
            if follow:
                self.check_readable()
        yield from reader.rest(has_followed=follow)

    def excerpt(self, cursor: str | None, room: int) -> Output:
        """Reads the beginning and the end of what came after the cursor, but not what lies between."""
        streams, start, end = (
            chosen_streams(None),
            OutputCursor.decode(cursor, self.task),
            end_of(self.stored),
        )

        def read(reader: LogReader, wanted: list[Stream], limit: int | None) -> Output:
            reader.end = end.position
            return read_text(reader, self.task, wanted, start, limit)

        reader = LogReader(self.stored, start.place)
        whole = read(reader, streams, room)
        if reader.place.position >= end.position:
            return whole
        head = LogReader(self.stored, start.place)
        output = read(head, streams, room // 2)
        output.dropped_bytes += end.position - head.place.position
        unfinished = []
        for name, stream in STREAMS.items():
            tail = tail_reader(self.stored, [stream], None, room // 2)
            tail.place, tail.end = max(tail.place, head.place), min(tail.end or 0, end.position)
            data = b"".join(chunk.data for chunk in chunks(tail, [stream], room))
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            cut = "\n[…]\n" if len(data) >= room // 2 else ""
            setattr(output, name, getattr(output, name) + cut + decoder.decode(data))
            unfinished.append(decoder.getstate()[0])
            output.dropped_bytes -= len(data)
        output.cursor = OutputCursor(end, (unfinished[0], unfinished[1])).encode(self.task)
        return output

    def both_ends(self, size: int) -> tuple[bytes, bytes, str]:
        """Gives the first and the last bytes of stdout, which do not overlap, and the cursor after them."""
        tail = tail_reader(self.stored, [Stream.STDOUT], None, size)
        head = LogReader(self.stored, None, tail.place.position)
        first, last = (
            b"".join(chunk.data for chunk in chunks(reader, [Stream.STDOUT], size)) for reader in (head, tail)
        )
        return first, last, OutputCursor(tail.place).encode(self.task)

    def has_more_after(self, cursor: str) -> bool:
        return OutputCursor.decode(cursor, self.task).place.position < self.end_position()

    def changes(
        self, wake_at: Callable[[], float | None] = lambda: None, with_leftovers: bool = False
    ) -> Iterator[None]:
        """Yields at once, then whenever the log may have grown, and for the last time after the task's end.

        It also yields at the monotonic time that `wake_at` gives. With `with_leftovers`, it goes on for as long as
        the task's leftover processes can write.
        """
        follower = Follower(self._connection, since=None)
        while True:
            is_attempt_over = self._keep_to_attempt()
            # The position is taken before the caller reads, so that what is written meanwhile ends the next wait.
            position = self.end_position()
            yield
            task = self.task
            if is_attempt_over or not (task.live or (with_leftovers and task.leftovers)):
                return
            if changes := follower.next([(task, position)], wake_at()):
                if changes.removed:
                    raise SupError(Code.NOT_FOUND, f"{task.id} was removed")
                self.update(changes.tasks[0] if changes.tasks else task)

    def answer(self, prompt_id: str | None = None) -> str:
        """Gives an agent's answer to a prompt, by default to the latest."""
        if self.task.type != "agent":
            raise SupError(
                Code.UNSUPPORTED, f"{self.task.id} is a shell task, and only an agent has an answer"
            )
        self.check_readable()
        from sup.supervisor.client.log.conversation import answer_to

        return answer_to(self.stored, prompt_id)

    def transcript(self) -> "Transcript":
        """Gives all of an agent's present state."""
        from sup.supervisor.client.log.conversation import present_state

        return present_state(self.stored, self.task)

    def latest_text(self, length: int) -> str:
        """Gives the end of what an agent said last."""
        from sup.supervisor.client.log.conversation import latest_text

        return latest_text(self.stored, length)

    def end_position(self) -> int:
        return end_of(self.stored).position

    def attempt_start(self, attempt: int) -> int | None:
        """Gives the position at which an attempt's output starts, or None if the attempt has not started."""
        start = self._history.log_start(attempt)
        return None if start == NEVER_RAN else start


def open_log(connection: Connection, id: Ref, attempt: int | None = None) -> TaskLog:
    """Opens a task's log, or the part of it that one attempt wrote."""
    # The record is read first: if the task has ended by now, the log read after it is whole.
    return TaskLog(connection, get(connection, id), attempt)


def output(
    connection: Connection,
    id: Ref,
    *,
    stream: str | None = None,
    cursor: str | None = None,
    tail: int | None = None,
    limit: int | None = None,
    attempt: int | None = None,
) -> Output:
    """Returns the text printed so far: what follows `cursor`, the last `tail` lines, at most `limit` bytes."""
    log = open_log(connection, id, attempt)
    return log.read(stream, cursor, tail).text(log.task, limit)


def stream(
    connection: Connection,
    id: Ref,
    *,
    stream: str | None = None,
    cursor: str | None = None,
    tail: int | None = None,
    tail_bytes: int | None = None,
    follow: bool = False,
) -> Iterator[Chunk]:
    """Yields the raw output in order. With `follow`, it goes on until the task has ended."""
    task = connection.call(Get(reference(id)), StartPolicy.AT_FIRST if follow else StartPolicy.ALWAYS)
    log = TaskLog(connection, task)

    def chunks() -> Iterator[Chunk]:
        yield from log.chunks(log.read(stream, cursor, tail, tail_bytes), follow)

    return chunks()


def result(connection: Connection, id: Ref) -> str:
    """Returns an agent's last answer."""
    return open_log(connection, id).answer()
