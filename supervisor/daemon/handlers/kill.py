"""Handles `sup kill`, which returns once the processes are gone."""

from typing import NamedTuple

from sup.protocol.errors import Code, Fault, SupError, as_still_possible
from sup.protocol.messages.control import (
    Kill,
    Killed,
    KilledTask,
)
from sup.protocol.units import parse_duration
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import STORED_PATIENCE, by_host, handles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.runners.far.host import FarHost
from sup.supervisor.daemon.slices import Waiting, in_slices
from sup.supervisor.daemon.stopping import stop_in_order, stop_in_slices


class _Before(NamedTuple):
    """Holds how a kill found a task."""

    was_live: bool
    leftovers: int


@handles(Kill)
def kill(call: Call, request: Kill) -> Waiting[Killed]:
    grace = None if request.grace is None else parse_duration(request.grace)
    chosen, errors = yield from call.targets_or_errors(request.ids)
    family, named = call.table.with_descendants(chosen), set(chosen)
    found: dict[Row, _Before] = {}

    def stop(rows: list[Row]) -> None:
        faults = {row: Fault.of(error) for row in rows if (error := _out_of_reach(call, row))}
        errors.extend(faults.values())
        rows = [row for row in rows if row not in faults]
        found.update(
            {row: _Before(row.is_live, row.state.leftovers) for row in rows if row.is_active or row in named}
        )
        stop_in_order(call.table, rows, call.asker, grace)

    yield from stop_in_slices(call.table, call.scheduler, family, call.asker, stop)
    before = {row: found[row] for row in family if row in found}
    family = [row for row in before if row.is_active]
    for host, rows in by_host(call, family).items():
        if unconfirmed := (yield from _await_confirmation(host, rows)):
            errors.append(_not_confirmed(host, unconfirmed))
            for row in unconfirmed:
                before.pop(row, None)
    family = [row for row in family if not row.far]
    # The later tasks go first, so that it is their workers that are checked on if they hold the others up.
    for row in sorted(family, key=lambda row: -row.number):
        # A task that has been resumed or restarted meanwhile has lost the wish, and is not waited for.
        while row.is_active and row.is_to_be_killed:
            if error := _out_of_reach(call, row):
                errors.append(Fault.of(as_still_possible(error)))
                before.pop(row, None)
                break
            yield [row]

    def describe(row: Row) -> KilledTask | None:
        was_live, leftovers = before[row]
        # What had ended by itself was not reported by this kill, unless it was named.
        if was_live or row in named:
            call.table.note_reported(row.number, row.state.attempt)
        is_listed = row in named or row.state.survivors or not (row.is_auxiliary and was_live)
        return (
            KilledTask(call.record_of(row), was_live, leftovers, list(row.state.survivors))
            if is_listed
            else None
        )

    return Killed(list(filter(None, (yield from in_slices(describe, before)))), errors)


def _await_confirmation(host: FarHost, rows: list[Row]) -> Waiting[list[Row]]:
    """Waits until the host is away or overdue, and gives the tasks whose kill is then still only stored."""
    if any(row.state.stop for row in rows):
        host.try_now()
    # The host may stop the tasks that others come after one by one.
    graces = [row.state.stop.grace for row in rows if row.state.stop]
    turns = 1 + sum(row.spec.has_ready_test for row in rows)
    with host.deadline(STORED_PATIENCE + turns * max(graces, default=0)) as deadline:
        for row in rows:
            while (
                row.state.stop
                and (host.is_connected or host.is_worth_waiting_for)
                and not deadline.has_passed
            ):
                yield [row, host, deadline]
    return [row for row in rows if row.state.stop and row.is_active]


def _not_confirmed(host: FarHost, rows: list[Row]) -> Fault:
    which = rows[0].id if len(rows) == 1 else f"{len(rows)} tasks"
    message = f"the kill of {which} is not confirmed: {host.trouble()}. It is stored, and takes effect later"
    return Fault(Code.UNAVAILABLE, message, rows[0].task, may_take_effect=True)


def _out_of_reach(call: Call, row: Row) -> SupError | None:
    """Says why the task cannot be killed from here. A worker that merely does not answer is ended with it."""
    error = call.obstacle(row)
    return error if error and error.code != Code.UNAVAILABLE else None
