"""Learns from a task's files what became of an attempt whose worker the supervisor is not in touch with."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from sup.protocol.directory import Directory
from sup.protocol.history import History
from sup.protocol.home import Home, Owner
from sup.protocol.reports import Mark, Report
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Draining, Running, Starting
from sup.worker.system.identity import BOOT, Identity


class Findings(NamedTuple):
    """Holds what an attempt's files say."""

    mark: Mark | None
    record: Report | None
    live_worker: Identity | None
    # This is false only if it is certain that nothing has run, so that the attempt may be started.
    may_have_run: bool


def files_of(home: Home, row: Row) -> TaskFiles:
    return TaskFiles(home.task_directory(row.number), row.state.attempt)


def inspect(files: TaskFiles, row: Row) -> Findings | None:
    """Reads the lock, the start mark and the exit record. It gives None while a worker is starting or dying."""
    phase = row.state.phase
    is_fresh = isinstance(phase, Starting) and phase.boot == BOOT
    with files.inspection() as is_held:
        mark, record = files.read_mark(), files.read_record()
        # A worker names itself before it spawns, and only a power cut can have taken that line.
        if mark == Mark() and is_fresh and not (is_held or record):
            files.give_up_claim()
            mark = None
    worker = Identity(*mark.worker) if is_held and mark and mark.worker else None
    if is_held and not (worker and worker.is_alive()):
        return None
    return Findings(mark, record, worker, may_have_run=bool(mark or record or not is_fresh))


def bar_from_starting(files: TaskFiles) -> bool:
    """Takes the start mark, and says whether that was in time. An earlier supervisor's worker may want it."""
    try:
        os.makedirs(files.directory, exist_ok=True)
        History(Directory(files.directory)).prune()
        return files.claim()
    except OSError:
        # No worker can make the mark either.
        return True


def check_recoverable(home: Home, rows: Iterable[Row], previous: Owner) -> None:
    """Raises for tasks that this supervisor would misjudge: those of a newer format, or of another host."""
    for row in rows:
        files, phase = files_of(home, row), row.state.phase
        if isinstance(phase, Starting | Running | Draining) and phase.boot != BOOT:
            is_other_boot = phase.boot.partition(" ")[0] != BOOT.partition(" ")[0]
            with files.inspection() as is_held:
                # Locks may not reach across hosts, so there a running row is evidence enough.
                if is_held or (is_other_boot and previous.host not in ("", os.uname().nodename)):
                    raise home.foreign_error(previous)
        with contextlib.suppress(OSError):
            files.read_mark()
