"""Kills tasks with their families, and waits until they are gone."""

from sup.protocol.errors import SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.units import parse_duration
from sup.supervisor.daemon.handlers.call import Call, unknown_task
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting


def kill(call: Call, ids: list[str] | None, grace: float | None, group: str | None) -> Waiting[Json]:
    """`ids` of None means all."""
    grace = None if grace is None else parse_duration(grace)
    errors = []
    if ids is None:
        rows = call.everything(call.may_change, group)
    else:
        rows = []
        for reference, row in zip(ids, call.targets(ids), strict=True):
            try:
                if row is None:
                    raise unknown_task(reference)
                call.check_may_change(row)
                rows.append(row)
            except SupError as error:
                errors.append(error.to_dict())
    family = call.table.families(rows)
    named = set(rows)
    before = {row: (row.task.live, row.task.leftovers) for row in family if row.is_active or row in named}
    yield from stop_all(call, family, grace)
    stopped = [
        {"task": row.task.to_dict(), "was_live": was_live, "leftovers": leftovers, "survivors": row.survivors}
        for row, (was_live, leftovers) in before.items()
    ]
    return {"stopped": stopped, "errors": errors}


def stop_all(call: Call, family: list[Row], grace: float | None) -> Waiting[None]:
    # Ended members too: the wish also bars a request for a new child that is still on its way.
    for row in family:
        call.crew.stop(row, call.asker, row.spec["grace"] if grace is None else grace)
    for row in family:
        while row.is_active and row.stop:
            yield [row]
