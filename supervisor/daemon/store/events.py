"""What happened, for those who ask later: numbered events, and memos on requests that may come again."""

import json
from typing import Any

from sup.protocol.jsonvalues import Json
from sup.protocol.task import timestamp
from sup.supervisor.daemon.store.database import Database

_KEPT_EVENTS = 1_000_000
_KEPT_MEMOS = 20_000
_PRUNE_EVERY = 1000
_BATCH = 500


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._memo_count = 0
        self.rewind()
        self.committed_seq = self._seq

    def rewind(self) -> None:
        self._seq: int = self._database.read("SELECT coalesce(max(seq), 0) FROM events")[0][0]

    def mark_committed(self) -> None:
        self.committed_seq = self._seq

    def add_event(self, event_type: str, facts: Json) -> Json:
        self._seq += 1
        event = {"seq": self._seq, "time": timestamp(), "type": event_type} | facts
        self._database.write(
            ("event", self._seq), "INSERT INTO events VALUES (?, ?)", self._seq, json.dumps(event)
        )
        if self._seq % _PRUNE_EVERY == 0:
            self._database.write("old events", "DELETE FROM events WHERE seq <= ?", self._seq - _KEPT_EVENTS)
        return event

    def events_after(self, seq: int) -> list[Json]:
        # Committed ones only: a number that a reader has seen must never be given to another event.
        found = self._database.read(
            "SELECT event FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?",
            seq,
            self.committed_seq,
            _BATCH,
        )
        events = [json.loads(event) for (event,) in found]
        if events and (first := events[0])["seq"] > seq + 1:
            events.insert(0, {"seq": first["seq"] - 1, "time": first["time"], "type": "gap", "id": None})
        return events

    def remember(self, request_id: str, value: object) -> None:
        self._database.write(
            ("memo", request_id),
            "INSERT OR REPLACE INTO memos (request, value) VALUES (?, ?)",
            request_id,
            json.dumps(value),
        )
        if self._memo_count % _PRUNE_EVERY == 0:
            self._database.write(
                "old memos", "DELETE FROM memos WHERE age <= (SELECT max(age) FROM memos) - ?", _KEPT_MEMOS
            )
        self._memo_count += 1

    def recall(self, request_id: str) -> Any:
        found = self._database.read("SELECT value FROM memos WHERE request = ?", request_id)
        return json.loads(found[0][0]) if found else None
