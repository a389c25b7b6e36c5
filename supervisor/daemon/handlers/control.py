"""Handles the requests that signal, pause, resume or write to a task."""

import base64

from sup.protocol.errors import TASK, Code, SupError, check_started
from sup.protocol.job_checks import (
    check_signal,
    check_terminal_size,
)
from sup.protocol.messages import orders
from sup.protocol.messages.control import (
    AbandonInput,
    Interrupt,
    Pause,
    Resume,
    Signal,
    TypeKeys,
    WriteInput,
)
from sup.protocol.task import Status, Task
from sup.protocol.text import shortened
from sup.protocol.why import Cause, detail_of
from sup.supervisor.daemon.handlers.agents import interrupt_agent, resume_agent
from sup.supervisor.daemon.handlers.call import Call, check_takes_orders, wrong_state
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.handlers.submit import until_started
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.store.side_tables import ReplayStep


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
        if why := call.scheduler.start(row, overrides=True):
            if why.cause == Cause.GPUS_RULED_OUT:
                raise SupError(Code.WRONG_STATE, f"{TASK} is {detail_of(why)}", row.task)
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
