"""Requests that a live task's worker carries out."""

import binascii
from signal import valid_signals

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Status
from sup.supervisor.daemon.handlers.agents import interrupt_agent, resume_agent
from sup.supervisor.daemon.handlers.call import Call, describe_state
from sup.supervisor.daemon.handlers.submit import until_started
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting


def _forward(call: Call, reference: str, op: str, **arguments: object) -> Waiting[Json]:
    row = call.target(reference)
    task = row.task
    try:
        result = yield from call.ask_worker(row, op, **arguments)
    except SupError as error:
        if task.status == Status.QUEUED:
            remedy = f"`sup resume {task.id}` starts it now, and `sup kill {task.id}` cancels it"
            raise SupError(
                error.code, f"{task.id} is {task.detail or task.status}; {remedy}", task
            ) from error
        if op == "resume" and not task.live:
            remedy = f"`sup rerun {task.id}` runs it again"
            raise SupError(error.code, f"{describe_state(row)}; {remedy}", task) from error
        raise
    return result | {"task": task.to_dict()}


def send_signal(call: Call, id: str, signal: int) -> Waiting[Json]:
    if signal not in valid_signals():
        raise SupError(Code.INVALID, f"{signal} is not a signal")
    return _forward(call, id, "signal", signal=signal)


def interrupt(call: Call, id: str) -> Waiting[Json]:
    row = call.target(id)
    return (
        interrupt_agent(call, row)
        if row.task.type == "agent"
        else _forward(call, id, "interrupt", by=call.asker)
    )


def pause(call: Call, id: str) -> Waiting[Json]:
    return _forward(call, id, "pause")


def resume(call: Call, id: str) -> Waiting[Json]:
    row = call.target(id)
    if call.table.history.recall(call.id + " started"):  # sent again, and by now it may have ended
        return _as_started(call, row)
    if row.task.type == "agent" and (not row.task.live or call.table.history.recall(call.id + " resumed")):
        return resume_agent(call, row)
    if row.task.status == Status.QUEUED:
        return _start_now(call, row)
    return _forward(call, id, "resume")


def _start_now(call: Call, row: Row) -> Waiting[Json]:
    while row.task.status == Status.QUEUED and row.is_attended:
        yield [row]  # the last attempt's leftovers are being ended
    if row.task.status == Status.QUEUED and not row.stop:
        call.table.history.remember(call.id + " started", True)
        call.scheduler.start(row)
    return (yield from _as_started(call, row))


def _as_started(call: Call, row: Row) -> Waiting[Json]:
    return {"task": (yield from until_started(call, row.number))}


def type_keys(call: Call, id: str, data: str, size: list[int] | None) -> Waiting[None]:
    """Passed on without being stored: what is typed at a terminal may be a password."""
    row = call.target(id)
    if not row.spec["pty"]:
        raise SupError(
            Code.UNSUPPORTED, f"{row.task.id} has no terminal; run it with --pty, or use `sup output -f`"
        )
    if row is call.caller:
        raise SupError(Code.WRONG_STATE, f"{row.task.id} cannot be attached to itself; detach first")
    _check_base64(data)
    if size is not None and (len(size) != 2 or not all(0 <= extent < 65536 for extent in size)):
        raise SupError(Code.INVALID, "a terminal's size is its columns and rows")
    if size and all(size) and (row.restart or row.task.status == Status.QUEUED):
        row.spec["pty"] = size  # for the attempts to come
        call.table.changed(row)
    while not call.crew.post(row, {"id": call.id, "op": "keys", "data": data, "size": size}):
        if row.task.status not in (Status.RUNNING, Status.PAUSED):
            raise SupError(Code.WRONG_STATE, describe_state(row), row.task)
        yield [row]


def write_input(call: Call, id: str, data: str, eof: bool) -> Waiting[Json]:
    _check_base64(data)
    return _forward(call, id, "input", data=data, eof=eof)


def _check_base64(data: str) -> None:
    try:
        binascii.a2b_base64(data, strict_mode=True)
    except ValueError as error:
        raise SupError(Code.INVALID, f"the input is not base64: {error}") from error
