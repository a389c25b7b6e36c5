"""Tells an agent's conversation as plain text, which stands in for its stdout, and finds its answers and its state."""

import itertools
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from sup.protocol.agent import events
from sup.protocol.agent.events import (
    AgentEvent,
    Checkpoint,
    Note,
    PlainEvent,
    Prompted,
    QuestionAsked,
    RequestAnswered,
    TurnEnd,
    Unknown,
)
from sup.protocol.agent.log import (
    checkpoint_before,
    current_transcript,
    decode_event,
    is_event,
    last_place,
    parse_event,
    read_events,
)
from sup.protocol.agent.toolcall import OPEN, text_of, title_of, what_is_asked
from sup.protocol.agent.transcript import Item, Message, PermissionAsked, Plan, Thought, ToolCall, Transcript
from sup.protocol.codec import Json
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogPlace, LogReader, StoredLog, frames_backwards
from sup.protocol.task import Task, is_question
from sup.protocol.text import one_line, shortened, visible
from sup.supervisor.client.log.output import Chunk, Output, OutputCursor, OutputReader, Piece, text_pieces
from sup.supervisor.display.conversation import answer_line, end_line, plan_lines, question_lines

_ASKED_LINES = 40
_SLOW_CALL = 1.0
_RECENT_EVENTS = 150
# Text that comes within this many seconds of the end of its turn has only been overtaken by that.
_OVERTAKEN = 0.25


# This is an event with the text that it adds.
_Told = tuple[PlainEvent, str]


def _tool_title(call: Json) -> str:
    return one_line(f"[tool] {shortened(title_of(call), 300)}")


class Narrator:
    """Tells the conversation as text that only ever grows, from any place in the log."""

    def __init__(self, reader: LogReader) -> None:
        self.reader = reader
        self._transcript = Transcript()
        self._told: set[str] = set()  # These calls have had their line.
        self._begun: str | None = None  # The last line so far is this call's, and lacks its status.
        self._waiting_since: tuple[str, float] | None = None
        self._last_message: Message | None = None  # Nothing has been told since this one.
        self._has_told = False
        self._at_line_start = True
        # Only earlier text shows whether a line is unfinished, so look back, twice as far each time, for some.
        whole_log, start, position = replace(reader.log, first=0), reader.place, reader.place.position
        while start.position and not self._has_told:
            start = checkpoint_before(whole_log, position=2 * start.position - position)
            self._transcript, self._told = Transcript(), set()
            for event, _ in read_events(LogReader(whole_log, start, position)):
                self._tell(event)

    def read(self) -> Iterator[_Told]:
        """Yields each event with the text that it adds."""
        for event, plain in read_events(self.reader):
            text = self._tell(event)
            if plain["type"] != Checkpoint.type:
                yield plain, text

    def tell_unfinished_calls(self) -> str:
        """Tells of the calls that have no line yet, for a reader who reads no further."""
        return "".join(self._tell_call(call) for call in self._transcript.open_calls())

    def tell_slow_call(self, now: float) -> tuple[str, float | None]:
        """Begins the line of a call that keeps a follower waiting, or says when it will be time to.

        The call's end completes that line, unless something else has been told in between.
        """
        state, calls = self._transcript.state, self._transcript.open_calls()
        if not calls or self._begun or state.permission_requests or state.questions:
            self._waiting_since = None
            return "", None
        if not self._waiting_since or self._waiting_since[0] != calls[0]["toolCallId"]:
            self._waiting_since = calls[0]["toolCallId"], now
        if now < (due := self._waiting_since[1] + _SLOW_CALL):
            return "", due
        text = self._on_new_line(_tool_title(calls[0]))
        self._begun = calls[0]["toolCallId"]
        return text, None

    def _tell(self, event: AgentEvent | Unknown) -> str:
        text = "".join(map(self._tell_item, self._transcript.apply(event)))
        if isinstance(event, Checkpoint):
            self._told |= {key for key, call in event.state.calls.items() if call["status"] not in OPEN}
        return text

    def _tell_item(self, item: Item) -> str:
        match item:
            case Thought():
                item.chunks.clear()
                return ""
            case Message():
                return self._tell_message(item)
            case ToolCall(call=call) if call["status"] in OPEN:
                self._told.discard(call["toolCallId"])
                return ""
            case ToolCall(call=call):
                return "" if call["toolCallId"] in self._told else self._tell_call(call)
        lines = "".join(one_line(line) + "\n" for line in self._lines(item))
        # The end of a turn finishes an open line even if it has nothing to say.
        return self._on_new_line(lines) if lines or isinstance(item, TurnEnd) else ""

    def _tell_message(self, message: Message) -> str:
        added, last = visible(message.chunks.pop().replace("\r\n", "\n")), self._last_message
        if message is last or (last and message.id is not None and message.id == last.id):
            self._at_line_start = added.endswith("\n") if added else self._at_line_start
        else:
            added = self._on_new_line(added)
        self._last_message = message
        return added

    def _tell_call(self, call: Json) -> str:
        """Gives a call its one line, which is when it ends, since only then are its title and status known."""
        self._told.add(call["toolCallId"])
        status = one_line(f" ({call['status']})") + "\n"
        if self._begun == call["toolCallId"]:
            self._begun, self._at_line_start = None, True
            return status
        return self._on_new_line(_tool_title(call) + status)

    def _on_new_line(self, text: str) -> str:
        added = text if self._at_line_start else "\n" + text
        self._at_line_start = added.endswith("\n") or not added
        self._last_message, self._begun, self._has_told = None, None, True
        return added

    def _lines(
        self, item: Prompted | Plan | PermissionAsked | QuestionAsked | RequestAnswered | TurnEnd | Note
    ) -> list[str]:
        """Words an item that takes whole lines."""
        match item:
            case Prompted():
                self._told.clear()
                said = [*item.text.splitlines(), *(f"[attached {uri}]" for uri in item.files)]
                lines = [f"> {line}" for line in said]
                return ["", *lines] if self._transcript.state.turns > 1 else lines
            case Plan():
                return ["[plan]", *(f"  {line}" for line in plan_lines(item.entries))]
            case PermissionAsked():
                asked = what_is_asked(item.call)
                if len(asked) > _ASKED_LINES:
                    asked = [*asked[:_ASKED_LINES], f"… {len(asked) - _ASKED_LINES} more lines"]
                heading = f"[permission {item.permission_id}] {shortened(title_of(item.call), 300)}"
                return [heading, *(f"  {shortened(line, 500)}" for line in asked if line not in heading)]
            case QuestionAsked():
                first, *rest = question_lines(item.message or "A question", item.fields)
                return [f"[question {item.id}] {first}", *(f"  {line}" for line in rest)]
            case RequestAnswered():
                what = "question" if is_question(item.permission_id) else "permission"
                return [f"[{what} {item.permission_id}] {answer_line(item)}"]
            case TurnEnd():
                return [f"[{ending}]"] if (ending := end_line(item)) else []
            case Note():
                return [f"[{item.text}]"]


def time_of(event: PlainEvent) -> float | None:
    return datetime.fromisoformat(event["time"]).timestamp() if "time" in event else None


def narrate_tail(log: StoredLog, lines: int, not_before: LogPlace) -> tuple[Narrator, Iterator[_Told]]:
    """Gives a narrator, and the events that tell the last lines so far, which are to be read first.

    The lines are counted in one pass and told in another, so that no event waits in memory.
    """
    events = lines + 1
    while True:
        start = max(checkpoint_before(log, events), not_before)
        narrator, count, is_line_ended = Narrator(LogReader(log, start)), 0, False
        breaks = array("q")  # For each newline, this has the position that follows its event.
        for _, text in narrator.read():
            count, is_line_ended = count + 1, text.endswith("\n") if text else is_line_ended
            breaks.extend([narrator.reader.place.position] * text.count("\n"))
        if not lines:
            return narrator, iter(())
        if (cut := len(breaks) - is_line_ended - lines) >= 0 or start == not_before:
            narrator = Narrator(LogReader(log, start))
            if cut < 0:
                return narrator, narrator.read()
            return narrator, _told_after(narrator, breaks[cut], cut + 1 - bisect_left(breaks, breaks[cut]))
        events = 4 * max(events, count)


def _told_after(narrator: Narrator, position: int, newlines: int) -> Iterator[_Told]:
    """Starts with the event that ends at the position, and leaves out the first lines of that one."""
    told = narrator.read()
    for event, text in told:
        if (reached := narrator.reader.place.position) >= position:
            # The writer may have dropped that event by now, and then this one tells of the gap.
            yield event, text.split("\n", newlines)[-1] if reached == position else text
            break
    yield from told


class NarratedReader(OutputReader):
    """Reads a conversation as a `PrintedReader` reads a program's output. `is_whole` says that no part was chosen."""

    def __init__(
        self, log: StoredLog, streams: list[Stream], start: OutputCursor, tail: int | None, is_whole: bool
    ) -> None:
        self._log, self._start, self._is_whole = log, start, is_whole
        self._is_tail = tail is not None
        self._has_stderr = Stream.STDERR in streams and tail is None
        self._first: Iterator[_Told] = iter(())
        if tail is None:
            self._narrator = Narrator(LogReader(log, start.place))
        else:
            self._narrator, self._first = narrate_tail(log, max(tail, 0), start.place)

    def events(self) -> Iterator[_Told]:
        """Yields each new event with the text that it adds."""
        return itertools.chain(self._first, self._narrator.read())

    def more(self, is_awaited: bool = False) -> Iterator[Chunk]:
        """Yields the text so far. A reader who waits is also told of a call that takes long."""
        for event, text in self.events():
            yield from _as_chunks(text, time_of(event))
        if is_awaited:
            text, self.wake_at = self._narrator.tell_slow_call(time.monotonic())
            yield from _as_chunks(text)

    def more_to_search(self) -> Iterator[Chunk]:
        """Leaves the prompts out, since they tend to name the very words that are searched for."""
        for event, text in self.events():
            if event["type"] == Note.type and event.get("dropped_bytes"):
                yield Chunk("gap", None, b"", event["dropped_bytes"])
            else:
                yield Chunk("stdout", None, b"\n" if event["type"] == Prompted.type else text.encode())

    def rest(self, has_followed: bool) -> Iterator[Chunk]:
        """Tells of the calls that are still running, unless the reader will come back for more."""
        return _as_chunks(self._narrator.tell_unfinished_calls() if has_followed or self._is_whole else "")

    def pieces(self, output: Output, task: Task, limit: int | None) -> Iterator[Piece]:
        output.events, untold = [], 0
        for event, text in self._events_within(None if self._is_tail else limit):
            if event["type"] == Note.type:
                untold += event.get("dropped_bytes") or 0
            yield from (("stdout", text), ("events", event))
        if self._is_whole and limit is None:
            yield "stdout", self._narrator.tell_unfinished_calls()
        errors, end = [Stream.STDERR] if self._has_stderr else [], self._narrator.reader.place
        reader = LogReader(self._log, self._start.place if errors else end, end.position)
        printed = text_pieces(output, reader, task, errors, self._start, None)
        yield from (piece for piece in printed if piece[0] == "stderr")
        # Both readers pass the same gaps in the log, and only that of stderr passes skipped stray output too.
        output.dropped_bytes = max(output.dropped_bytes, untold)

    def _events_within(self, limit: int | None) -> Iterator[_Told]:
        size = 0
        for event, text in self.events():
            yield event, text
            if limit is not None and (size := size + len(text)) >= limit:
                return


def _as_chunks(text: str, moment: float | None = None) -> Iterator[Chunk]:
    return iter([Chunk("stdout", moment, text.encode())] if text else [])


def latest_text(log: StoredLog, length: int) -> str:
    """Gives the end of what an agent said last."""
    text, message_id = "", None
    for _, frame in itertools.islice(frames_backwards(log, [Stream.AGENT]), _RECENT_EVENTS):
        is_boundary = False
        match decode_event(parse_event(frame) or {}):
            case events.AgentUpdate(update={"sessionUpdate": "agent_message_chunk"} as update):
                if text.strip() and message_id not in (None, update.get("messageId")):
                    break
                text, message_id = text_of(update.get("content")) + text, update.get("messageId")
            case events.Prompted() | events.AgentUpdate(update={"sessionUpdate": "tool_call"}):
                is_boundary = True
        if len(text) >= length or (is_boundary and text.strip()):
            break
    return text[-length:]


def answer_to(log: StoredLog, prompt_id: str | None) -> str:
    """Gives the last message of one turn, or of the latest turn if none is named.

    A note stands for each gap that may have taken a part of that message, or a later one.
    """
    marker = b'"id":"%s"' % prompt_id.encode() if prompt_id else b""
    start = last_place(log, lambda _, frame: is_event(frame, events.Prompted) and marker in frame.data[:100])
    transcript, answer = Transcript(keeps_content=False), _LastMessage()
    ended_at: float | None = None
    for event, plain in read_events(LogReader(log, start)):
        match event:
            case events.Prompted() if prompt_id not in (None, event.id) and (
                start.position or ended_at is not None
            ):
                break  # The next turn begins. A gap may have taken the end of this one.
            case events.Prompted():
                answer, ended_at = _LastMessage(), None
            case events.TurnEnd() if prompt_id in (None, event.id):
                ended_at = time_of(plain)
                continue
            case events.Note() if event.dropped_bytes and prompt_id is None and ended_at is not None:
                ended_at = None  # The gap may have taken the start of a later turn.
                answer.end_message()
        # The change to a tool call that began in a gap looks new, but need not come between two messages.
        is_change = (
            isinstance(event, events.AgentUpdate) and event.update.get("sessionUpdate") == "tool_call_update"
        )
        for item in transcript.apply(event):
            if ended_at is None and not is_change:
                answer.take(item)
            elif ended_at is not None and isinstance(item, Message):
                answer.take_late(item, (time_of(plain) or 0) - ended_at)
    return answer.text()


@dataclass
class _Said:
    """Holds the pieces of one message, with a note for each gap that may have taken a part of it."""

    id: str | None = None
    pieces: list[str | events.Note] = field(default_factory=list)


class _LastMessage:
    """Keeps the last message of those that it is given."""

    def __init__(self) -> None:
        self._latest = _Said()  # This is the last message with any text.
        self._current = _Said()
        self._previous: Item | None = None

    def take(self, item: Item) -> None:
        match item:
            case events.Note() if item.dropped_bytes:
                if not isinstance(self._previous, Message | events.Note):
                    self._current = _Said()
                self._current.pieces.append(item)
                if self._latest is not self._current:
                    self._latest.pieces.append(item)
            case Plan() | events.Note():
                return
            case Message():
                goes_on = item is self._previous or (item.id is not None and item.id == self._current.id)
                if not (goes_on or isinstance(self._previous, events.Note)):
                    self._current = _Said()
                self._add(item)
        self._previous = item

    def end_message(self) -> None:
        self._previous = None

    def take_late(self, message: Message, delay: float) -> None:
        """Takes text that came after the end of the turn, if it belongs to the turn all the same."""
        if message.id is not None and message.id == self._current.id:
            self._add(message)
        elif delay < _OVERTAKEN and (message.id is None or not self._latest.pieces):
            self.take(message)

    def _add(self, message: Message) -> None:
        self._current.id = message.id
        self._current.pieces.append(message.chunks[-1])
        if message.chunks[-1].strip():
            self._latest = self._current

    def text(self) -> str:
        text = ""
        for piece in self._latest.pieces:
            if isinstance(piece, str):
                text += piece
            else:
                text += ("\n" if text[-1:] not in ("", "\n") else "") + f"[{piece.text}]\n"
        return text


def present_state(log: StoredLog, task: Task) -> Transcript:
    """Rebuilds the conversation's state. Nothing is pending once the task has ended, even in the middle of a turn."""
    transcript = current_transcript(log)
    if not task.live:
        transcript.close_turn()
    return transcript
