"""Encodes an agent's events for its log, and finds and reads them there."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sup.protocol import codec
from sup.protocol.agent.events import AgentEvent, Checkpoint, Note, PlainEvent, Unknown, Update
from sup.protocol.agent.transcript import Transcript
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, Gap, LogReader, Place, frames_backwards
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
    if plain.get("type") == Update.type and isinstance(update := plain.get("update"), dict):
        return Update(update=update)
    try:
        event: AgentEvent = codec.decode(AgentEvent, plain)
    except codec.ShapeError:
        return Unknown()
    return event


def is_event(frame: Frame, kind: type[AgentEvent]) -> bool:
    """Says whether a frame holds an event of this kind. It need not parse the frame, as the type comes first."""
    return frame.data.startswith(b'{"type":"%s"' % kind.type.encode())


def read_events(reader: LogReader) -> Iterator[LoggedEvent]:
    """Yields the events from the reader's place on, with a note wherever a part of the log was dropped."""
    for frame in reader.read([Stream.AGENT]):
        if isinstance(frame, Gap):
            note = Note(text=f"{frame.size} bytes were dropped here", dropped_bytes=frame.size)
            yield LoggedEvent(note, codec.as_dict(note))
        else:
            plain = json.loads(frame.data.decode())
            plain["time"] = timestamp(frame.time)
            yield LoggedEvent(decode_event(plain), plain)


def last_place(directory: str, is_wanted: Callable[[int, Frame], bool]) -> Place:
    """Finds the latest event that is wanted, or else gives the start of the log.

    `is_wanted` is given the number of events that follow a frame, and the frame.
    """
    for following, (place, frame) in enumerate(frames_backwards(directory, [Stream.AGENT])):
        if is_wanted(following, frame):
            return place
    return Place()


def checkpoint_before(directory: str, events: int = 0, position: float = float("inf")) -> Place:
    """Finds the latest checkpoint before the position that has at least so many events after it."""

    def is_wanted(following: int, frame: Frame) -> bool:
        return following >= events and frame.position < position and is_event(frame, Checkpoint)

    return last_place(directory, is_wanted)


def current_transcript(directory: str) -> Transcript:
    """Rebuilds the present state of a conversation, from its latest checkpoint on."""
    transcript = Transcript(keeps_content=False)
    for event, _ in read_events(LogReader(directory, checkpoint_before(directory))):
        transcript.apply(event)
    return transcript
