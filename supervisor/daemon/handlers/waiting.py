"""Handles the requests that are answered when something has happened."""

from dataclasses import replace

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.messages.waiting import Changes, Follow, Sighting, Wait, WaitUntilReady
from sup.protocol.task import Task
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting
from sup.supervisor.daemon.store.queries import end_order
from sup.supervisor.daemon.store.table import NEW_EVENTS


@handles(Wait)
def wait(call: Call, request: Wait) -> Waiting[list[Task]]:
    rows = _named(call, request.ids, request.any)
    call.waits_for(rows)
    if request.any and rows:
        while not (ended := [row for row in rows if not row.is_live]):
            yield from call.await_change(rows, rows)
        return [min(ended, key=lambda row: end_order(call.table, row)).task]
    records = []
    for row in rows:
        while row.is_live:
            yield from call.await_change([row], rows)
        records.append(row.task)
    return records


@handles(WaitUntilReady)
def wait_until_ready(call: Call, request: WaitUntilReady) -> Waiting[list[Task]]:
    if request.ids is None:
        rows = call.select_all(lambda row: row.is_live and row.spec.has_ready_test, request.group)
    else:
        rows = _named(call, request.ids, is_any=False)
    if plain := next((row for row in rows if not row.spec.has_ready_test), None):
        raise SupError(
            Code.UNSUPPORTED, f"{TASK} was not run with --ready; try `sup wait --match`", plain.task
        )
    call.waits_for(rows)
    while all(row.is_live for row in rows) and not all(row.is_ready for row in rows):
        yield from call.await_change(rows, rows)
    return [row.task for row in rows]


def _named(call: Call, ids: list[str], is_any: bool) -> list[Row]:
    rows = []
    for reference, row in zip(ids, call.targets(ids), strict=True):
        if row is None:
            raise call.unknown_task(reference)
        if row is call.caller and row.is_live and not (is_any and len(ids) > 1):
            raise SupError(Code.WRONG_STATE, f"{row.id} cannot wait for itself; name another task")
        rows.append(row)
    return rows


@handles(Follow)
def follow(call: Call, request: Follow) -> Waiting[Changes]:
    stored, since = call.table.events, request.since
    if since is not None and not 0 <= since <= stored.committed_seq:
        raise SupError(Code.INVALID, f"there is no event {since}; the latest is {stored.committed_seq}")
    watched = {row: seen for id, seen in request.watched.items() if (row := call.table.find(id))}
    call.waits_for(list(watched))
    is_quiet = since in (None, stored.committed_seq) and len(watched) == len(request.watched)
    if request.wait and is_quiet and all(_is_watched(call, row, seen) for row, seen in watched.items()):
        yield [*watched] if since is None else [NEW_EVENTS, *watched]
    events = [] if since is None else stored.after(since)
    seq = events[-1]["seq"] if events else stored.committed_seq if since is None else since
    events = [event for event in events if request.types is None or event["type"] in request.types]
    named = [
        call.table.find(id)
        for id in dict.fromkeys(event["id"] for event in events if request.with_records)
        if id
    ]
    # Without events, a follower has no other way to learn what else has changed in a record.
    changed = [row for row, seen in watched.items() if since is None or not _is_as_seen(row, seen)]
    rows = [row for row in dict.fromkeys([*named, *changed]) if row and call.table.exists(row)]
    removed = [id for id in request.watched if not call.table.find(id)]
    # A worker whose pid a client has seen gets no further task.
    return Changes(events, seq, [replace(row.task, worker_pid=None) for row in rows], removed)


def _is_as_seen(row: Row, seen: Sighting) -> bool:
    return (row.status, row.state.attempt, row.state.leftovers) == (seen.status, seen.attempt, seen.leftovers)


def _is_watched(call: Call, row: Row, seen: Sighting) -> bool:
    """Has the row woken once its log is past the position. Gives False if it is no longer as it was seen."""
    return _is_as_seen(row, seen) and (
        seen.position is None or call.parts.runners.of(row).watch_log(row, seen.position)
    )
