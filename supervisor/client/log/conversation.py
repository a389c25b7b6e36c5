"""Finds an agent's answers and its present state in its log."""

import itertools

from sup.protocol.agent import events
from sup.protocol.agent.content import text_of
from sup.protocol.agent.items import Item, Message, Plan
from sup.protocol.agent.log import (
    current_transcript,
    decode_event,
    is_event,
    last_place,
    parse_event,
    read_events,
)
from sup.protocol.agent.summary import ConversationSummary, summarize
from sup.protocol.agent.transcript import Transcript
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, StoredLog, frames_backwards
from sup.protocol.task import Task

_RECENT_EVENTS = 150


def latest_text(log: StoredLog, length: int) -> str:
    """Gives the end of what an agent said last."""
    text = ""
    for _, frame in itertools.islice(frames_backwards(log, [Stream.AGENT]), _RECENT_EVENTS):
        is_boundary = False
        match decode_event(parse_event(frame) or {}):
            case events.Update(update={"sessionUpdate": "agent_message_chunk"} as update):
                text = text_of(update.get("content")) + text
            case events.Prompt() | events.Update(update={"sessionUpdate": "tool_call"}):
                is_boundary = True
        if len(text) >= length or (is_boundary and text.strip()):
            break
    return text[-length:]


def answer_to(log: StoredLog, prompt_id: str | None) -> str:
    """Gives the last message of one turn, or of the latest turn if none is named.

    A note stands for each gap that may have taken a part of that message, or a later one.
    """
    marker = b'"id":"%s"' % prompt_id.encode() if prompt_id else b""
    start = last_place(log, lambda _, frame: is_event(frame, events.Prompt) and marker in frame.data[:100])
    transcript, answer = Transcript(), _Answer()
    is_over = False
    for event, _ in read_events(LogReader(log, start)):
        match event:
            case events.Prompt() if start.position and prompt_id not in (None, event.id):
                break  # A gap took the end of the turn.
            case events.Prompt():
                answer = _Answer()
            case events.TurnEnd() if event.id == prompt_id:
                break
            case events.TurnEnd() if prompt_id is None:
                is_over = True
            case events.Note() if event.dropped_bytes:
                is_over = False  # The gap may have taken the start of a later turn.
        # The change to a tool call that began in a gap looks new, but need not come between two messages.
        is_change = (
            isinstance(event, events.Update) and event.update.get("sessionUpdate") == "tool_call_update"
        )
        for item in transcript.apply(event):
            if not is_change and not (is_over and isinstance(item, Message)):
                answer.take(item)
    return answer.text()


class _Answer:
    """Keeps the last message of those that it is given, whose parts may have gaps between them."""

    def __init__(self) -> None:
        self._latest: list[
            Message | events.Note
        ] = []  # These are the parts of the last message with any text.
        self._parts: list[Message | events.Note] = []
        self._previous: Item | None = None

    def take(self, item: Item) -> None:
        is_unbroken = bool(self._parts) and self._previous is self._parts[-1]
        match item:
            case Plan():
                return
            case events.Note() if item.dropped_bytes:
                self._parts = self._parts if is_unbroken else []
                self._parts.append(item)
                if self._latest is not self._parts:
                    self._latest.append(item)
            case Message():
                if not (self._parts and self._parts[-1] is item):
                    follows_gap = is_unbroken and isinstance(self._previous, events.Note)
                    self._parts = self._parts if follows_gap else []
                    self._parts.append(item)
                if item.chunks[-1].strip():
                    self._latest = self._parts
        self._previous = item

    def text(self) -> str:
        text = ""
        for part in self._latest:
            if isinstance(part, Message):
                text += "".join(part.chunks)
            else:
                text += ("\n" if text[-1:] not in ("", "\n") else "") + f"[{part.text}]\n"
        return text


def present_state(log: StoredLog, task: Task) -> ConversationSummary:
    """Sums up the conversation. Nothing is pending once the task has ended, even in the middle of a turn."""
    transcript = current_transcript(log)
    if not task.live:
        transcript.close_turn()
    return summarize(transcript)
