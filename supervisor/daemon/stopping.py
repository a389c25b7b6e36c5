"""Asks for tasks to be stopped: with their descendants, and each before the tasks that it comes after."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from sup.protocol.errors import SupError
from sup.protocol.task import task_id, task_number
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.model.state import StopPlan
from sup.supervisor.daemon.slices import FEWEST_IN_SLICE, Waiting, in_slices, in_turns
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.store.table import SETS_AT_REST, Table
from sup.worker.system.loop import Loop

THE_USER = "the user"


def ask_to_stop(table: Table, rows: Iterable[Row], by: str, grace: float | None = None) -> None:
    """Gives each task its own grace period, unless one is named for all."""
    for row in rows:
        table.apply(row, facts.StopAsked(new_id(), by, _grace_of(row, grace)))


def _grace_of(row: Row, grace: float | None) -> float:
    return row.spec.grace_period if grace is None else grace


@contextlib.contextmanager
def changing(table: Table, scheduler: Scheduler, rows: Iterable[Row]) -> Iterator[None]:
    """Lets these tasks be changed over many turns, as if that took one."""
    try:
        with scheduler.setting_aside(rows):
            yield
    finally:
        table.changed_topics.add(SETS_AT_REST)


def stop_in_slices(
    table: Table,
    scheduler: Scheduler,
    rows: list[Row],
    by: str,
    stop: Callable[[list[Row]], None] | None = None,
) -> Waiting[None]:
    """Stops the tasks that have processes first and in one commit, since those may have to stop in order.

    A note names the asker and the other live tasks for as long as it takes, so that a crash starts none of them.
    """
    note, stop = new_id(), stop or (lambda some: ask_to_stop(table, some, by))
    with changing(table, scheduler, rows):
        started = {row: None for row in rows if row.has_processes}
        rest = [row for row in rows if row not in started]
        stop(list(started))
        if is_long := len(rest) > FEWEST_IN_SLICE:
            numbers = [task_number(by), *(row.number for row in rest if row.number in table.active)]
            table.replays.remember(note, ReplayStep.STOPPING, numbers)
        yield from in_slices(stop, ([row] for row in rest))
        if is_long:
            table.replays.forget(note, ReplayStep.STOPPING)


def finish_stopping(loop: Loop, table: Table, scheduler: Scheduler) -> None:
    """Goes on with the kills that a crash has cut short."""
    try:
        notes = table.replays.all_of(ReplayStep.STOPPING)
    except SupError:
        return  # The next request that needs this table names the damage.
    for note, (asker, *numbers) in notes.items():
        table.replays.forget(note, ReplayStep.STOPPING)
        rows = [row for number in numbers if (row := table.active.get(number or 0))]
        in_turns(loop, stop_in_slices(table, scheduler, rows, task_id(asker) if asker else THE_USER))


def stop_in_order(table: Table, rows: list[Row], by: str, grace: float | None) -> None:
    """Kills a set. A task that others of the set still run after is stopped once those have ended."""
    dependents = running_dependents(table, rows)
    for row in rows:
        if row in dependents and not row.state.stop:
            table.apply(
                row, facts.StopPlanned(StopPlan(by=by, grace=_grace_of(row, grace), after=dependents[row]))
            )
        else:
            ask_to_stop(table, [row], by, grace)


def running_dependents(table: Table, rows: Iterable[Row]) -> dict[Row, tuple[int, ...]]:
    """Gives, for each running task that is to be `ready`, the other running ones that come after it."""
    running = {row for row in rows if row.holds_slot}
    dependents: dict[Row, tuple[int, ...]] = {}
    if any(row.spec.has_ready_test for row in running):
        for row in running:
            for earlier in predecessors(table, row, running):
                dependents[earlier] = (*dependents.get(earlier, ()), row.number)
    return dependents


def predecessors(table: Table, row: Row, among: Collection[Row]) -> list[Row]:
    """Finds the nearest of these tasks that the row comes after, directly or by way of others."""
    found: list[Row] = []
    known, unvisited = {row}, [row]
    while unvisited:
        for earlier in table.earlier(unvisited.pop()):
            if earlier not in known:
                known.add(earlier)
                (found if earlier in among else unvisited).append(earlier)
    return found


def go_on_stopping(table: Table, running: Iterable[Row], stopped: Row) -> None:
    """Takes the next step of each plan that waited for this task to stop."""
    for row in running:
        if (plan := row.state.plan) and stopped.number in plan.after:
            plan = replace(plan, after=tuple(number for number in plan.after if number != stopped.number))
            if plan.after or plan.is_restart:
                table.apply(row, facts.StopPlanned(plan))
            else:
                # Its descendants were stopped when the plan was made, but it may have started more since.
                fresh = [each for each in table.with_descendants([row])[1:] if not each.state.plan]
                ask_to_stop(table, [row], plan.by, plan.grace)
                ask_to_stop(table, fresh, plan.by)


def stop_foreground(table: Table, agent: Row) -> None:
    """Kills the commands that an interrupted agent was waiting for."""
    commands = [
        row for row in table.children(agent) if row.state.is_foreground and row.is_live and not row.state.stop
    ]
    ask_to_stop(table, table.with_descendants(commands), "an interrupt of its agent")
