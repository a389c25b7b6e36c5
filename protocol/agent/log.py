"""Reads the events of an agent from its log."""

import json
from collections.abc import Callable, Iterator

from sup.protocol.agent.transcript import Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, Gap, LogReader, Place, frames_backwards
from sup.protocol.task import timestamp


def encode_event(event_type: str, facts: Json) -> bytes:
    # The type comes first, so that a search need not parse a frame.
    return json.dumps({"type": event_type} | facts, separators=(",", ":")).encode("ascii")


def is_event(frame: Frame, event_type: str) -> bool:
    return frame.data.startswith(b'{"type":"%s"' % event_type.encode())


def read_events(reader: LogReader) -> Iterator[Json]:
    for frame in reader.read([Stream.AGENT]):
        if isinstance(frame, Gap):
            yield {
                "type": "note",
                "text": f"{frame.size} bytes were dropped here",
                "dropped_bytes": frame.size,
            }
        else:
            yield json.loads(frame.data) | {"time": timestamp(frame.time)}


def last_place(directory: str, wanted: Callable[[int, Frame], bool]) -> Place:
    """Of the latest event that is wanted, given how many follow it; the start of the log if there is none."""
    for following, (place, frame) in enumerate(frames_backwards(directory, [Stream.AGENT])):
        if wanted(following, frame):
            return place
    return Place()


def checkpoint_before(directory: str, events: int = 0, position: float = float("inf")) -> Place:
    return last_place(
        directory,
        lambda following, frame: (
            following >= events and frame.position < position and is_event(frame, "checkpoint")
        ),
    )


def replay(reader: LogReader, transcript: Transcript) -> Transcript:
    for event in read_events(reader):
        transcript.apply(event)
    return transcript


def current_state(directory: str) -> Transcript:
    return replay(LogReader(directory, checkpoint_before(directory)), Transcript(keep_items=False))
