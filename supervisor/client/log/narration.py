"""Tells an agent's conversation as plain text, which stands in for its stdout."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from sup.protocol.agent.events import (
    AgentEvent,
    Answer,
    Checkpoint,
    Note,
    PlainEvent,
    Prompt,
    Question,
    TurnEnd,
    Unknown,
)
from sup.protocol.agent.items import Item, Message, PermissionAsked, Plan, Thought, ToolCall
from sup.protocol.agent.log import checkpoint_before, read_events
from sup.protocol.agent.toolcall import OPEN, title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, Place, StoredLog
from sup.protocol.task import Task, is_question
from sup.protocol.text import one_line, shortened, visible
from sup.supervisor.client.log.output import Chunk, Output, OutputCursor, read_text
from sup.supervisor.display.conversation import answer_line, end_line, plan_lines, question_lines

_ASKED_LINES = 40
_SLOW_CALL = 1.0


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

    def read(self) -> Iterator[tuple[PlainEvent, str]]:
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

    def _lines(self, item: Prompt | Plan | PermissionAsked | Question | Answer | TurnEnd | Note) -> list[str]:
        """Words an item that takes whole lines."""
        match item:
            case Prompt():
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
            case Question():
                first, *rest = question_lines(item.message or "A question", item.fields)
                return [f"[question {item.id}] {first}", *(f"  {line}" for line in rest)]
            case Answer():
                what = "question" if is_question(item.permission_id) else "permission"
                return [f"[{what} {item.permission_id}] {answer_line(item)}"]
            case TurnEnd():
                return [f"[{ending}]"] if (ending := end_line(item)) else []
            case Note():
                return [f"[{item.text}]"]


def time_of(event: PlainEvent) -> float | None:
    return datetime.fromisoformat(event["time"]).timestamp() if "time" in event else None


def narrate_tail(
    log: StoredLog, lines: int, not_before: Place
) -> tuple[Narrator, list[tuple[PlainEvent, str]]]:
    """Gives a narrator for what is yet to come, and the events that tell the last lines so far."""
    events = lines + 1
    while True:
        start = max(checkpoint_before(log, events), not_before)
        narrator = Narrator(LogReader(log, start))
        told = list(narrator.read())
        kept: list[tuple[PlainEvent, str]] = []
        wanted, is_newest = lines, True
        for event, text in reversed(told if lines else []):
            inner = text.removesuffix("\n") if is_newest else text
            is_newest = is_newest and not text
            if inner.count("\n") >= wanted:
                return narrator, [(event, text[len(inner.rsplit("\n", wanted)[0]) + 1 :]), *reversed(kept)]
            wanted -= inner.count("\n")
            kept.append((event, text))
        if start == not_before or not lines:
            return narrator, kept[::-1]
        events = 4 * max(events, len(told))


class NarratedReader:
    """Reads a conversation as a `PrintedReader` reads a program's output. `is_whole` says that no part was chosen."""

    def __init__(
        self, log: StoredLog, streams: list[Stream], start: OutputCursor, tail: int | None, is_whole: bool
    ) -> None:
        self._log, self._start, self._is_whole = log, start, is_whole
        self._has_stderr = Stream.STDERR in streams and tail is None
        self._told: list[tuple[PlainEvent, str]] = []
        if tail is None:
            self._narrator = Narrator(LogReader(log, start.place))
        else:
            self._narrator, self._told = narrate_tail(log, max(tail, 0), start.place)
        self.wake_at: float | None = None

    def events(self) -> Iterator[tuple[PlainEvent, str]]:
        """Yields each new event with the text that it adds."""
        told, self._told = self._told, []
        return itertools.chain(told, self._narrator.read())

    def more(self, is_awaited: bool = False) -> Iterator[Chunk]:
        """Yields the text so far. A reader who waits is also told of a call that takes long."""
        for event, text in self.events():
            yield from _as_chunks(text, time_of(event))
        if is_awaited:
            text, self.wake_at = self._narrator.tell_slow_call(time.monotonic())
            yield from _as_chunks(text)

    def rest(self, has_followed: bool) -> Iterator[Chunk]:
        """Tells of the calls that are still running, unless the reader will come back for more."""
        return _as_chunks(self._narrator.tell_unfinished_calls() if has_followed or self._is_whole else "")

    def text(self, task: Task, limit: int | None) -> Output:
        told, size = self._told, 0
        for event, text in self._narrator.read():
            told.append((event, text))
            if limit is not None and (size := size + len(text)) >= limit:
                break
        errors, end = [Stream.STDERR] if self._has_stderr else [], self._narrator.reader.place
        reader = LogReader(self._log, self._start.place if errors else end, end.position)
        output = read_text(reader, task, errors, self._start, None)
        output.stdout, output.events = "".join(text for _, text in told), [event for event, _ in told]
        if self._is_whole and limit is None:
            output.stdout += self._narrator.tell_unfinished_calls()
        # Both readers pass the same gaps in the log, and only that of stderr passes skipped stray output too.
        untold = sum(event.get("dropped_bytes") or 0 for event, _ in told if event["type"] == Note.type)
        output.dropped_bytes = max(output.dropped_bytes, untold)
        return output


def _as_chunks(text: str, moment: float | None = None) -> Iterator[Chunk]:
    return iter([Chunk("stdout", moment, text.encode())] if text else [])
