"""Knows which tasks of each batch are live, and announces the end of the last.

Nothing here is stored. The announcement is committed with the end that causes it, so a crash neither loses nor
repeats it, and a batch that comes to life again ends again.
"""

from collections.abc import Iterable

from sup.protocol import events
from sup.protocol.jobspec import Batch
from sup.protocol.lifecycle import Status
from sup.supervisor.daemon.child_updates import tell_parent_of_batch
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.queries import statuses_of_batch
from sup.supervisor.daemon.store.table import Consequences, Table


class Batches:
    """Hears of each change to a row."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._live: dict[Batch, dict[Row, None]] = {}
        self.take_in(table.active.values())

    def take_in(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.spec.batch and row.is_live:
                self._live.setdefault(row.spec.batch, {})[row] = None

    def hear(self, row: Row) -> None:
        if not (batch := row.spec.batch):
            return
        if row.is_live:
            self.take_in([row])
        elif row in (live := self._live.get(batch, {})):
            del live[row]
            if not live:
                del self._live[batch]
                self._announce_end(batch, row)

    def _announce_end(self, batch: Batch, last: Row) -> None:
        counts = statuses_of_batch(self._table, batch)
        ended = events.BatchEnded(counts[Status.COMPLETED], counts[Status.FAILED], counts[Status.KILLED])
        summary = f"the batch in {last.group} has ended: {ended.counts}"
        notification = events.Notification("failed" if ended.failed else "done", summary)
        event = self._table.events.add(ended, last.task, notification)
        self._table.consequences.append(Consequences(last, [], [event]))
        tell_parent_of_batch(self._table, last, summary)
