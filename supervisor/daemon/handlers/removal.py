"""Deletes rows and their output."""

import shutil
import time

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Status
from sup.protocol.shapes import Json
from sup.protocol.task import timestamp
from sup.protocol.units import counted, parse_duration
from sup.supervisor.daemon.handlers.call import Call, unknown_task
from sup.supervisor.daemon.row import Row
from sup.supervisor.daemon.switchboard import Waiting

_BATCH = 50


def remove(call: Call, ids: list[str]) -> Waiting[Json]:
    is_repeat = call.table.history.recall(call.id + " rows") is not None
    rows = call.pin(lambda: [call.table.find(reference) for reference in ids])
    removed, errors = [], []
    for count, (reference, row) in enumerate(zip(ids, rows, strict=True), 1):
        try:
            if row is None:
                if not is_repeat:
                    raise unknown_task(reference)
            elif row.is_active:
                state = (
                    f"is {row.task.status}"
                    if row.task.live
                    else f"has {counted(row.task.leftovers, 'leftover')}"
                )
                raise SupError(
                    Code.WRONG_STATE, f"{row.task.id} {state}; kill it first, or use `sup rm --force`"
                )
            elif call.table.exists(row):
                _delete(call, row)
                removed.append(row.task.id)
        except SupError as error:
            errors.append(error.to_dict())
        if count % _BATCH == 0:
            yield []
    return {"removed": removed, "errors": errors}


def clean(call: Call, all: bool, older_than: float | None) -> Waiting[Json]:
    cutoff = timestamp(max(time.time() - parse_duration(older_than or 0), 0))
    removed: list[str] = []
    errors = []
    kept = {"unseen": 0, "leftovers": 0}
    # The parent of a live task stays, so that killing it still reaches the family.
    needed = {ancestor for row in call.table.active.values() for ancestor in call.table.ancestors(row)}
    after = 0
    while rows := call.table.select(
        "number > ? AND +ended_at <= ? ORDER BY number LIMIT ?", after, cutoff, _BATCH
    ):
        after = rows[-1].number
        for row in rows:
            task = row.task
            if row.is_active or row in needed:
                kept["leftovers"] += 1
            elif not all and not task.seen and (task.status == Status.FAILED or task.type == "agent"):
                kept["unseen"] += 1
            else:
                try:
                    _delete(call, row)
                    removed.append(task.id)
                except SupError as error:
                    errors.append(error.to_dict())
        yield []
    return {"removed": removed, "errors": errors, "kept": kept}


def _delete(call: Call, row: Row) -> None:
    # Files first: that frees the room which the commit may need, and a crash leaves nothing unlisted.
    try:
        shutil.rmtree(call.supervisor.home.task_directory(row.number))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise SupError(Code.STORAGE, f"cannot delete the output of {row.task.id}: {error}") from error
    for child in call.table.children(row):
        child.task.parent = row.task.parent  # the family stays whole for whoever kills the grandparent
        call.table.changed(child)
    call.table.remove(row)
