"""Follows the batches that have live tasks."""

from collections.abc import Iterable

from sup.protocol import events
from sup.protocol.jobspec import Batch
from sup.protocol.task import Status
from sup.supervisor.daemon.children import tell_parent_of_batch
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.slices import in_turns
from sup.supervisor.daemon.stopping import stop_in_slices
from sup.supervisor.daemon.store.queries import completed_of_batch, statuses_of_batch
from sup.supervisor.daemon.store.table import Consequences, Table
from sup.worker.system.loop import Loop


class Batches:
    """Knows which tasks of each batch are live, carries out `--fail-fast`, and announces the end of the last.

    Nothing here is stored. The announcement is committed with the end that causes it, so a crash neither loses nor
    repeats it, and a batch that comes to life again ends again.
    """

    def __init__(self, loop: Loop, table: Table, scheduler: Scheduler) -> None:
        self._loop, self._table, self._scheduler = loop, table, scheduler
        self._live: dict[Batch, dict[Row, None]] = {}
        self._cut_short: set[Batch] = set()
        self.take_in(table.active.values())

    def take_in(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if (batch := row.spec.batch) and row.is_live and row not in self._live.setdefault(batch, {}):
                self._live[batch][row] = None
                self._cut_short.discard(batch)

    def hear(self, row: Row) -> None:
        if not (batch := row.spec.batch):
            return
        if row.is_live:
            self.take_in([row])
        elif row in (live := self._live.get(batch, {})):
            del live[row]
            if not live:
                del self._live[batch]
                self._cut_short.discard(batch)
                self._announce_end(batch, row)
            elif row.spec.fail_fast and row.status == Status.FAILED and batch not in self._cut_short:
                self._cut_short.add(batch)
                rest = self._table.with_descendants(
                    other for other in live if other.is_live and not other.state.stop
                )
                in_turns(self._loop, stop_in_slices(self._table, self._scheduler, rest, row.id))

    def _announce_end(self, batch: Batch, last: Row) -> None:
        counts = statuses_of_batch(self._table, batch)
        ended = events.BatchEnded(counts[Status.COMPLETED], counts[Status.FAILED], counts[Status.KILLED])
        summary = f"the batch in {last.group} has ended: {ended.counts}"
        if last.is_agent and last.spec.worktree and (unchanged := _count_without_changes(self._table, batch)):
            summary += f"; {unchanged} of the completed changed nothing"
        notification = events.Notification("failed" if ended.failed else "done", summary)
        event = self._table.events.add(ended, last.task, notification)
        self._table.consequences.append(Consequences(last, [], [event]))
        tell_parent_of_batch(self._table, last, summary)


def _count_without_changes(table: Table, batch: Batch) -> int:
    """Counts the agents that have only answered, which may be with a question."""
    return sum(row.task.has_no_changes for row in completed_of_batch(table, batch))
