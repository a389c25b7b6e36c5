"""Numbers events and keeps the latest, so that a reader can go on from wherever it was."""

import json
from collections.abc import Mapping, Sequence

from sup.protocol import codec
from sup.protocol.events import Change, Event, Notification, Plain, make_event
from sup.protocol.task import Task, timestamp
from sup.supervisor.daemon.store.database import Database

_KEPT_EVENTS = 1_000_000
_PRUNE_EVERY = 1000
_PAGE = 500
# SQLite syncs its log long before that holds this many events.
_MOST_UNSYNCED = 100_000


class Events:
    """Stores events. Readers get committed ones only, so that no number they have seen is given out again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seq: int = database.read("SELECT coalesce(max(seq), 0) FROM events")[0][0]
        self.committed_seq = self._seq
        self.are_mirrored = False

    def mark_committed(self) -> None:
        self.committed_seq = self._seq

    def mark_discarded(self) -> None:
        self._seq = self.committed_seq

    def leave_gap(self) -> None:
        """Skips the numbers that a power cut may have taken back, after a reader had seen them."""
        self._seq += _MOST_UNSYNCED
        self.add(Plain("changed"))

    def add(
        self, change: Change, task: Task | None = None, notification: Notification | None = None
    ) -> Event:
        event = make_event(self._seq + 1, timestamp(), change, task, notification)
        # The mirror words an event's detail anew, with the ids that its tasks have there.
        self.add_drafts([{**event, "why": task.why} if self.are_mirrored and task and task.why else event])
        return event

    def add_drafts(self, drafts: Sequence[Mapping[str, object]]) -> None:
        """Numbers and stores events that were laid out ahead."""
        first, self._seq = self._seq + 1, self._seq + len(drafts)
        rows = [(seq, codec.encode({**draft, "seq": seq})) for seq, draft in enumerate(drafts, first)]
        self._database.write_many(("events", first), "INSERT INTO events VALUES (?, ?)", rows)
        if self._seq % _PRUNE_EVERY < len(drafts):
            self._database.write("old events", "DELETE FROM events WHERE seq <= ?", self._seq - _KEPT_EVENTS)

    def after(self, seq: int) -> list[Event]:
        """Gives the next page. It begins with an event of the type `gap` if some are no longer stored."""
        query = "SELECT event FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        found = self._database.read(query, seq, self.committed_seq, _PAGE)
        events: list[Event] = [json.loads(event) for (event,) in found]
        if events and (first := events[0])["seq"] > seq + 1:
            events.insert(0, Event(seq=first["seq"] - 1, time=first["time"], type="gap", id=None))
        return events
