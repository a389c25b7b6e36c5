"""Prompts, interrupts, answers and waits that are particular to agents."""

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Event, Reason, Status
from sup.protocol.text import shortened
from sup.supervisor.daemon import reports
from sup.supervisor.daemon.agents import is_one_shot
from sup.supervisor.daemon.handlers.admission import check_room
from sup.supervisor.daemon.handlers.call import Call, describe_state
from sup.supervisor.daemon.handlers.new_agent import check_not_wider, check_permissions
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting
from sup.supervisor.daemon.store.table import REQUESTS


def _agent(row: Row) -> Row:
    if row.task.type != "agent":
        raise SupError(Code.UNSUPPORTED, f"{row.task.id} is a shell task, not an agent", row.task)
    return row


def prompt(call: Call, id: str, text: str, attachments: list[Json], interrupt: bool) -> Waiting[Json]:
    row = _agent(call.target(id))
    while row.task.status == Status.QUEUED and row.is_attended:
        yield [row]  # the last attempt's worker would refuse it
    if not row.task.live and call.table.history.recall(call.id) is None:
        remedy = f"`sup resume {row.task.id}` continues its conversation"
        raise SupError(Code.WRONG_STATE, f"{describe_state(row)}; {remedy}", row.task)
    if interrupt:
        _end_turns_work(call, row)  # before the request: afterwards the next turn may have begun
    yield from call.ask_worker(
        row, "prompt", text=text, attachments=attachments, interrupt=interrupt, by=call.asker
    )
    if row.task.description is None and text:
        row.task.description = shortened(text, 1000)
        call.table.changed(row, "described")
    return {"task": row.task.to_dict(), "prompt": call.id}


def _end_turns_work(call: Call, row: Row) -> None:
    """The turn's foreground commands and waits end, whether or not the agent cancels them."""
    if row.task.live and call.table.history.recall(call.id + " interrupted") is None:
        call.table.history.remember(call.id + " interrupted", True)
        row.interrupts += 1
        call.supervisor.kinship.stop_foreground(row)
        call.table.changed(row, "interrupted", by=call.asker)


def interrupt_agent(call: Call, row: Row) -> Waiting[Json]:
    """Returns when the turn is over; for a one-shot agent, when the task is."""
    # The cancel goes first, or the agent would take the end of its wait as a reason to go on.
    turn = (yield from call.ask_worker(row, "interrupt", by=call.asker))["turn"]
    _end_turns_work(call, row)
    while row.task.live and (is_one_shot(row) or (turn and row.agent["turn"] == turn)):
        yield [row]
    return {"task": row.task.to_dict()}


def resume_agent(call: Call, row: Row) -> Waiting[Json]:
    """Another attempt, on the same conversation. Returns when the agent has loaded it."""
    task = row.task
    if call.table.history.recall(call.id + " resumed") is None:
        if row.agent.get("turns") and not row.agent["can_resume"]:
            raise SupError(
                Code.UNSUPPORTED,
                f"{task.id} cannot be resumed: {task.agent} cannot load a conversation; start anew with `sup run`",
            )
        check_not_wider(call, row.spec["agent"]["permissions"])
        while row.is_attended and not task.live:
            call.crew.end_leftovers(row)
            yield [row]
        if not call.table.exists(row):
            raise SupError(Code.NOT_FOUND, f"{task.id} was removed")
        if not task.live:
            check_room(call, row)
            call.table.history.remember(call.id + " resumed", True)
            row.is_resumed, row.restarts = True, 0
            reports.begin_attempt(row)
            call.table.advance(row, Event.RETRY, "resumed")
            call.scheduler.submit(row)
            call.scheduler.run()
    while task.status == Status.RUNNING and not row.agent.get("is_connected"):
        yield [row]
    if task.reason == Reason.START_FAILED:
        raise SupError(Code.START_FAILED, f"{task.id} could not be resumed: {task.detail}", task)
    return {"task": task.to_dict()}


def wait_for_turn(call: Call, id: str, prompt: str) -> Waiting[Json]:
    row = call.row(id)
    call.waits_for([row])
    while (turn := call.table.history.recall(prompt + " outcome")) is None and row.task.live:
        yield [row]
    return {"task": row.task.to_dict(), "turn": turn}


def is_at_rest(row: Row) -> bool:
    has_prompt_coming = any(request["op"] == "prompt" or request.get("news") for request in row.requests)
    task = row.task
    return (
        not task.live or task.activity == "needs_input" or (task.activity == "idle" and not has_prompt_coming)
    )


def wait_until_idle(call: Call, id: str) -> Waiting[Json]:
    row = _agent(call.row(id))
    call.waits_for([row])
    while not is_at_rest(row):
        yield [row]
    return row.task.to_dict()


def answer(
    call: Call, id: str, allow: bool, request: str | None, option: int | None, always: bool
) -> Waiting[Json]:
    call.forbid_agents("answer a permission request")
    row = _agent(call.target(id))
    return call.ask_worker(
        row, "answer", allow=allow, request=request, option=option, always=always, by=call.asker
    )


def set_permissions(call: Call, id: str, permissions: str) -> Waiting[Json]:
    call.forbid_agents("change permissions")
    row = _agent(call.target(id))
    yield from call.ask_worker(row, "permissions", permissions=check_permissions(permissions))
    return {"task": row.task.to_dict()}


def asking(call: Call, ids: list[str] | None, known: list[str]) -> Waiting[list[Json]]:
    """The agents that hold these tasks up by needing input, once there is one whose request is not known."""
    roots = None if ids is None else set(call.scheduler.with_dependencies(filter(None, call.targets(ids))))
    while True:
        found = [
            row.task
            for row in call.crew.attended
            if row.task.request and (roots is None or not roots.isdisjoint([row, *call.table.ancestors(row)]))
        ]
        if any(f"{task.id} {task.request}" not in known for task in found):
            return [task.to_dict() for task in found]
        yield [REQUESTS]
