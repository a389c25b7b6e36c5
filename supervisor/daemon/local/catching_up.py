"""Brings a row up to the latest attempt in its task's files, for a table that is an older copy or is damaged."""

import contextlib
import os

from sup.protocol.errors import SupError
from sup.protocol.home import Home
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor.daemon.local.directories import latest_attempt
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued
from sup.supervisor.daemon.store.queries import ended_agents
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.identity import BOOT


def catch_up(home: Home, table: Table, row: Row) -> bool:
    """Makes the row `Starting` if its files have an attempt that it knows nothing of, and says whether it did."""
    attempt = latest_attempt(home, row)
    if attempt <= _last_launched(table, row):
        return False
    mark = TaskFiles(home.task_directory(row.number), attempt).read_mark()
    table.apply(row, facts.Overtaken(attempt, (mark and mark.boot) or BOOT))
    return True


def catch_up_all(home: Home, table: Table) -> set[Row]:
    """Looks at each row that can have had another attempt, and gives those that had."""
    rows = [*table.active.values(), *table.damaged]
    names: set[str] = set()
    overtaken = set()
    # Whoever needs a row or a directory that cannot be read meets the same error, and reports it.
    with contextlib.suppress(OSError, SupError):
        names = set(os.listdir(home.tasks))
        rows += ended_agents(table)
    for row in rows:
        if str(row.number) in names:
            with contextlib.suppress(OSError, SupError):
                if catch_up(home, table, row):
                    overtaken.add(row)
    table.damaged.clear()
    return overtaken


def _last_launched(table: Table, row: Row) -> int:
    phase = row.state.phase
    if row in table.damaged and not row.is_active:
        return 0
    # The attempt's number goes up when a restart begins, but already when a resumed agent is queued.
    return row.state.attempt - (isinstance(phase, Queued) and phase.restart_at is None)
