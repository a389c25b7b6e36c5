"""Requests that are answered when something has happened."""

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.supervisor.daemon.handlers.call import Call, unknown_task
from sup.supervisor.daemon.server import Waiting
from sup.supervisor.daemon.store.table import EVENTS


def wait(call: Call, ids: list[str] | None, any: bool, group: str | None) -> Waiting[list[Json]]:
    """The tasks in the order asked for; with `any`, the first to have ended. `ids` of None means all."""
    if ids is None:
        rows = call.everything(lambda row: row.task.live, group)
    else:
        rows = []
        for reference, row in zip(ids, call.targets(ids), strict=True):
            if row is None:
                raise unknown_task(reference)
            if row is call.caller and row.task.live and not (any and len(ids) > 1):
                raise SupError(Code.WRONG_STATE, f"{row.task.id} cannot wait for itself; name another task")
            rows.append(row)
    call.waits_for(rows)
    if any and rows:
        while not (ended := [row.task for row in rows if not row.task.live]):
            yield rows
        return [min(ended, key=lambda task: task.ended_at or "").to_dict()]
    records = []
    for row in rows:
        while row.task.live:
            yield [row]
        records.append(row.task.to_dict())
    return records


def follow(call: Call, id: str, position: int, status: str, detail: str | None) -> Waiting[Json]:
    """Returns when the log may have passed `position`, or the task is no longer as the caller saw it."""
    row = call.row(id)
    call.waits_for([row])
    if row.is_active and (row.task.status, row.task.detail) == (status, detail):
        call.crew.post(row, {"op": "watch", "position": position})
        yield [row]
    return row.task.to_dict()


def events(call: Call, since: int | None, wait: bool) -> Waiting[Json]:
    history = call.table.history
    since = history.committed_seq if since is None else since
    if not 0 <= since <= history.committed_seq:
        raise SupError(Code.INVALID, f"there is no event {since}; the latest is {history.committed_seq}")
    while wait and history.committed_seq == since:
        yield [EVENTS]
    found = history.events_after(since)
    return {"events": found, "seq": found[-1]["seq"] if found else since}
