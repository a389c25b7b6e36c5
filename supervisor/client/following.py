"""Follows what changes in a home: its events, and the records and logs of chosen tasks."""

import time
from collections.abc import Iterable, Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.events import Event
from sup.protocol.job_checks import check_range
from sup.protocol.messages.waiting import Changes, Follow, Sighting
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection, StartPolicy, SupervisorStopped

# A follower of many tasks takes a flood in fewer and larger pieces.
_SHORTEST_ROUND = 0.02
# A worker whose files cannot be read ends each wait at once, since its log is further on than any reader gets.
_FRUITLESS_ROUNDS = 5
_PAUSE_WHEN_FRUITLESS = 0.1


def latest_event(connection: Connection, policy: StartPolicy = StartPolicy.AFTER_CRASH) -> int:
    return connection.call(Follow(None, {}, wait=False), policy).seq


class Follower:
    """Gives the changes round by round, with one request at a time however many tasks it watches.

    It gets the events after number `since`, or none. A caller inside a task lends its slot to the watched tasks.
    """

    def __init__(
        self,
        connection: Connection,
        since: int | None,
        types: list[str] | None = None,
        with_records: bool = False,
        policy: StartPolicy = StartPolicy.FOLLOWING,
    ) -> None:
        self.since = since
        self._connection = connection
        self._types, self._with_records, self._policy = types, with_records, policy
        self._is_stopped = False
        self._last_asked: tuple[int | None, dict[str, Sighting]] | None = None
        self._fruitless = 0
        self._next_round_at = 0.0

    def next(
        self, watched: Iterable[tuple[Task, int | None]] = (), until: float | None = None, wait: bool = True
    ) -> Changes | None:
        """Waits for news, or for the monotonic time `until`. Gives None, after a pause, if the supervisor is stopped.

        Each watched task comes with the position up to which its log has been read, or None.
        """
        sightings = {
            task.id: Sighting(task.status, task.attempt, task.leftovers, position)
            for task, position in watched
        }
        self._pace(sightings)
        # A viewer must hear at once that the supervisor is back.
        request = Follow(
            self.since, sightings, wait and not self._is_stopped, self._types, self._with_records
        )
        try:
            changes = self._connection.call(request, self._policy, until)
        except SupervisorStopped:
            self._is_stopped = True
            return None
        except SupError as error:
            if error.code != Code.TIMEOUT:
                raise
            return Changes([], self.since or 0, [], [])
        self._is_stopped = False
        self.since = None if self.since is None else changes.seq
        return changes

    def _pace(self, sightings: dict[str, Sighting]) -> None:
        asked, self._last_asked = self._last_asked, (self.since, sightings)
        self._fruitless = self._fruitless + 1 if asked == self._last_asked else 0
        if self._fruitless >= _FRUITLESS_ROUNDS:
            time.sleep(_PAUSE_WHEN_FRUITLESS)
        elif len(sightings) > 1:
            time.sleep(max(self._next_round_at - time.monotonic(), 0))
        self._next_round_at = time.monotonic() + _SHORTEST_ROUND


def events(connection: Connection, since: int | None = None, *, follow: bool = True) -> Iterator[Event]:
    """Yields every change after sequence number `since`, or from this call on."""
    check_range("since", since)
    first = connection.call(
        Follow(since, {}, wait=False), StartPolicy.AT_FIRST if follow else StartPolicy.ALWAYS
    )

    def rest(changes: Changes | None) -> Iterator[Event]:
        follower = Follower(connection, first.seq, policy=StartPolicy.AFTER_CRASH)
        while changes and (follow or changes.events):
            yield from changes.events
            changes = follower.next(wait=follow)

    return rest(first)
