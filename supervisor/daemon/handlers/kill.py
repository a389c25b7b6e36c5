"""Kills tasks with their descendants, and waits until they are gone."""

from sup.protocol.errors import Code, Fault, SupError, as_still_possible
from sup.protocol.messages.control import Kill, Killed, KilledTask
from sup.protocol.units import parse_duration
from sup.supervisor.daemon.far.host import FarHost
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.forwarding import STORED_PATIENCE, by_host
from sup.supervisor.daemon.handlers.registry import handles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting
from sup.supervisor.daemon.stopping import stop_in_order


@handles(Kill)
def kill(call: Call, request: Kill) -> Waiting[Killed]:
    grace = None if request.grace is None else parse_duration(request.grace)
    chosen, errors = call.targets_or_errors(request.ids)
    family, named = call.table.with_descendants(chosen), set(chosen)
    errors += [Fault.of(error) for row in family if (error := _out_of_reach(call, row))]
    family = [row for row in family if not _out_of_reach(call, row)]
    before = {row: (row.is_live, row.state.leftovers) for row in family if row.is_active or row in named}
    stop_in_order(call.table, family, call.asker, grace)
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
    stopped = [
        KilledTask(row.task, was_live, leftovers, list(row.state.survivors))
        for row, (was_live, leftovers) in before.items()
        if row in named or row.state.survivors or not (row.is_auxiliary and was_live)
    ]
    return Killed(stopped, errors)


def _await_confirmation(host: FarHost, rows: list[Row]) -> Waiting[list[Row]]:
    """Waits until the host is away or overdue, and gives the tasks whose kill is then still only stored."""
    if any(row.state.stop for row in rows):
        host.try_now()
    # The host may stop the tasks that others come after one by one.
    graces = [row.state.stop.grace for row in rows if row.state.stop]
    turns = 1 + sum(bool(row.spec.ready) for row in rows)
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
