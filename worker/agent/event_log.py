"""Writes what happens in an agent's conversation to the task's log, as events."""

from sup.protocol.agent.log import current_state, encode_event
from sup.protocol.agent.transcript import Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.format import Stream
from sup.worker.logwriter import LogWriter

_EVENTS_PER_CHECKPOINT = 100
_BYTES_PER_CHECKPOINT = 256 * 1024


class EventLog:
    """Applies each event to the transcript and logs it, with a checkpoint of the state from time to time."""

    def __init__(self, log: LogWriter) -> None:
        self._log = log
        self.transcript = (
            current_state(log.directory.path) if log.written_to else Transcript(keep_items=False)
        )
        # The first two count what has been written since the last checkpoint.
        self._events = self._bytes = self._checkpoint_size = 0

    @property
    def state(self) -> Json:
        return self.transcript.state

    def record(self, event_type: str, **facts: object) -> None:
        self.transcript.apply({"type": event_type} | facts)
        self._bytes += self._write(event_type, facts)
        self._events += 1
        is_due = self._events >= _EVENTS_PER_CHECKPOINT or self._bytes >= _BYTES_PER_CHECKPOINT
        # A large state is written less often, so that checkpoints never make up most of the log.
        if is_due and self._bytes >= 2 * self._checkpoint_size:
            self._checkpoint_size = self._write("checkpoint", {"state": self.state})
            self._events = self._bytes = 0

    def _write(self, event_type: str, facts: Json) -> int:
        data = encode_event(event_type, facts)
        self._log.write_whole(Stream.AGENT, data)
        return len(data)
