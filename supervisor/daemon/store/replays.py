"""Remembers which steps a request has taken, so that one which is sent again after a crash acts once."""

import json
from enum import StrEnum

from sup.supervisor.daemon.store.database import Database

_KEPT_REPLAYS = 20_000
_PRUNE_EVERY = 1000


class ReplayStep(StrEnum):
    """Names what a request must not do twice. The values are stored."""

    CHOSEN = "chosen"
    SUBMITTED = "submitted"
    STARTED = "started"
    RESUMED = "resumed"
    RESTARTED = "restarted"
    INTERRUPTED = "interrupted"
    FORWARDED = "forwarded"
    GROUP_REMOVED = "group removed"


class Replays:
    """Keeps the latest steps, each with the numbers of the tasks that it chose or made."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = 0

    def remember(self, request_id: str, step: ReplayStep, tasks: list[int | None]) -> None:
        statement = "INSERT OR REPLACE INTO replays VALUES (NULL, ?, ?, ?)"
        self._database.write(("replay", request_id, step), statement, request_id, step, json.dumps(tasks))
        if self._count % _PRUNE_EVERY == 0:
            statement = "DELETE FROM replays WHERE age <= (SELECT max(age) FROM replays) - ?"
            self._database.write("old replays", statement, _KEPT_REPLAYS)
        self._count += 1

    def recall(self, request_id: str, step: ReplayStep) -> list[int | None] | None:
        """Gives the step's tasks, or None if the request has not taken the step."""
        found = self._database.read(
            "SELECT tasks FROM replays WHERE request = ? AND step = ?", request_id, step
        )
        return json.loads(found[0][0]) if found else None
