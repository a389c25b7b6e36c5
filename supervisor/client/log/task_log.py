"""Reads one task's log from disk. The supervisor is asked only to say when there is more."""

import codecs
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence

from sup.protocol.agent.events import Note, PlainEvent, Prompt
from sup.protocol.agent.summary import ConversationSummary, summarize
from sup.protocol.agent.transcript import Transcript
from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory
from sup.protocol.history import NEVER_RAN, History
from sup.protocol.lifecycle import Reason
from sup.protocol.log.format import Stream
from sup.protocol.log.obstacles import obstacle_to_reading
from sup.protocol.log.reader import Frame, Gap, LogReader, Place, StoredLog, end_of, least_end, tail_reader
from sup.protocol.requests import Follow
from sup.protocol.task import Task, task_number
from sup.protocol.units import counted
from sup.supervisor.client.connection import Connection, StartPolicy, SupervisorStopped
from sup.supervisor.client.log import conversation, scrollback
from sup.supervisor.client.log.narration import Narrator, narrate_tail, time_of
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

_FRUITLESS_WAITS = 5
_PAUSE_WHEN_FRUITLESS = 0.1


class TaskLog:
    """Reads a task's output or conversation. It alone knows the task's directory, so front ends never do."""

    def __init__(self, connection: Connection, task: Task, attempt: int | None = None) -> None:
        self._connection = connection
        self._log = StoredLog(connection.home.task_directory(task_number(task.id) or 0))
        self._history = History(Directory(self._log.directory))
        self._attempt = attempt
        self.deadline: float | None = None  # Following gives up at this monotonic time.
        self.wake_at: float | None = None  # Following yields at this monotonic time, even if nothing is new.
        self.update(task)
        if task.log_end is None and task.started_at and not (task.live or task.leftovers):
            # A worker of 0.1 noted no end, but what it left still shows some losses.
            dropped = task.dropped_bytes if task.type == "shell" else 0
            self._log.reported_end = max(least_end(self._log), dropped)
        if attempt is not None and not 1 <= attempt <= task.attempt:
            raise SupError(Code.NOT_FOUND, f"{task.id} has had {counted(task.attempt, 'attempt')}")
        self._keep_to_attempt()

    def update(self, task: Task) -> None:
        """Takes in a newer record of the task. Following does that by itself."""
        self.task = task
        self._log.reported_end = max(self._log.reported_end, task.log_end or 0)

    def _keep_to_attempt(self) -> bool:
        """Bounds the log by the chosen attempt's output so far, and says whether a later attempt has begun."""
        if self._attempt is None:
            return False
        # The end is taken first, because an attempt is marked before it prints.
        end = end_of(StoredLog(self._log.directory, self._log.reported_end)).position
        first, following = self._start_from(self._attempt), self._start_from(self._attempt + 1)
        self._log.first = end if first is None else first
        self._log.until = end if following is None else following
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
        if obstacle := obstacle_to_reading(self._log.directory):
            return f"the output of {task.id} cannot be shown: {obstacle}"
        is_end_known = task.log_end is not None and not (
            task.live or task.leftovers or task.reason == Reason.LOST
        )
        if is_end_known or self._log.reported_end or not task.started_at:
            return None
        try:
            names = os.listdir(self._log.directory)
        except OSError as error:
            if not os.path.exists(self._connection.home.path):
                return self._connection.home.deleted_error().message
            if isinstance(error, FileNotFoundError):
                return f"the output of {task.id} is missing: {self._log.directory} was deleted"
            return f"the output of {task.id} is missing: cannot read {self._log.directory}: {error.strerror}"
        # A task that has started has a start mark, even if it has printed nothing. A far one has only its token here.
        if any(name.startswith(("token." if task.is_far else "started.", "log")) for name in names):
            return None
        return f"the output of {task.id} is missing: the files in {self._log.directory} were deleted"

    def _check_readable(self) -> None:
        if loss := self.unmeasured_loss():
            raise SupError(Code.STORAGE, loss, self.task)

    def _cursor(self, cursor: str | None) -> Cursor:
        self._check_readable()
        return max(Cursor.decode(cursor, self.task), Cursor(Place(self._log.first)))

    def _is_narrated(self, stream: str | None) -> bool:
        """Says whether the conversation is wanted, which stands in for an agent's stdout."""
        return self.task.type == "agent" and Stream.STDOUT in chosen_streams(stream)

    def text(self, stream: str | None, cursor: str | None, tail: int | None, limit: int | None) -> Output:
        """Reads the output as text, for `Client.output`."""
        streams, start = chosen_streams(stream), self._cursor(cursor)
        if not self._is_narrated(stream):
            return read_text(
                open_reader(self._log, streams, start, tail, None), self.task, streams, start, limit
            )
        narrator, told = self._narrator(start, tail)
        size = 0
        for event, text in narrator.read():
            told.append((event, text))
            if limit is not None and (size := size + len(text)) >= limit:
                break
        errors = [Stream.STDERR] if stream is None and tail is None else []
        end = narrator.reader.place
        reader = LogReader(self._log, start.place if errors else end, end.position)
        output = read_text(reader, self.task, errors, start, None)
        output.stdout, output.events = "".join(text for _, text in told), [event for event, _ in told]
        if cursor is None and tail is None and limit is None:
            output.stdout += narrator.tell_unfinished_calls()
        # Both readers pass the same gaps in the log, and only that of stderr passes skipped stray output too.
        untold = sum(event.get("dropped_bytes") or 0 for event, _ in told if event["type"] == Note.type)
        output.dropped_bytes = max(output.dropped_bytes, untold)
        return output

    def excerpt(self, cursor: str | None, room: int) -> Output:
        """Reads the beginning and the end of what came after the cursor, but not what lies between."""
        streams, start, end = chosen_streams(None), Cursor.decode(cursor, self.task), end_of(self._log)

        def read(reader: LogReader, wanted: list[Stream], limit: int | None) -> Output:
            reader.end = end.position
            return read_text(reader, self.task, wanted, start, limit)

        reader = LogReader(self._log, start.place)
        whole = read(reader, streams, room)
        if reader.place.position >= end.position:
            return whole
        head = LogReader(self._log, start.place)
        output = read(head, streams, room // 2)
        output.dropped_bytes += end.position - head.place.position
        unfinished = []
        for name, stream in STREAMS.items():
            tail = tail_reader(self._log, [stream], None, room // 2)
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
        tail = tail_reader(self._log, [Stream.STDOUT], None, size)
        head = LogReader(self._log, None, tail.place.position)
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
            for event, text in self._narrate(cursor, tail, follow):
                if text:
                    yield Chunk("stdout", time_of(event), text.encode())
            return
        streams = chosen_streams(stream)
        reader = open_reader(self._log, streams, self._cursor(cursor), tail, tail_bytes)
        if not follow:
            yield from chunks(reader, streams)
            return
        reader.end = None
        for _ in self.changes():
            yield from chunks(reader, streams)
            self._check_readable()

    def reader(
        self, stream: str | None, cursor: str | None, tail: int | None
    ) -> Callable[[], Iterator[Chunk]]:
        """Gives a function that yields the output so far, and at each further call what has come since."""
        start, streams = self._cursor(cursor), chosen_streams(stream)
        if self._is_narrated(stream):
            narrator, told = self._narrator(start, tail)

            def narrate() -> Iterator[Chunk]:
                for event, text in itertools.chain(told, narrator.read()):
                    if text:
                        yield Chunk("stdout", time_of(event), text.encode())
                told.clear()
                self._check_readable()

            return narrate
        reader = open_reader(self._log, streams, start, tail, None)

        def read() -> Iterator[Chunk]:
            yield from chunks(reader, streams)
            reader.end = None
            self._check_readable()

        return read

    def batches(self) -> Iterator[Iterator[Chunk]]:
        """Follows the output from its start, with one batch for all that is there each time.

        An agent's prompts are left out, since they tend to name the very words that are searched for.
        """
        reader = LogReader(self._log)
        narrator = Narrator(reader) if self.task.type == "agent" else None
        for _ in self.changes():
            self._check_readable()
            yield _without_prompts(narrator) if narrator else chunks(reader, chosen_streams(None))

    def narration(
        self, cursor: str | None, tail: int | None, follow: bool
    ) -> Iterator[tuple[PlainEvent, str]]:
        """Yields each of an agent's events with the text that it adds to the conversation."""
        return ((event, text) for event, text in self._narrate(cursor, tail, follow) if event)

    def _narrate(
        self, cursor: str | None, tail: int | None, follow: bool
    ) -> Iterator[tuple[PlainEvent, str]]:
        """Does what `narration` does, and also tells of calls that are still running, with an empty event."""
        narrator, told = self._narrator(self._cursor(cursor), tail)
        yield from told
        if follow:
            for _ in self.changes():
                yield from narrator.read()
                self._check_readable()
                text, self.wake_at = narrator.tell_slow_call(time.monotonic())
                yield {}, text
            yield {}, narrator.tell_unfinished_calls()
        elif tail is None:
            yield from narrator.read()
            yield {}, narrator.tell_unfinished_calls() if cursor is None else ""

    def _narrator(self, start: Cursor, tail: int | None) -> tuple[Narrator, list[tuple[PlainEvent, str]]]:
        if tail is None:
            return Narrator(LogReader(self._log, start.place)), []
        return narrate_tail(self._log, max(tail, 0), start.place)

    def changes(self, with_leftovers: bool = False) -> Iterator[None]:
        """Yields at once, then whenever the log may have grown, and for the last time after the task's end.

        With `with_leftovers`, it goes on for as long as the task's leftover processes can write.
        """
        position, fruitless = -1, 0
        while True:
            is_attempt_over = self._keep_to_attempt()
            # The position is taken before the caller reads, so that what is written meanwhile ends the next wait.
            before, position = position, self.end_position()
            yield
            task = self.task
            if is_attempt_over or not (task.live or (with_leftovers and task.leftovers)):
                return
            if self.deadline is not None and time.monotonic() > self.deadline:
                raise SupError(Code.TIMEOUT, "the wait timed out")
            # A worker whose files cannot be read answers each wait at once, since its log is further on.
            fruitless = fruitless + 1 if position == before else 0
            if fruitless >= _FRUITLESS_WAITS:
                time.sleep(_PAUSE_WHEN_FRUITLESS)
            self._wait_past(position)

    def _wait_past(self, position: int) -> None:
        request = Follow(self.task.id, position, self.task.status, self.task.detail)
        until = min((at for at in (self.deadline, self.wake_at) if at is not None), default=None)
        try:
            self.update(self._connection.call(request, StartPolicy.FOLLOWING, until))
        except SupervisorStopped:
            pass
        except SupError as error:
            if error.code != Code.TIMEOUT or until == self.deadline:
                raise

    def answer(self, prompt_id: str | None = None) -> str:
        """Gives an agent's answer to a prompt, by default to the latest."""
        if self.task.type != "agent":
            raise SupError(
                Code.UNSUPPORTED, f"{self.task.id} is a shell task, and only an agent has an answer"
            )
        self._check_readable()
        return conversation.answer_to(self._log, prompt_id)

    def conversation(self) -> ConversationSummary:
        """Gives an agent's present state, as `sup show --json` prints it."""
        return summarize(self.transcript())

    def transcript(self) -> Transcript:
        """Gives all of an agent's present state."""
        return conversation.present_state(self._log, self.task)

    def latest_text(self, length: int) -> str:
        """Gives the end of what an agent said last."""
        return conversation.latest_text(self._log, length)

    # A viewer that stays open reads by position, with the methods below. Each costs the same for any log.

    def end_position(self) -> int:
        return end_of(self._log).position

    def attempt_start(self, attempt: int) -> int | None:
        """Gives the position at which an attempt's output starts, or None if the attempt has not started."""
        start = self._history.log_start(attempt)
        return None if start == NEVER_RAN else start

    def printed_tail_start(self, lines: int, size: int) -> Place:
        """Finds where the last `lines` lines start, or the last `size` bytes if those are fewer."""
        return tail_reader(self._log, scrollback.PRINTED, lines, size).place

    def printed_after(self, place: Place, size: int) -> tuple[Sequence[Frame | Gap], Place]:
        """Reads at most `size` bytes of stdout and stderr, and gives the place that follows them."""
        reader = LogReader(self._log, place)
        return list(reader.read(scrollback.PRINTED, size)), reader.place

    def printed_before(self, position: int, size: int) -> tuple[int, Sequence[Frame | Gap]]:
        """Reads about `size` bytes of whole lines, or a gap, up to a position, and says where they start."""
        return scrollback.printed_before(self._log, position, size)

    def conversation_tail(self, events: int) -> tuple[Place, int]:
        """Finds where to read from for at least so many events, and the position from which messages are whole."""
        return scrollback.conversation_tail(self._log, events)

    def events_from(self, place: Place) -> scrollback.EventReader:
        return scrollback.EventReader(LogReader(self._log, place))


def _without_prompts(narrator: Narrator) -> Iterator[Chunk]:
    for event, text in narrator.read():
        if event["type"] == Note.type and event.get("dropped_bytes"):
            yield Chunk("gap", None, b"", event["dropped_bytes"])
        else:
            yield Chunk("stdout", None, b"\n" if event["type"] == Prompt.type else text.encode())
