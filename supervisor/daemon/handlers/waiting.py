"""Handles the requests that are answered when something has happened."""

from sup.protocol import orders, replies, requests
from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.registry import handles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting
from sup.supervisor.daemon.store.queries import end_order
from sup.supervisor.daemon.store.table import NEW_EVENTS


@handles(requests.Wait)
def wait(call: Call, request: requests.Wait) -> Waiting[list[Task]]:
    rows = _choose(call, request)
    call.waits_for(rows)
    if request.any and rows:
        while not (ended := [row for row in rows if not row.is_live]):
            yield rows
        return [min(ended, key=lambda row: end_order(call.table, row)).task]
    records = []
    for row in rows:
        while row.is_live:
            yield [row]
        records.append(row.task)
    return records


@handles(requests.WaitUntilReady)
def wait_until_ready(call: Call, request: requests.WaitUntilReady) -> Waiting[list[Task]]:
    rows = _choose(call, requests.Wait(request.ids, group=request.group))
    if request.ids is None:
        rows = [row for row in rows if row.spec.ready]
    elif plain := next((row for row in rows if not row.spec.ready), None):
        raise SupError(
            Code.UNSUPPORTED, f"{plain.id} was not run with --ready; try `sup wait --match`", plain.task
        )
    call.waits_for(rows)
    while all(row.is_live for row in rows) and not all(row.is_ready for row in rows):
        yield rows
    return [row.task for row in rows]


def _choose(call: Call, request: requests.Wait) -> list[Row]:
    if request.ids is None:
        return call.select_all(lambda row: row.is_live, request.group)
    rows = []
    for reference, row in zip(request.ids, call.targets(request.ids), strict=True):
        if row is None:
            raise call.unknown_task(reference)
        if row is call.caller and row.is_live and not (request.any and len(request.ids) > 1):
            raise SupError(Code.WRONG_STATE, f"{row.id} cannot wait for itself; name another task")
        rows.append(row)
    return rows


@handles(requests.Follow)
def follow(call: Call, request: requests.Follow) -> Waiting[Task]:
    row = call.row(request.id)
    call.waits_for([row])
    task = row.task
    is_unchanged = (task.status, task.detail) == (request.status, request.detail)
    if row.is_active and is_unchanged and _watch(call, row, request.position):
        yield [row]
    return row.task


def _watch(call: Call, row: Row, position: int) -> bool:
    """Has the row woken once its log is past the position. Gives False for a copied log that is past it already."""
    if row.far:
        # A queued task may have the output of earlier attempts, which is no news.
        return row.status == Status.QUEUED or call.parts.far_hosts.log_end(row) <= position
    call.parts.host.post(row, orders.Watch(position))
    return True


@handles(requests.ReadEvents)
def read_events(call: Call, request: requests.ReadEvents) -> Waiting[replies.EventBatch]:
    stored = call.table.events
    since = stored.committed_seq if request.since is None else request.since
    while request.wait and stored.committed_seq == since:
        yield [NEW_EVENTS]
    return _events_after(call, since)


def _events_after(call: Call, since: int) -> replies.EventBatch:
    stored = call.table.events
    if not 0 <= since <= stored.committed_seq:
        raise SupError(Code.INVALID, f"there is no event {since}; the latest is {stored.committed_seq}")
    found = stored.after(since)
    return replies.EventBatch(found, found[-1]["seq"] if found else since)


@handles(requests.ReadChanges)
def read_changes(call: Call, request: requests.ReadChanges) -> Waiting[replies.Changes]:
    watched = {row: position for id, position in request.positions.items() if (row := call.table.find(id))}
    call.waits_for(list(watched))
    is_unchanged = call.table.events.committed_seq == request.since
    if (
        request.wait
        and is_unchanged
        and all(_watch(call, row, position) for row, position in watched.items())
    ):
        yield [NEW_EVENTS, *watched]
    batch = _events_after(call, request.since)
    named = dict.fromkeys(event["id"] for event in batch.events)
    rows = (call.table.find(id) for id in named if id)
    return replies.Changes(batch.events, batch.seq, [row.task for row in rows if row])
