"""Requests that a live task's worker carries out."""

import binascii
from signal import valid_signals

from sup.protocol.errors import Code, SupError
from sup.protocol.shapes import Json
from sup.supervisor.daemon.handlers.agents import interrupt_agent, resume_agent
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.switchboard import Waiting


def _forward(call: Call, reference: str, op: str, **arguments: object) -> Waiting[Json]:
    row = call.target(reference)
    result = yield from call.ask_worker(row, op, **arguments)
    return result | {"task": row.task.to_dict()}


def send_signal(call: Call, id: str, signal: int) -> Waiting[Json]:
    if signal not in valid_signals():
        raise SupError(Code.INVALID, f"{signal} is not a signal")
    return _forward(call, id, "signal", signal=signal)


def interrupt(call: Call, id: str) -> Waiting[Json]:
    row = call.target(id)
    return interrupt_agent(call, row) if row.task.type == "agent" else _forward(call, id, "interrupt")


def pause(call: Call, id: str) -> Waiting[Json]:
    return _forward(call, id, "pause")


def resume(call: Call, id: str) -> Waiting[Json]:
    row = call.target(id)
    if row.task.type == "agent" and (not row.task.live or call.table.history.recall(call.id + " resumed")):
        return resume_agent(call, row)
    return _forward(call, id, "resume")


def write_input(call: Call, id: str, data: str, eof: bool) -> Waiting[Json]:
    try:
        binascii.a2b_base64(data, strict_mode=True)
    except ValueError as error:
        raise SupError(Code.INVALID, f"the input is not base64: {error}") from error
    return _forward(call, id, "input", data=data, eof=eof)
