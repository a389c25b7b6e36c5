"""Finds an agent's answers and its present state in its log."""

import itertools
from dataclasses import dataclass, field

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
from sup.protocol.agent.transcript import Transcript
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, StoredLog, frames_backwards
from sup.protocol.task import Task
from sup.supervisor.client.log.narration import time_of

_RECENT_EVENTS = 150
# Text that comes within this many seconds of the end of its turn has only been overtaken by that.
_OVERTAKEN = 0.25


def latest_text(log: StoredLog, length: int) -> str:
    """Gives the end of what an agent said last."""
    text, message_id = "", None
    for _, frame in itertools.islice(frames_backwards(log, [Stream.AGENT]), _RECENT_EVENTS):
        is_boundary = False
        match decode_event(parse_event(frame) or {}):
            case events.Update(update={"sessionUpdate": "agent_message_chunk"} as update):
                if text.strip() and message_id not in (None, update.get("messageId")):
                    break
                text, message_id = text_of(update.get("content")) + text, update.get("messageId")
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
    transcript, answer = Transcript(keeps_content=False), _LastMessage()
    ended_at: float | None = None
    for event, plain in read_events(LogReader(log, start)):
        match event:
            case events.Prompt() if prompt_id not in (None, event.id) and (
                start.position or ended_at is not None
            ):
                break  # The next turn begins. A gap may have taken the end of this one.
            case events.Prompt():
                answer, ended_at = _LastMessage(), None
            case events.TurnEnd() if prompt_id in (None, event.id):
                ended_at = time_of(plain)
                continue
            case events.Note() if event.dropped_bytes and prompt_id is None and ended_at is not None:
                ended_at = None  # The gap may have taken the start of a later turn.
                answer.end_message()
        # The change to a tool call that began in a gap looks new, but need not come between two messages.
        is_change = (
            isinstance(event, events.Update) and event.update.get("sessionUpdate") == "tool_call_update"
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
