"""Writes what happens in an agent's conversation to the task's log, as events."""

from sup.protocol.agent.events import AgentEvent, Checkpoint, RequestAnswered
from sup.protocol.agent.log import current_transcript, encode_event
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.transcript import Transcript
from sup.protocol.log.format import Stream
from sup.protocol.messages.reports import PermissionAnswer
from sup.worker.logwriter import LogWriter

_EVENTS_PER_CHECKPOINT = 100
_BYTES_PER_CHECKPOINT = 256 * 1024


class EventLog:
    """Applies each event to the transcript and logs it, with a checkpoint of the state from time to time."""

    def __init__(self, log: LogWriter) -> None:
        self._log = log
        self.transcript = (
            current_transcript(log.stored) if log.written_to else Transcript(keeps_content=False)
        )
        # The first two count what has been written since the last checkpoint.
        self._events = self._bytes = self._checkpoint_size = 0

    @property
    def state(self) -> ConversationState:
        return self.transcript.state

    def record(self, event: AgentEvent) -> None:
        self.transcript.apply(event)
        self._bytes += self._write(event)
        self._events += 1
        is_due = self._events >= _EVENTS_PER_CHECKPOINT or self._bytes >= _BYTES_PER_CHECKPOINT
        # A large state is written less often, so that checkpoints never make up most of the log.
        if is_due and self._bytes >= 2 * self._checkpoint_size:
            self._checkpoint_size = self._write(Checkpoint(state=self.state))
            self._events = self._bytes = 0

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
