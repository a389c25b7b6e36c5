"""What an agent's worker writes down: events in the log, and announcements for the supervisor."""

from sup.protocol.agent.log import current_state, encode_event
from sup.protocol.agent.transcript import Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.format import Stream
from sup.protocol.text import plain
from sup.worker.logwriter import LogWriter

_EVENTS_PER_CHECKPOINT = 100
_BYTES_PER_CHECKPOINT = 256 * 1024
_MOST_ANNOUNCEMENTS = 200
_STRAY_OUTPUT_ROOM = 64 * 1024 * 1024
_LAST_BYTES = 2048
_LAST_LINES = 3


class EventLog:
    def __init__(self, log: LogWriter, cap: int) -> None:
        self._log = log
        self.transcript = current_state(".") if log.written_to else Transcript(keep_items=False)
        self._events = self._bytes = self._checkpoint_size = 0
        self.announcements: list[Json] = []
        self._announcement_count = 0
        # A flood on stderr must not push the conversation out of the log.
        self._stray_output_room = min(cap // 4, _STRAY_OUTPUT_ROOM) if cap else float("inf")
        self._last_stray_output = b""
        self._unlogged_stray_output = 0

    @property
    def state(self) -> Json:
        return self.transcript.state

    def record(self, event_type: str, **facts: object) -> None:
        self.transcript.apply({"type": event_type} | facts)
        self._bytes += self._write(event_type, facts)
        self._events += 1
        is_due = self._events >= _EVENTS_PER_CHECKPOINT or self._bytes >= _BYTES_PER_CHECKPOINT
        if is_due and self._bytes >= 2 * self._checkpoint_size:
            self._checkpoint_size = self._write("checkpoint", {"state": self.state})
            self._events = self._bytes = 0

    def _write(self, event_type: str, facts: Json) -> int:
        data = encode_event(event_type, facts)
        self._log.write_whole(Stream.AGENT, data)
        return len(data)

    def announce(self, kind: str, **facts: object) -> None:
        """Rides in every report until the supervisor says that it has been stored."""
        self._announcement_count += 1
        self.announcements.append({"number": self._announcement_count, "kind": kind} | facts)
        del self.announcements[:-_MOST_ANNOUNCEMENTS]

    def heard(self, number: int) -> None:
        self.announcements = [
            announcement for announcement in self.announcements if announcement["number"] > number
        ]

    def stray_output(self, stream: Stream, data: bytes | memoryview) -> None:
        """The agent's stderr, and lines of its stdout that are no messages."""
        self._last_stray_output = (self._last_stray_output + bytes(data[-_LAST_BYTES:]))[-_LAST_BYTES:]
        self._stray_output_room -= len(data) + 32
        if self._stray_output_room >= 0:
            self._log.write(stream, data)
        else:
            self._unlogged_stray_output += len(data)
            self._log.skip(len(data))

    def last_words(self) -> str:
        lines = [
            line.strip() for line in plain(self._last_stray_output.decode(errors="replace")).splitlines()
        ]
        return " / ".join([line for line in lines if line][-_LAST_LINES:])[-400:]

    def close(self) -> None:
        if kept := min(self._unlogged_stray_output, _LAST_BYTES):
            self._log.skip(-kept)
            self._log.write(Stream.STDERR, self._last_stray_output[-kept:])
