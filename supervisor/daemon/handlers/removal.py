"""Deletes rows and their output."""

import time

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task, timestamp
from sup.protocol.text import visible
from sup.protocol.units import counted, parse_duration
from sup.supervisor.daemon.handlers.call import Call, unknown_task
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting

_BATCH = 50


def remove(call: Call, ids: list[str]) -> Waiting[Json]:
    is_repeat = call.table.history.recall(call.id + " rows") is not None
    rows = call.pin(lambda: [call.table.find(reference) for reference in ids])
    removed: list[Task] = []
    errors = []
    for count, (reference, row) in enumerate(zip(ids, rows, strict=True), 1):
        try:
            if row is None:
                if not is_repeat:
                    raise unknown_task(reference)
            elif not call.may_change(row):
                call.check_may_change(row)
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
                removed.append(row.task)
        except SupError as error:
            errors.append(error.to_dict())
        if count % _BATCH == 0:
            yield []
    return _summary(call, removed) | {"errors": errors}


def clean(call: Call, all: bool, older_than: float | None) -> Waiting[Json]:
    cutoff = timestamp(max(time.time() - parse_duration(older_than or 0), 0))
    removed: list[Task] = []
    errors = []
    kept = {"unseen": 0, "leftovers": 0}
    # The parent of a live task stays, so that killing it still reaches the family.
    needed = {ancestor for row in call.table.active.values() for ancestor in call.table.ancestors(row)}
    after = 0
    while rows := call.table.select(
        "number > ? AND +ended_at <= ? ORDER BY number LIMIT ?", after, cutoff, _BATCH
    ):
        after = rows[-1].number
        for row in filter(call.may_change, rows):
            task = row.task
            if row.is_active or row in needed:
                kept["leftovers"] += 1
            elif not all and not task.seen and (task.status == Status.FAILED or task.type == "agent"):
                kept["unseen"] += 1
            else:
                try:
                    _delete(call, row)
                    removed.append(task)
                except SupError as error:
                    errors.append(error.to_dict())
        yield []
    return _summary(call, removed) | {"errors": errors, "kept": kept}


def _summary(call: Call, removed: list[Task]) -> Json:
    """With each worktree that the removed tasks had, and a task that still uses it, if one does."""
    worktrees = {}
    for path in {task.worktree_path for task in removed if task.worktree_path}:
        inside = call.table.select("instr(cwd || '/', ?) = 1 ORDER BY active DESC", visible(path) + "/")
        users = (row.task for row in inside if row.is_active or row.task.worktree_path == path)
        worktrees[path] = next((task.id for task in users), None)
    return {"removed": [task.id for task in removed], "worktrees": worktrees}


def _delete(call: Call, row: Row) -> None:
    import shutil  # here, because it loads three compression libraries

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
