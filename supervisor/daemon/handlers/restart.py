"""Handles `sup restart`, which gives tasks another attempt under their own ids."""

import contextlib
from collections.abc import Collection
from itertools import chain

from sup.protocol.errors import TASK, Code, Fault, SupError
from sup.protocol.job_checks import check_environment
from sup.protocol.kept_script import is_edited, script_to_keep
from sup.protocol.messages.control import Restart, RestartResult
from sup.protocol.task import Reason, Status, task_id, task_number
from sup.protocol.text import sample
from sup.protocol.why import Cause
from sup.supervisor.daemon import budgets
from sup.supervisor.daemon.handlers.admission import check_name_is_free, check_room, stored_environment
from sup.supervisor.daemon.handlers.agent_choice import check_may_run_again, variables_of
from sup.supervisor.daemon.handlers.agents import check_has_worktree
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.caller_input import check_needs_no_input
from sup.supervisor.daemon.handlers.gpus import check_gpus_still_allowed
from sup.supervisor.daemon.handlers.routing import ask, by_host, far_ids, handles, no_longer_there
from sup.supervisor.daemon.handlers.submit import until_started, with_place, with_secrets_placed
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Ended, Queued, StopPlan
from sup.supervisor.daemon.model.waits import failure_of
from sup.supervisor.daemon.slices import Waiting, in_slices
from sup.supervisor.daemon.stopping import changing, predecessors, running_dependents
from sup.supervisor.daemon.store.queries import failed_by_dependency, services_named, started_after
from sup.supervisor.daemon.store.side_tables import ReplayStep


@handles(Restart)
def restart(call: Call, request: Restart) -> Waiting[RestartResult]:
    """Makes every change before it waits, so that the rest goes on without the caller."""
    _check_names_are_clear(call, request.ids)
    named, errors = yield from call.targets_or_errors(request.ids)
    held = [row for row in named if not row.far and row.may_be_held(call.table.boot)]
    named = [row for row in named if row in held or row.is_backing_off] if request.only_releases else named
    far = yield from _restart_far(call, named, request.environment is not None)
    named, errors = (
        [row for row in named if not (row.far and call.far_hosts.holder_of(row))],
        errors + far.errors,
    )
    if (numbers := call.table.replays.recall(call.id, ReplayStep.RESTARTED)) is not None:
        rows = list(filter(None, (yield from in_slices(call.table.get, numbers))))
    else:
        with changing(call.table, call.scheduler, named):
            rows = yield from _restart_all(call, named, request.environment, errors)
            afar = [call.row(task.id) for task in far.restarted]
            rows += yield from _requeue_dependents(call, [*rows, *afar])
            yield from _hold_back_dependents(call, [*rows, *afar])
            yield from in_slices(call.scheduler.lift_hold, held)
        rows = list(dict.fromkeys(rows + held))
        # A request that is sent again must meet its errors again. Its progress keeps it from restarting a task twice.
        if not errors:
            call.table.replays.remember(call.id, ReplayStep.RESTARTED, [row.number for row in rows])
    yield from _tell_of_missing_steps(call, rows)
    _tell_of_stale_dependents(call, rows)
    if any(call.row(task.id).spec.snapshot for task in far.restarted):
        call.notices.append(
            "a restart keeps the task's snapshot; `sup rerun` or `sup run` takes your code as it is now"
        )
    for row in rows:
        while row.state.plan or row.is_between_attempts:
            yield from call.await_worker(row)
        while call.scheduler.is_in_backlog(row):
            yield []
    yield from until_started(call, rows)
    restarted = set(rows)
    # One that was queued may have started meanwhile.
    left_alone = [
        row for row in named if row not in restarted and (row.status == Status.QUEUED or not errors)
    ]
    return RestartResult(
        far.restarted + (yield from in_slices(call.record_of, rows)),
        far.left_alone + (yield from in_slices(call.record_of, left_alone)),
        errors,
    )


def _check_names_are_clear(call: Call, references: list[str]) -> None:
    """A name means the live task that has it, but a restart is as likely meant for another project's stopped one."""
    for name in (each for each in references if not task_number(each)):
        services = {row.group: row for row in services_named(call.table, name)}
        if len(services) > 1:
            choices = " or ".join(f"{row.group}/{row.name} ({row.id})" for row in services.values())
            raise SupError(Code.INVALID, f"{name} could mean {len(services)} services; write {choices}")


def _tell_of_missing_steps(call: Call, restarted: list[Row]) -> Waiting[None]:
    unlike = {row.after: row for row in restarted if row.after}
    needed = dict.fromkeys(chain.from_iterable((yield from in_slices(call.table.earlier, unlike.values()))))
    call.notices += [
        f"the {'service' if other.spec.is_service else 'step'} {other.name or other.id}, which should come first, "
        f"has ended ({other.status}); `sup restart {other.id}` starts it"
        for other in needed
        if not other.is_live and (other.spec.is_service or other.has_failed)
    ]


def _tell_of_stale_dependents(call: Call, restarted: list[Row]) -> None:
    if not (steps := {row.id: row.number for row in restarted if not row.spec.is_service}):
        return
    again = {row.number for row in restarted}
    found = started_after(call.table, min(steps.values()))
    if stale := sorted(
        {number for after, its in found if not steps.keys().isdisjoint(after) for number in its} - again
    ):
        named = sample(list(map(task_id, stale)), "later task")
        call.notices.append(f"{named} started on the earlier outcome, which only their own restart changes")


def _restart_far(call: Call, named: list[Row], updates_environment: bool) -> Waiting[RestartResult]:
    """Has each host restart its share. The environment that it takes is its own, as it is now."""
    total = RestartResult([], [], [])
    for host, rows in by_host(call, named).items():
        total.left_alone += [row.task for row in rows if row.far and not row.far.record]
        rows = [row for row in rows if row.far and row.far.record]
        refusals = _out_of_order(call, rows, set(named))
        total.errors += refusals.values()
        if not (rows := [row for row in rows if row not in refusals]):
            continue
        try:
            for row in rows:
                _check_not_being_killed(row)
                if row.name and not row.is_live:
                    check_name_is_free(call, row.name, row.group)
            request = Restart(far_ids(rows), {} if updates_environment else None)
            reply = yield from ask(call, host, request, rows)
        except SupError as error:
            reply = RestartResult([], [], [Fault.of(error)])
        total.restarted += reply.restarted
        total.left_alone += reply.left_alone
        total.errors += reply.errors
    return total


def _out_of_order(call: Call, rows: list[Row], members: set[Row]) -> dict[Row, Fault]:
    """Refuses the tasks of a host that would have to wait for a restart on another machine, which it cannot see."""
    refusals: dict[Row, Fault] = {}
    for row in sorted(rows, key=lambda row: row.number):
        is_left_alone = row.status == Status.QUEUED and row.task.cause != Cause.BACK_OFF
        earlier = [] if is_left_alone else predecessors(call.table, row, members)
        if first := next(
            (each for each in earlier if each.spec.host != row.spec.host or each in refusals), None
        ):
            steps = f"sup wait {'--ready ' * first.spec.has_ready_test}{first.id} && sup restart {row.id}"
            cause = f"{TASK} was not restarted, since its host cannot wait for a restart on another machine"
            refusals[row] = Fault.of(SupError(Code.UNSUPPORTED, f"{cause}; run `{steps}`", row.task))
    return refusals


def _restart_all(
    call: Call, named: list[Row], environment: dict[str, str] | None, errors: list[Fault]
) -> Waiting[list[Row]]:
    # A crash may have come between two slices, and what was restarted before it may have run by now.
    done = yield from in_slices(call.table.get, call.table.replays.recall_progress(call.id))
    restarted = sorted(filter(None, done), key=lambda row: row.number)
    possible: dict[Row, dict[str, str] | None] = {}

    def check(row: Row) -> None:
        try:
            _check_allowed(call, row)
            check_gpus_still_allowed(call, row, environment or {})
            if environment is not None:
                _check_not_pending(row)
            possible[row] = None if environment is None else _variables(call, row, environment)
        except SupError as error:
            errors.append(Fault.of(error))

    def restart_one(row: Row) -> None:
        try:
            # These may have come about since the check.
            if not call.table.exists(row):
                raise call.unknown_task(row.id)
            _check_not_being_killed(row)
            if row.status != Status.QUEUED or row.is_backing_off:
                running = (
                    each for each in map(call.table.get, dependents.get(row, ())) if each and each.holds_slot
                )
                _take_edited_script(call, row)
                _restart(call, row, _awaits(call, row, possible), tuple(each.number for each in running))
                restarted.append(row)
                call.table.replays.note_progress(call.id, row.number)
                if row.has_budget and call.is_person:
                    budgets.renew(call.table, call.scheduler.running_rows, row)
            else:
                _tell_of_edit_not_taken(call, row)
        except SupError as error:
            errors.append(Fault.of(error))
        else:
            if (variables := possible[row]) is not None:
                call.table.replace_environment(row, stored_environment(variables))

    yield from in_slices(check, sorted(set(named) - set(restarted), key=lambda row: row.number))
    dependents = running_dependents(call.table, possible)
    # After a crash, a task must not start on the old outcome of a replacement, which has a higher number.
    unlike = {row.after: row for row in possible if row.after}
    needed = yield from in_slices(lambda row: predecessors(call.table, row, possible), unlike.values())
    pairs = zip(unlike.values(), needed, strict=True)
    first = sorted(
        {other for row, its in pairs for other in its if other.number > row.number},
        key=lambda row: row.number,
    )
    ahead = [other for row in first for other in predecessors(call.table, row, possible)]
    yield from in_slices(restart_one, dict.fromkeys([*ahead, *first, *possible]))
    restarted.sort(key=lambda row: row.number)
    return restarted


def _take_edited_script(call: Call, row: Row) -> None:
    if row.spec.script:
        script = script_to_keep(spec := current_spec(row), call.table.environment_of(row))
        if script and script != spec.script:
            call.table.apply(row, facts.ScriptChanged(script))
            notice = f"{script.name} has changed, and the restart runs it as it is now"
            call.notices += [] if notice in call.notices else [notice]


def _tell_of_edit_not_taken(call: Call, row: Row) -> None:
    if row.spec.script and is_edited(current_spec(row), call.table.environment_of(row)):
        notice = f"a queued task does not take the edit of {row.spec.script.name}; kill it, then restart it"
        call.notices += [] if notice in call.notices else [notice]


def _check_allowed(call: Call, row: Row) -> None:
    if row.is_auxiliary:
        remedy = f"restart that, or run this alone with `sup rerun {TASK}`"
        raise SupError(Code.UNSUPPORTED, f"{TASK} is the {row.spec.role} of its parent; {remedy}", row.task)
    if row.far:
        raise no_longer_there(call, row)
    _check_not_being_killed(row)
    check_has_worktree(row)
    check_needs_no_input(row)
    check_may_run_again(call, row)
    if not row.spec.host and (error := call.obstacle(row)):
        raise error


def _check_not_pending(row: Row) -> None:
    if row.is_pending:
        cause = f"{TASK} is a pending Slurm job, whose environment is fixed"
        raise SupError(Code.WRONG_STATE, f"{cause}; kill it, and then restart it", row.task)


def _check_not_being_killed(row: Row) -> None:
    if row.is_live and row.is_to_be_killed:
        raise SupError(Code.WRONG_STATE, f"{TASK} is being killed; restart it once it has ended", row.task)


def _variables(call: Call, row: Row, environment: dict[str, str]) -> dict[str, str]:
    """Gives the caller's environment, with what the task was given beyond its first caller's."""
    spec, variables = row.spec, with_place(check_environment(environment), row.spec)
    if spec.host:
        return environment
    if call.agent:
        variables = with_secrets_placed(call, call.agent, spec, variables)
    if spec.agent and (definition := call.settings.definitions.get(spec.agent.name or "")):
        variables |= variables_of(definition, spec.agent.model)
    return variables | spec.env


def _awaits(call: Call, row: Row, members: Collection[Row]) -> tuple[int, ...]:
    """Gives what the next attempt waits for: what it has never had, and what is under way again."""
    if not row.after:
        return ()
    again = [other for other in call.table.earlier(row) if other.is_live] + predecessors(
        call.table, row, members
    )
    return tuple(dict.fromkeys([*_still_awaited(call, row), *(other.number for other in again)]))


def _still_awaited(call: Call, row: Row) -> list[int]:
    if not isinstance(ended := row.shown_phase, Ended):
        return []
    given = [call.table.stand_in(row, number) for number in row.after]
    if ended.ending.reason == Reason.DEPENDENCY and not ended.awaits:
        return given  # Release 0.1 did not note which of them had completed.
    wanted = set(given)
    return [
        number for number in (call.table.stand_in(row, each) for each in ended.awaits) if number in wanted
    ]


def _restart(call: Call, row: Row, awaits: tuple[int, ...], dependents: tuple[int, ...]) -> None:
    if row.is_backing_off:
        call.table.apply(row, facts.Restarted(awaits, call.settings.max_running))
    elif row.is_live:
        plan = StopPlan(
            by=call.asker, grace=row.spec.grace_period, after=dependents, is_restart=True, awaits=awaits
        )
        call.table.apply(row, facts.StopPlanned(plan))
    else:
        check_room(call, [row], may_start=False)
        call.table.apply(row, facts.Restarted(awaits, call.settings.max_running))


def _hold_back_dependents(call: Call, restarted: list[Row]) -> Waiting[None]:
    """Has the queued tasks that come after these wait for the new attempts, and not start on an old outcome."""
    members = set(restarted)
    again: dict[tuple[int, ...], tuple[int, ...]] = {}  # All tasks of a batch come after the same others.

    def is_concerned(row: Row) -> bool:
        # A task in a crash loop goes on by its own policy.
        is_queued = isinstance(row.state.phase, Queued) and not row.is_backing_off
        return is_queued and bool(row.spec.after) and row not in members

    def find(row: Row) -> None:
        again[row.after] = tuple(each.number for each in call.table.earlier(row) if each in members)

    def hold_back(row: Row) -> None:
        if is_concerned(row):
            call.scheduler.precedence.catch_up(row)
            call.table.apply(row, facts.DependenciesRestarted(again[row.after]))

    queued = list(filter(is_concerned, call.table.active.values())) if members else []
    yield from in_slices(find, {row.after: row for row in queued}.values())
    with changing(call.table, call.scheduler, queued := [row for row in queued if again[row.after]]):
        yield from in_slices(hold_back, queued)


def _requeue_dependents(call: Call, restarted: list[Row]) -> Waiting[list[Row]]:
    """Makes the tasks that failed for want of these wait for them again, unless something else still bars them."""
    requeued: list[Row] = []
    numbers = {row.number for row in restarted}

    def requeue(number: int) -> None:
        if not ((row := call.table.get(number)) and isinstance(ended := row.shown_phase, Ended)):
            return
        # Only a task that it has really waited for revives it, and not a later one of the same name.
        is_revived = ended.ending.reason == Reason.DEPENDENCY and not numbers.isdisjoint(
            ended.awaits or row.after
        )
        if not is_revived or row.state.replaced_by or not call.may_change(row):
            return
        awaits = _still_awaited(call, row)
        if failure := next(filter(None, (failure_of(each, call.table.get(each)) for each in awaits)), None):
            call.table.apply(row, failure)
        else:
            # Otherwise it stays as it is, as when another task has its name by now.
            with contextlib.suppress(SupError):
                _check_allowed(call, row)
                _restart(call, row, tuple(awaits), ())
                numbers.add(row.number)
                requeued.append(row)
                call.table.replays.note_progress(call.id, row.number)

    # A task comes after earlier ones only, but a replacement takes an earlier one's place.
    first = 0 if any(row.name for row in restarted) else min(numbers, default=None)
    candidates = [] if first is None else failed_by_dependency(call.table, first)
    count = -1
    while count < len(requeued):
        count = len(requeued)
        yield from in_slices(requeue, candidates)
    return requeued
