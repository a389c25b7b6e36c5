"""Handles the requests that kill, signal, pause, change or write to a task."""

import base64
from dataclasses import dataclass, field
from typing import NamedTuple

from sup.protocol.agent.options import MAIN_KEYS, PREFIX
from sup.protocol.errors import TASK, Code, Fault, SupError, as_still_possible, check_started
from sup.protocol.job_checks import (
    check_check,
    check_name,
    check_permissions,
    check_signal,
    check_terminal_size,
)
from sup.protocol.messages import orders
from sup.protocol.messages.control import (
    AbandonInput,
    Interrupt,
    Kill,
    Killed,
    KilledTask,
    Pause,
    Resume,
    Set,
    Signal,
    TypeKeys,
    WriteInput,
)
from sup.protocol.messages.reports import OptionsSet
from sup.protocol.task import Status, Task
from sup.protocol.text import shortened, suggestion
from sup.protocol.units import parse_duration
from sup.supervisor.daemon.handlers.admission import check_name_is_free
from sup.supervisor.daemon.handlers.agents import as_agent, interrupt_agent, resume_agent
from sup.supervisor.daemon.handlers.call import Call, check_takes_orders, wrong_state
from sup.supervisor.daemon.handlers.routing import STORED_PATIENCE, by_host, handles
from sup.supervisor.daemon.handlers.submit import until_started
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued
from sup.supervisor.daemon.runners.far.host import FarHost
from sup.supervisor.daemon.slices import Waiting, in_slices
from sup.supervisor.daemon.stopping import stop_in_order, stop_in_slices
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.tallies import note_new_check

_KEYS = ("name", "priority", "check", "permissions", "always", *MAIN_KEYS)


def _give_order(call: Call, row: Row, order: orders.Order) -> Waiting[Task]:
    """Has the worker carry out the order, and names a remedy if there is no worker."""
    try:
        yield from call.send_order(row, order)
    except SupError as error:
        task = row.task
        if task.status == Status.QUEUED:
            remedy = f"`sup kill {TASK}` cancels it"
            if not (row.is_pending or (row.spec.host and call.obstacle(row))):
                remedy = f"`sup resume {TASK}` starts it now, and {remedy}"
            raise SupError(error.code, f"{TASK} is {task.detail or task.status}; {remedy}", task) from error
        if isinstance(order, orders.Resume) and not task.live:
            raise wrong_state(row, f"`sup rerun {TASK}` runs it again") from error
        raise
    return row.task


@handles(Signal)
def send_signal(call: Call, request: Signal) -> Waiting[Task]:
    order = orders.Signal(call.id, check_signal(request.signal))
    return _give_order(call, call.target(request.id), order)


@handles(Interrupt)
def interrupt(call: Call, request: Interrupt) -> Waiting[Task]:
    row = call.target(request.id)
    return (
        interrupt_agent(call, row)
        if row.is_agent
        else _give_order(call, row, orders.Interrupt(call.id, call.asker))
    )


@handles(Pause)
def pause(call: Call, request: Pause) -> Waiting[Task]:
    return _give_order(call, call.target(request.id), orders.Pause(call.id))


@handles(Resume)
def resume(call: Call, request: Resume) -> Waiting[Task]:
    row = call.target(request.id)
    if request.only_thaws:
        return _give_order(call, row, orders.Resume(call.id))
    # A request that is sent again goes the way that it went before, whatever has become of the task since.
    if call.has_taken(ReplayStep.STARTED):
        return _once_started(call, row)
    if row.state.conversation and (not row.is_live or call.has_taken(ReplayStep.RESUMED)):
        return resume_agent(call, row, row.state.conversation)
    if row.status == Status.QUEUED:
        return _start_now(call, row)
    return _give_order(call, row, orders.Resume(call.id))


def _start_now(call: Call, row: Row) -> Waiting[Task]:
    if row.is_pending:
        cause = (
            f"{TASK} is {row.task.detail or 'on its way to Slurm'}, and Slurm alone decides when it starts"
        )
        if "held" in cause.lower() and (job := row.task.job_id):
            cause += f"; {call.parts.home.advice(f'scontrol release {job}')} lifts a hold of yours"
        raise SupError(Code.WRONG_STATE, f"{cause}; `sup kill {TASK}` cancels it", row.task)
    while row.is_between_attempts:
        yield from call.await_worker(row)
    if isinstance(row.state.phase, Queued):
        if call.scheduler.start(row, overrides=True):
            holders = shortened(", ".join(each.id for each in call.scheduler.gpus.holders), 200)
            cause = f"{TASK} needs GPUs that sup has given to {holders}"
            raise SupError(
                Code.WRONG_STATE,
                f"{cause}; kill one, or put it first with `sup set {TASK} priority=1`",
                row.task,
            )
        call.note_taken(ReplayStep.STARTED)
    return (yield from _once_started(call, row))


def _once_started(call: Call, row: Row) -> Waiting[Task]:
    yield from until_started(call, [row])
    return check_started(row.task)


@handles(TypeKeys)
def type_keys(call: Call, request: TypeKeys) -> Waiting[None]:
    """Passes keys on without storing them, since what is typed at a terminal may be a password."""
    row = call.target(request.id)
    if not row.spec.pty:
        raise SupError(
            Code.UNSUPPORTED, f"{row.id} has no terminal; run it with --pty, or use `sup output -f`"
        )
    if row.spec.is_for_slurm:
        cause = f"{row.id} is a Slurm job, which sup reaches only through files, and keys are never stored"
        raise SupError(Code.UNSUPPORTED, f"{cause}; use `sup send` and `sup output -f`")
    check_takes_orders(row)
    if row is call.caller:
        raise SupError(Code.WRONG_STATE, f"{row.id} cannot be attached to itself; detach first")
    # A terminal that does not know its size says that it has no rows or no columns.
    size = check_terminal_size(request.size) if request.size and all(request.size) else None
    keys = orders.Keys(call.id, _check_base64(request.data), size)
    if size and (row.spec.restart or row.status == Status.QUEUED):
        call.table.apply(row, facts.Resized(size))
    while row.status in (Status.RUNNING, Status.PAUSED):
        if error := call.obstacle(row):
            raise error
        if call.parts.runners.local.pass_keys(row, keys):
            return
        yield [row]
    raise wrong_state(row)


@handles(WriteInput)
def write_input(call: Call, request: WriteInput) -> Waiting[Task]:
    order = orders.Input(call.id, _check_base64(request.data), request.eof)
    return _give_order(call, call.target(request.id), order)


@handles(AbandonInput)
def abandon_input(call: Call, request: AbandonInput) -> Waiting[Task]:
    return _give_order(call, call.target(request.id), orders.InputLost(call.id))


def _check_base64(data: str) -> str:
    try:
        base64.b64decode(data, validate=True)
    except ValueError as error:
        raise SupError(Code.INVALID, f"the input is not base64: {error}") from error
    return data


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


@dataclass
class _Wishes:
    """Holds the checked values of one request."""

    name: str | None = None
    priority: int | None = None
    permissions: str | None = None
    check: str | None = None
    revokes_rules: bool = False
    options: dict[str, str] = field(default_factory=dict)


def _read_wishes(values: dict[str, str]) -> _Wishes:
    wishes = _Wishes()
    for key, value in values.items():
        match key.lower():
            case "name":
                wishes.name = value and check_name(value)
            case "priority" if value.removeprefix("-").isdecimal() and len(value) <= 18:
                wishes.priority = int(value)
            case "priority":
                raise SupError(Code.INVALID, "a priority is a whole number, as in priority=10")
            case "permissions":
                wishes.permissions = check_permissions(value)
            case "check":
                wishes.check = value and check_check([value])[0]
            case "always" if value.lower() == "none":
                wishes.revokes_rules = True
            case "always":
                raise SupError(
                    Code.INVALID, "always=none revokes the rules; `sup approve --always` makes one"
                )
            case main if main in MAIN_KEYS:
                wishes.options[main] = value
            case _ if key.startswith(PREFIX):
                wishes.options[key] = value
            case _:
                raise SupError(
                    Code.INVALID,
                    f"there is no key {shortened(key, 60)!r}; {suggestion(key, _KEYS)}the keys are "
                    f"{', '.join(_KEYS)} and {PREFIX}KEY",
                )
    return wishes


@handles(Set)
def set_values(call: Call, request: Set) -> Waiting[Task]:
    """Checks all that it can first, and then begins with the one step that an agent may refuse."""
    wishes = _read_wishes(request.values)
    is_for_agent = bool(wishes.permissions or wishes.revokes_rules or wishes.options)
    if is_for_agent:
        call.forbid_agents("change permissions, rules or options")
    if wishes.check is not None:
        call.forbid_agents("change a check")
    row = as_agent(call.target(request.id)) if is_for_agent else call.target(request.id)
    _check_name(call, row, wishes.name)
    check = _check_to_keep(row, wishes)
    if wishes.options:
        yield from _set_options(call, row, wishes.options)
    if wishes.revokes_rules:
        order = orders.RevokeRules(call.id + "-rules", call.asker)
        yield from call.send_order(row, order, if_ended=f"`sup resume {TASK}` first, which starts no turn")
    held_by_worker = row.status in (Status.RUNNING, Status.PAUSED)
    if wishes.permissions and held_by_worker:
        yield from call.send_order(row, orders.SetPermissions(call.id, wishes.permissions))
    # A worktree's check must be changed even if one of its agents has a worker of another release.
    is_told = row.activity is not None and not (row.spec.worktree and row.has_old_worker)
    if wishes.check is not None and is_told:
        yield from call.send_order(row, orders.SetCheck(call.id + "-check", wishes.check))
    # Another task may have taken the name while the worker was awaited.
    _check_name(call, row, wishes.name)
    call.table.apply(row, facts.Changed(wishes.name, wishes.priority, wishes.permissions, check))
    if wishes.check is not None and row.spec.worktree_path:
        note_new_check(call.table, row.spec.worktree_path, wishes.check, row if is_told else None)
    call.scheduler.reorder(row)
    return row.task


def _check_to_keep(row: Row, wishes: _Wishes) -> str | None:
    """Gives the line that the task itself is to keep. The client writes a worktree's check to the worktree."""
    if wishes.check is None:
        return None
    if row.spec.worktree:
        return wishes.check if row.spec.agent and row.spec.agent.brings_check else None
    if not row.state.conversation:
        cause = f"{TASK} is a shell task without a worktree, so nothing would run its check"
        raise SupError(Code.UNSUPPORTED, f"{cause}; write `CMD && CHECK`", row.task)
    if wishes.check and (wishes.permissions or row.state.conversation.permissions) == "deny":
        raise SupError(
            Code.INVALID, "a check runs the agent's code unasked, so it cannot go with permissions=deny"
        )
    return wishes.check


def _check_name(call: Call, row: Row, name: str | None) -> None:
    if name and name != row.name:
        check_name_is_free(call, name, row.group)


def _set_options(call: Call, row: Row, values: dict[str, str]) -> Waiting[None]:
    while row.is_connecting:
        yield from call.await_worker(row)
    order = orders.SetOptions(call.id + "-options", values, call.asker)
    yield from call.send_order(row, order, if_ended="an agent takes options only while it runs")
    while (result := call.table.results.get(OptionsSet, order.id)) is None:
        if row.activity is None:
            raise wrong_state(row)
        yield from call.await_worker(row)
    if result.error:
        raise SupError(result.error.code, f"{TASK}: {result.error.wording}", row.task)
