"""Encodes an agent's events for its log, and finds and reads them there."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sup.protocol import codec
from sup.protocol.agent.events import AgentEvent, AgentUpdate, Checkpoint, Note, PlainEvent, Unknown
from sup.protocol.agent.transcript import Transcript
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, Gap, LogPlace, LogReader, StoredLog, frames_backwards
from sup.protocol.task import timestamp


class LoggedEvent(NamedTuple):
    """Holds an event that was read from a log, both with its type and as the dict that users get."""

    event: AgentEvent | Unknown
    plain: PlainEvent


def encode_event(event: AgentEvent) -> bytes:
    return codec.encode(event).encode("ascii")


def decode_event(plain: PlainEvent) -> AgentEvent | Unknown:
    """Gives an event its type. One that fits none is `Unknown`, so that the rest of the log can be read."""
    # Nearly every event is an update, and the codec would slow the reading of a long log by a third.
    if plain.get("type") == AgentUpdate.type and isinstance(update := plain.get("update"), dict):
        return AgentUpdate(update=update)
    try:
        event: AgentEvent = codec.decode(AgentEvent, plain)
    except codec.ShapeError:
        return Unknown()
    return event


def is_event(frame: Frame, kind: type[AgentEvent]) -> bool:
    """Says whether a frame holds an event of this kind. It need not parse the frame, as the type comes first."""
    return frame.data.startswith(b'{"type":"%s"' % kind.type.encode())


def parse_event(frame: Frame) -> PlainEvent | None:
    """Gives a frame's event as a dict, or None if damage that no checksum showed has left it none."""
    try:
        plain = json.loads(frame.data.decode())
    except ValueError:
        return None
    return plain if isinstance(plain, dict) and "type" in plain else None


def read_events(reader: LogReader) -> Iterator[LoggedEvent]:
    """Yields the events from the reader's place on, with a note wherever a part of the log is missing."""
    for frame in reader.read([Stream.AGENT]):
        if isinstance(frame, Gap):
            yield _gap_note(frame.size)
        elif (plain := parse_event(frame)) is None:
            yield _gap_note(len(frame.data))
        else:
            plain["time"] = timestamp(frame.time)
            yield LoggedEvent(decode_event(plain), plain)


def _gap_note(size: int) -> LoggedEvent:
    note = Note(text=f"{size} bytes were dropped here", dropped_bytes=size)
    return LoggedEvent(note, codec.as_dict(note))


def last_place(log: StoredLog, is_wanted: Callable[[int, Frame], bool]) -> LogPlace:
    """Finds the latest event that is wanted, or else gives the start of the log.

    `is_wanted` is given the number of events that follow a frame, and the frame.
    """
    for following, (place, frame) in enumerate(frames_backwards(log, [Stream.AGENT])):
        if is_wanted(following, frame):
            return place
    return LogPlace()


def checkpoint_before(log: StoredLog, events: int = 0, position: float = float("inf")) -> LogPlace:
    """Finds the latest checkpoint before the position that has at least so many events after it."""

    def is_wanted(following: int, frame: Frame) -> bool:
        return following >= events and frame.position < position and is_event(frame, Checkpoint)

    return last_place(log, is_wanted)


def current_transcript(log: StoredLog) -> Transcript:
    """Rebuilds the present state of a conversation, from its latest checkpoint on."""
    transcript = Transcript(keeps_content=False)
    for event, _ in read_events(LogReader(log, checkpoint_before(log))):
        transcript.apply(event)
    return transcript
