"""Learns from a task's files what became of an attempt whose worker the supervisor is not in touch with."""

import contextlib
import math
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from sup.protocol import USES_LINUX
from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.home import Home, Owner
from sup.protocol.messages.reports import Mark, Report
from sup.protocol.taskfiles import History, TaskFiles, file_id
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Draining, Queued, Running, Starting
from sup.supervisor.daemon.runners.local.directories import is_old, latest_attempt, take_directory
from sup.supervisor.daemon.store.queries import ended_agents
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.identity import BOOT, Identity


class Findings(NamedTuple):
    """Holds what an attempt's files say."""

    mark: Mark | None
    record: Report | None
    # A worker that has written its last record and let go of the lock does not count.
    live_worker: Identity | None
    # This is false only if it is certain that nothing has run, so that the attempt may be started.
    may_have_run: bool
    # The attempt was run from other files than these, which are a copy, so its processes are another home's.
    is_elsewhere: bool
    has_damaged_record: bool


def files_of(home: Home, row: Row) -> TaskFiles:
    return TaskFiles(home.task_directory(row.number), row.state.attempt)


def inspect(home: Home, row: Row) -> Findings | None:
    """Reads the lock, the start mark and the exit record. It gives None while a worker is starting or dying."""
    files, phase = files_of(home, row), row.state.phase
    assert isinstance(phase, Starting | Running | Draining)
    is_fresh = isinstance(phase, Starting) and phase.boot == BOOT
    take_directory(home, row)
    with files.inspection() as is_held:
        mark, record = files.read_mark(), files.read_record()
        # A worker names itself before it spawns, and only a power cut can have taken that line.
        if mark and is_fresh and not (is_held or record) and files.is_mark_empty():
            files.give_up_claim()
            mark = None
    may_have_run = bool(mark or record or not is_fresh)
    if mark and phase.boot == BOOT and mark.boot not in (None, BOOT):
        # The table is older than the files, and the pids in those are of an earlier boot.
        return Findings(None, record, None, may_have_run, is_elsewhere=True, has_damaged_record=False)
    named = (mark and mark.worker) or (None if isinstance(phase, Starting) else phase.worker)
    worker = Identity(*named) if named and phase.boot == BOOT and Identity(*named).is_alive() else None
    if worker and has_left(worker, row, mark):
        worker = None
    if is_held and not worker:
        return None
    if record and not (record.leftovers or is_held):
        worker = None
    if mark and mark.directory:
        is_elsewhere = phase.boot == BOOT and mark.directory != files.directory_id()
    else:
        is_elsewhere = worker is not None and not is_held
    return Findings(mark, record, worker, may_have_run, is_elsewhere, not record and files.has_record())


def has_left(worker: Identity, row: Row, mark: Mark | None) -> bool:
    """Says whether a live worker has let go of the task, and so may be serving another.

    The files cannot tell, since they may be older than that or damaged. But a worker holds its task's directory
    and lock open. Only Linux shows those, and only there are workers reused.
    """
    directory = mark and mark.directory
    # A mark that names no directory is of release 0.1, which reused no worker.
    if not USES_LINUX or (mark and mark.worker and not directory):
        return False
    try:
        descriptors = [entry.path for entry in os.scandir(f"/proc/{worker.pid}/fd")]
    except OSError:
        return False
    for path in descriptors:
        with contextlib.suppress(FileNotFoundError):
            if directory and file_id(os.stat(path)) == directory:
                return False
            # With the mark lost, only the path of the lock says which task the worker has.
            if not directory and (lock := re.search(r"/tasks/([0-9]+)/lock$", os.readlink(path))):
                return int(lock[1]) != row.number
    return bool(directory)


def has_live_old_worker(home: Home, row: Row) -> bool:
    files = files_of(home, row)
    with contextlib.suppress(OSError, SupError):
        if (mark := files.read_mark()) and mark.worker and is_old(mark) and not files.has_record():
            return row.spec.is_for_slurm or (mark.boot == BOOT and Identity(*mark.worker).is_alive())
    return False


def in_order_of_ending(home: Home, rows: Iterable[Row]) -> list[Row]:
    """Sorts rows by when their attempts ended, on a clock that never jumps. Those without a record come last."""

    def moment(row: Row) -> float:
        with contextlib.suppress(OSError, SupError):
            if record := files_of(home, row).read_record():
                return record.session_held_at
        return math.inf

    return sorted(rows, key=moment)


def bar_from_starting(home: Home, row: Row) -> bool:
    """Takes the start mark, and says whether that was in time. An earlier supervisor's worker may want it."""
    try:
        take_directory(home, row)
        History(Directory(home.task_directory(row.number))).prune()
        return files_of(home, row).claim()
    except (OSError, SupError):
        # No worker can make the mark either.
        return True


def check_recoverable(home: Home, rows: Iterable[Row], previous: Owner) -> None:
    """Raises for tasks that this supervisor would misjudge: those of a newer format, or of another host."""
    for row in rows:
        files, phase = files_of(home, row), row.state.phase
        if (
            isinstance(phase, Starting | Running | Draining)
            and phase.boot != BOOT
            and not row.spec.is_for_slurm
        ):
            # Locks may not reach across hosts, so there a running row is evidence enough.
            is_other_boot = phase.boot.partition(" ")[0] != BOOT.partition(" ")[0]
            if is_other_boot and previous.host not in ("", os.uname().nodename):
                raise home.foreign_error(previous)
            with contextlib.suppress(OSError), files.inspection() as is_held:
                if is_held:
                    raise home.foreign_error(previous)
        with contextlib.suppress(OSError):
            files.read_mark()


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
