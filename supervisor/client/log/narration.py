"""Tells an agent's conversation as plain text, which stands in for its stdout."""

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
    TurnEnd,
    Unknown,
)
from sup.protocol.agent.items import Item, Message, PermissionAsked, Plan, Thought, ToolCall
from sup.protocol.agent.log import checkpoint_before, read_events
from sup.protocol.agent.toolcall import title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.reader import LogReader, Place, StoredLog
from sup.protocol.text import one_line, shortened, visible
from sup.supervisor.display.conversation import answer_line, end_line, plan_lines

_ASKED_LINES = 40


def _tool_line(call: Json) -> str:
    return f"[tool] {shortened(title_of(call), 300)} ({call['status']})"


class Narrator:
    """Tells the conversation as text that only ever grows, from any place in the log."""

    def __init__(self, reader: LogReader) -> None:
        self.reader = reader
        self._transcript = Transcript()
        self._told: dict[str, str] = {}
        self._last: Item | None = None
        self._at_line_start = True
        # Only earlier text shows whether a line is unfinished, so look back, twice as far each time, for some.
        whole_log, start, position = replace(reader.log, first=0), reader.place, reader.place.position
        while start.position and self._last is None:
            start = checkpoint_before(whole_log, position=2 * start.position - position)
            self._transcript = Transcript()
            for event, _ in read_events(LogReader(whole_log, start, position)):
                self._tell(event)

    def read(self) -> Iterator[tuple[PlainEvent, str]]:
        """Yields each event with the text that it adds."""
        for event, plain in read_events(self.reader):
            text = self._tell(event)
            if plain["type"] != Checkpoint.type:
                yield plain, text

    def _tell(self, event: AgentEvent | Unknown) -> str:
        text = ""
        for item in self._transcript.apply(event):
            if isinstance(item, Message):
                added = visible(item.chunks.pop().replace("\r\n", "\n"))
                is_new = item is not self._last
            else:
                added, is_new = "".join(one_line(line) + "\n" for line in self._lines(item)), True
                # The end of a turn finishes an open line even if it has nothing to say.
                if not added and not isinstance(item, TurnEnd):
                    continue
            if is_new and not self._at_line_start:
                added = "\n" + added
            if added:
                self._at_line_start = added.endswith("\n")
            self._last = item
            text += added
        if isinstance(event, Checkpoint):
            self._told = {key: _tool_line(call) for key, call in event.state.calls.items()} | self._told
        return text

    def _lines(self, item: Item) -> list[str]:
        """Words an item that takes whole lines. A thought is not told, and a message is told as it comes."""
        match item:
            case Message() | Thought():
                return []
            case Prompt():
                self._told.clear()
                said = [*item.text.splitlines(), *(f"[attached {uri}]" for uri in item.files)]
                lines = [f"> {line}" for line in said]
                return ["", *lines] if self._transcript.state.turns > 1 else lines
            case ToolCall(call=call):
                line = _tool_line(call)
                if self._told.get(call["toolCallId"]) == line:
                    return []
                self._told[call["toolCallId"]] = line
                return [line]
            case Plan():
                return ["[plan]", *(f"  {line}" for line in plan_lines(item.entries))]
            case PermissionAsked():
                asked = what_is_asked(item.call)
                if len(asked) > _ASKED_LINES:
                    asked = [*asked[:_ASKED_LINES], f"… {len(asked) - _ASKED_LINES} more lines"]
                heading = f"[permission {item.permission_id}] {shortened(title_of(item.call), 300)}"
                return [heading, *(f"  {shortened(line, 500)}" for line in asked if line not in heading)]
            case Answer():
                return [f"[permission {item.permission_id}] {answer_line(item)}"]
            case TurnEnd():
                return [f"[{ending}]"] if (ending := end_line(item)) else []
            case Note():
                return [f"[{item.text}]"]


def seconds_of(event: PlainEvent) -> float | None:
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
