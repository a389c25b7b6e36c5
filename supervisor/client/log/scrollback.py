"""Reads parts of a log for a viewer that scrolls, at a cost that does not grow with the log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sup.protocol.agent.events import Prompted
from sup.protocol.agent.log import LoggedEvent, checkpoint_before, is_event, last_place, read_events
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, Gap, LogPlace, LogReader, StoredLog, end_of_kept, tail_reader

PRINTED = (Stream.STDOUT, Stream.STDERR)
_MOST_EVENTS_OF_A_MESSAGE = 2000


class EventReader:
    """Reads an agent's events in order, and keeps its place between reads."""

    def __init__(self, log: StoredLog, place: LogPlace) -> None:
        self._reader = LogReader(log, place)

    @property
    def place(self) -> LogPlace:
        return self._reader.place

    def read(self, end: int | None = None) -> Iterator[LoggedEvent]:
        """Yields the events that have come since the last read, up to the position `end`."""
        self._reader.end = end
        return read_events(self._reader)


def conversation_tail(log: StoredLog, events: int) -> tuple[LogPlace, int]:
    """Finds where to read from for at least so many events, and the position from which messages are whole.

    The second matters because Markdown that is taken up in the middle of a code block comes out inverted.
    """

    def is_boundary(following: int, frame: Frame) -> bool:
        return following >= events and (
            is_event(frame, Prompted)
            or b'"tool_call"' in frame.data
            or following > events + _MOST_EVENTS_OF_A_MESSAGE
        )

    whole_from = last_place(log, is_boundary).position
    start = checkpoint_before(log, position=whole_from + 1)
    return start, whole_from if start.position else 0


def printed_before(log: StoredLog, position: int, size: int) -> tuple[int, Sequence[Frame | Gap]]:
    """Reads about `size` bytes of whole lines, or a gap, up to a position, and says where they start."""
    start, frames = max(position - size, 0), list[Frame]()
    reader = LogReader(log, LogPlace(start), position)
    for frame in reader.read(PRINTED):
        if not isinstance(frame, Gap):
            frames.append(frame._replace(data=frame.data[: position - frame.position]))
        elif reader.place.position < position:
            start, frames = reader.place.position, []
        else:
            start = min(end_of_kept(replace(log, until=position)).position, position - frame.size)
            return start, [Gap(position - start)]
    if start and start == position - size:
        start += b"".join(frame.data for frame in frames).find(b"\n", 0, -1) + 1
    return start, [
        frame._replace(position=frame.position + cut, data=frame.data[cut:])
        for frame in frames
        if (cut := max(start - frame.position, 0)) < len(frame.data)
    ]


def printed_tail_start(log: StoredLog, lines: int, size: int) -> LogPlace:
    """Finds where the last `lines` lines start, or the last `size` bytes if those are fewer."""
    return tail_reader(log, PRINTED, lines, size).place


def printed_after(log: StoredLog, place: LogPlace, size: int) -> tuple[Sequence[Frame | Gap], LogPlace]:
    """Reads at most `size` bytes of stdout and stderr, and gives the place that follows them."""
    reader = LogReader(log, place)
    return list(reader.read(PRINTED, size)), reader.place
