"""Records what an agent does: its events and stray output in the task's log, and its news for the supervisor."""

import re

from sup.protocol.agent.events import AgentEvent, Checkpoint, Prompted, RequestAnswered
from sup.protocol.agent.log import current_transcript, encode_event
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.transcript import Item, Message, Transcript
from sup.protocol.log.format import Stream
from sup.protocol.messages.reports import Announcement, PermissionAnswer
from sup.protocol.screen import plain
from sup.protocol.task import LONGEST_LAST_WORDS, Spent
from sup.worker.logwriter import LogWriter

_EVENTS_PER_CHECKPOINT = 100
_BYTES_PER_CHECKPOINT = 256 * 1024
_MOST_PENDING = 200
_MOST_ROOM = 64 * 1024 * 1024
_FRAME_COST = 32
_LAST_BYTES = 2048
_LAST_LINES = 3
_MOST_COST = 1e15
_LONGEST_CURRENCY = 16


class EventLog:
    """Applies each event to the transcript and logs it, with a checkpoint of the state from time to time."""

    def __init__(self, log: LogWriter) -> None:
        self._log = log
        self.transcript = (
            current_transcript(log.stored) if log.written_to else Transcript(keeps_content=False)
        )
        # The first two count what has been written since the last checkpoint.
        self._events = self._bytes = self._checkpoint_size = 0
        self._message: Message | None = None
        self._words: str | None = None

    @property
    def last_words(self) -> str | None:
        """Gives the start of the last message of this attempt's last turn, once that turn is over."""
        return None if self.state.turn or self._words is None else self._words.rstrip()

    @property
    def cost(self) -> Spent | None:
        """Gives the cost in a form that can be stored and added up, whatever the agent has reported."""
        cost = self.state.cost
        if not (cost and 0 <= cost["amount"] <= _MOST_COST):
            return None
        return Spent(amount=float(cost["amount"]), currency=cost["currency"][:_LONGEST_CURRENCY])

    @property
    def state(self) -> ConversationState:
        return self.transcript.state

    def record(self, event: AgentEvent) -> None:
        for item in self.transcript.apply(event):
            self._note_words(item)
        self._bytes += self._write(event)
        self._events += 1
        is_due = self._events >= _EVENTS_PER_CHECKPOINT or self._bytes >= _BYTES_PER_CHECKPOINT
        # A large state is written less often, so that checkpoints never make up most of the log.
        if is_due and self._bytes >= 2 * self._checkpoint_size:
            self._checkpoint_size = self._write(Checkpoint(state=self.state))
            self._events = self._bytes = 0

    def _note_words(self, item: Item) -> None:
        if isinstance(item, Prompted):
            self._words = ""
        elif isinstance(item, Message):
            goes_on = item is self._message or (item.id and self._message and item.id == self._message.id)
            # A message of nothing but white space does not take the place of the one before it.
            if goes_on or item.chunks[-1].strip():
                words = ((self._words or "") if goes_on else "") + item.chunks[-1]
                self._message, self._words = item, words.lstrip()[:LONGEST_LAST_WORDS]

    def record_answer(self, event: RequestAnswered) -> PermissionAnswer:
        """Records an answer, and gives it in the form that whoever answered gets back."""
        self.record(event)
        answer = PermissionAnswer(
            request=event.permission_id,
            outcome=event.outcome,
            title=event.title,
            option=event.option,
            by=event.by,
            always=event.always,
        )
        if event.rule:
            answer["rule"] = event.rule.scope
        return answer

    def _write(self, event: AgentEvent) -> int:
        data = encode_event(event)
        self._log.write_whole(Stream.AGENT, data)
        return len(data)


class Announcements:
    """Keeps each announcement for every report to repeat, until the supervisor says that it is stored."""

    def __init__(self) -> None:
        self.pending: list[Announcement] = []
        self.next_number = 1

    def add(self, announcement: Announcement) -> None:
        self.next_number = announcement.number + 1
        self.pending.append(announcement)
        del self.pending[:-_MOST_PENDING]

    def acknowledge(self, number: int) -> None:
        self.pending = [announcement for announcement in self.pending if announcement.number > number]


class StrayOutput:
    """Gives stray output only a share of the log, so that a flood cannot push the conversation out of it."""

    def __init__(self, log: LogWriter, cap: int, chatter: str | None = None) -> None:
        self._log = log
        self._chatter = chatter
        self._room = min(cap // 4, _MOST_ROOM) if cap else float("inf")
        self._tail = b""
        self._unmarked = 0  # So many bytes had no room, and the log does not say so yet.
        self._marked = 0

    def add(self, stream: Stream, data: bytes | memoryview) -> None:
        self._tail = (self._tail + bytes(data[-_LAST_BYTES:]))[-_LAST_BYTES:]
        self._room -= len(data) + _FRAME_COST
        if self._room >= 0:
            self._log.write(stream, data)
        else:
            # The last bytes are not lost, since `log_tail` will add them.
            held_before = min(self._unmarked, _LAST_BYTES)
            self._unmarked += len(data)
            self._log.skip(len(data) + held_before - min(self._unmarked, _LAST_BYTES))
            # Each mark at least doubles the count, so that a flood leaves only a few.
            if self._unmarked - _LAST_BYTES > self._marked:
                self._mark_all_but_tail()

    def _mark_all_but_tail(self) -> None:
        if (size := self._unmarked - _LAST_BYTES) > 0:
            self._log.mark_skipped(size)
            self._marked += size
            self._unmarked -= size

    def last_words(self) -> str:
        """Gives the last few lines as one, since they often say why an agent failed."""
        lines = [line.strip() for line in plain(self._tail.decode(errors="replace")).splitlines()]
        if self._chatter:
            # The first line of a full tail has lost the beginning by which it would be known.
            whole = lines[1:] if len(self._tail) == _LAST_BYTES and lines[1:] else lines
            lines = [line for line in whole if not re.search(self._chatter, line)]
        return " / ".join([line for line in lines if line][-_LAST_LINES:])[-400:]

    def log_tail(self) -> None:
        """Logs the end of the output that had no room, after a mark for the rest."""
        self._mark_all_but_tail()
        if kept := self._unmarked:
            self._log.write(Stream.STDERR, self._tail[-kept:])
