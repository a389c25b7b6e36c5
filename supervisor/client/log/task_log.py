"""Reads one task's log from disk. The supervisor is asked only to say when there is more.

The code for conversations is imported only for an agent, since it would slow every command that reads a log.
"""

import codecs
import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sup.protocol.errors import Code, SupError, tell_user
from sup.protocol.files import Directory
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import (
    LogPlace,
    LogReader,
    StoredLog,
    end_of,
    least_end,
    obstacle_to_reading,
    short_log,
    tail_reader,
)
from sup.protocol.messages.queries import Get
from sup.protocol.task import Reason, Ref, Status, Task, reference, task_number
from sup.protocol.taskfiles import History
from sup.protocol.text import counted
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.following import Follower
from sup.supervisor.client.log import attempts
from sup.supervisor.client.log.attempts import ALL, AttemptChoice
from sup.supervisor.client.log.output import (
    REMARK,
    STREAMS,
    Chunk,
    Output,
    OutputCursor,
    OutputReader,
    PrintedReader,
    chosen_streams,
    chunks,
    read_text,
    remark,
)
from sup.supervisor.client.queries import get
from sup.supervisor.display.wording import between_attempts_words, ending_of

if TYPE_CHECKING:
    from sup.protocol.agent.transcript import Transcript


class TaskLog:
    """Reads a task's output or conversation. It alone knows the task's directory, so front ends never do."""

    def __init__(self, connection: Connection, task: Task, attempt: AttemptChoice = None) -> None:
        self._connection = connection
        self.stored = StoredLog(connection.home.task_directory(task_number(task.id) or 0))
        self._history = History(Directory(self.stored.directory))
        self._choice = ALL if attempt is None and task.type == "agent" else attempts.parse_attempt(attempt)
        self.update(task)
        if task.log_end is None and task.started_at and not (task.live or task.leftovers):
            # A worker of 0.1 noted no end, but what it left still shows some losses.
            dropped = task.dropped_bytes if task.type == "shell" else 0
            self.stored.reported_end = max(least_end(self.stored), dropped)
        # A follower is in this attempt, and has been told of the end of that one.
        (self.attempt, start), self._told_end = attempts.latest_beginning(self._history, task), 0
        if self._choice is None:
            self.stored.first = start
            if task.live:
                self._stop_at_next_attempt()
            elif self.stored.held is None and (
                later := attempts.beginning_of(self._history, task.attempt + 1)
            ):
                self.stored.until = later.position
        elif self._choice != ALL:
            if not 1 <= self._choice <= task.attempt:
                raise SupError(Code.NOT_FOUND, f"{task.id} has had {counted(task.attempt, 'attempt')}")
            self.attempt = self._choice
            self._keep_to_attempt()

    def update(self, task: Task) -> None:
        """Takes in a newer record of the task. Following does that by itself."""
        self.task = task
        self.stored.reported_end = max(self.stored.reported_end, task.log_end or 0)
        self.stored.held = short_log(self.stored, task.attempt) if _is_end_known(task) else None

    def _keep_to_attempt(self) -> bool:
        """Bounds the log by the output so far of an attempt chosen by number, and says whether the next has begun."""
        if not isinstance(self._choice, int):
            return False
        end = self._present_end()
        first, following = (
            attempts.start_from(self._history, self.task, self._choice + step) for step in (0, 1)
        )
        self.stored.first = end if first is None else first
        self.stored.until = end if following is None else following
        return following is not None

    def _stop_at_next_attempt(self) -> attempts.Beginning | None:
        end = self._present_end()
        following = attempts.next_beginning(self._history, self.task, self.attempt)
        self.stored.until = following.position if following else end
        return following

    def _present_end(self) -> int:
        """Gives the end of the whole log. Take it before the marks, because an attempt is marked before it prints."""
        stored = self.stored
        return end_of(StoredLog(stored.directory, stored.reported_end, held=stored.held)).position

    def skip_to_attempt(self, attempt: int) -> bool:
        """Leaves out all that came before an attempt, or says that it is not known to have begun."""
        start = attempts.next_beginning(self._history, self.task, attempt - 1)
        if start:
            self.attempt, self.stored.first = start
        return start is not None

    def choice_words(self, way_to_all: str | None = None) -> str | None:
        """Says which attempt is read, if the reader has chosen none and the task has others."""
        return attempts.choice_words(self.task, self.attempt, way_to_all) if self._choice is None else None

    def _start_at(self, cursor: str | None) -> OutputCursor:
        if cursor and self._choice is None:
            # Whoever reads on from a cursor must not lose the last words of an attempt.
            self._choice, self.stored.first, self.stored.until = ALL, 0, None
        first = OutputCursor(LogPlace(self.stored.first))
        return max(OutputCursor.decode(cursor, self.task), first) if cursor else first

    def begins_again_after(self, cursor: str) -> bool:
        start = self.attempt_start(self.attempt) or 0
        return self.attempt > 1 and start >= OutputCursor.decode(cursor, self.task).place.position

    def unmeasured_loss(self) -> str | None:
        """Words why output is missing, if no gap can stand for it: it may come back, or its size is not known."""
        task = self.task
        if self.stored.held is not None:
            return None
        if obstacle := obstacle_to_reading(self.stored.directory):
            return f"the output of {task.id} cannot be shown: {obstacle}"
        if _is_end_known(task) or self.stored.reported_end or not task.started_at:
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
        is_timed: bool = False,
    ) -> OutputReader:
        """Opens the output after a cursor, or its tail. An agent's conversation stands in for its stdout.

        Only with `is_timed` is a chunk's time that of all its lines.
        """
        self.check_readable()
        streams, start = chosen_streams(stream), self._start_at(cursor)
        if self.task.type == "agent" and Stream.STDOUT in streams:
            from sup.supervisor.client.log.conversation import NarratedReader

            return NarratedReader(self.stored, streams, start, tail, is_whole=cursor is None and tail is None)
        return PrintedReader(self.stored, streams, start, tail, tail_bytes, is_timed)

    def chunks(self, reader: OutputReader, follow: bool = False) -> Iterator[Chunk]:
        """Yields all that the reader has, and with `follow` all that comes until the task has ended."""
        if follow:
            for _ in self.changes(lambda: reader.wake_at):
                yield from self.by_attempts(lambda: reader.more(is_awaited=True))
                self.check_readable()
        else:
            yield from reader.more()
        yield from reader.rest(has_followed=follow)

    def by_attempts(self, more: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
        """Yields what a follower's reader has, with a remark where an attempt has ended and where one begins."""
        if isinstance(self._choice, int):
            yield from more()
            return
        while True:
            following = self._stop_at_next_attempt()
            yield from more()
            self.stored.until = None
            if self.task.awaits_restart and self._told_end < self.task.attempt == self.attempt:
                self._told_end = self.attempt
                yield remark(between_attempts_words(self.task))
            if not following:
                return
            self.attempt = following.attempt
            yield remark(f"{self.task.id} has begun again, as attempt {self.attempt}")

    def excerpt(self, cursor: str | None, room: int) -> Output:
        """Reads the beginning and the end of what came after the cursor, but not what lies between."""
        streams, start, end = chosen_streams(None), self._start_at(cursor), end_of(self.stored)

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
            if not isinstance(self._choice, int):
                self.stored.until = None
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
        start = attempts.beginning_of(self._history, attempt)
        return start.position if start else None


def _is_end_known(task: Task) -> bool:
    return task.log_end is not None and not (task.live or task.leftovers or task.reason == Reason.LOST)


def death_words(task: Task) -> str | None:
    """Words the end of a followed task, unless it has simply done its work. One with a ready test was to stay."""
    is_fine = task.live or (task.status == Status.COMPLETED and task.ready is None)
    return None if is_fine else ending_of(task)


def _tell_choice(log: TaskLog) -> None:
    if words := log.choice_words():
        _tell_once(log.stored.directory, words)


@functools.lru_cache(maxsize=1024)
def _tell_once(directory: str, sentence: str) -> None:
    """Spares a program that polls a task's output the same sentence at each call."""
    tell_user(sentence)


def open_log(connection: Connection, id: Ref, attempt: AttemptChoice = None) -> TaskLog:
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
    attempt: AttemptChoice = None,
) -> Output:
    """Returns the text printed so far: what follows `cursor`, the last `tail` lines, at most `limit` bytes."""
    log = open_log(connection, id, attempt)
    reader = log.read(stream, cursor, tail)
    _tell_choice(log)
    return reader.text(log.task, limit)


def stream(
    connection: Connection,
    id: Ref,
    *,
    stream: str | None = None,
    cursor: str | None = None,
    tail: int | None = None,
    tail_bytes: int | None = None,
    follow: bool = False,
    attempt: AttemptChoice = None,
) -> Iterator[Chunk]:
    """Yields the raw output in order. With `follow`, it goes on until the task has ended."""
    task = connection.call(Get(reference(id)), StartPolicy.AT_FIRST if follow else StartPolicy.ALWAYS)
    log = TaskLog(connection, task, attempt)

    def chunks() -> Iterator[Chunk]:
        reader = log.read(stream, cursor, tail, tail_bytes, is_timed=True)
        _tell_choice(log)
        for chunk in log.chunks(reader, follow):
            if chunk.stream == REMARK:
                tell_user(chunk.data.decode())
            else:
                yield chunk
        if task.live and (words := death_words(log.task)):
            tell_user(words)

    return chunks()


def result(connection: Connection, id: Ref) -> str:
    """Returns an agent's last answer."""
    return open_log(connection, id).answer()
