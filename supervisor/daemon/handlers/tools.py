"""What the tools need beyond the commands: who they serve, consent, and waits that an interrupt ends."""

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.supervisor.daemon.agents import is_one_shot
from sup.supervisor.daemon.child_updates import is_telling
from sup.supervisor.daemon.handlers.agents import is_at_rest
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.server import Waiting


def context(call: Call) -> Json:
    agent = call.agent
    if agent is None:
        return {"agent": None, "must_ask": False, "is_one_shot": False, "interrupts": 0, "turn": None}
    spec = agent.spec["agent"]
    has_asked = spec["definition"].get("asks_before_tools") and spec["permissions"] != "deny"
    return {
        "agent": agent.task.to_dict(),
        "must_ask": spec["permissions"] != "allow" and not has_asked,
        "is_one_shot": is_one_shot(agent),
        "interrupts": agent.interrupts,
        "turn": agent.agent.get("turn"),
    }


def ask(call: Call, question: str, tool_call: Json) -> Waiting[Json]:
    """The same question may be put again, to go on waiting for its answer."""
    agent = call.agent
    if agent is None:
        return {"allowed": True}
    yield from call.ask_worker(agent, "ask", _request_id(question), tool_call=tool_call)
    while (
        decision := call.table.history.recall(_request_id(question) + " outcome")
    ) is None and agent.task.live:
        yield [agent]
    return {"allowed": bool(decision and decision["allowed"])}


def withdraw(call: Call, question: str) -> Waiting[None]:
    if call.agent and call.agent.task.live:
        yield from call.ask_worker(call.agent, "withdraw", question=_request_id(question))


def _request_id(question: str) -> str:
    return "sup-" + question.encode(errors="replace").hex()[:60]


def wait(call: Call, id: str, interrupts: int) -> Waiting[Json]:
    row, agent = call.row(id), call.agent
    if row in call.lineage:
        raise SupError(
            Code.WRONG_STATE, f"{row.task.id} is you or above you, and would never end; use block: false"
        )
    call.waits_for([row])
    while True:
        if agent and agent.interrupts != interrupts:
            # The cancel goes first, or the agent would take the end of its wait as a reason to go on.
            while agent.is_attended and any(request.get("interrupt") for request in agent.requests):
                yield [agent]
            raise SupError(Code.INTERRUPTED, f"The user interrupted the wait for {row.task.id}.")
        is_idle = row.task.activity == "idle" and not is_one_shot(row) and is_at_rest(row)
        if is_idle or not row.task.live:
            return row.task.to_dict()
        yield [row, agent]


def move_to_background(call: Call, id: str, stop: bool) -> None:
    """Nobody waits for this foreground command any more: it is stopped, or goes on in the background."""
    row = call.target(id)
    if not stop:
        row.is_foreground = False
        call.table.changed(row)
    elif row.task.live and not row.stop:
        # Not waited for: its grace period is as long as the agent has to answer an interrupt.
        for member in call.table.families([row]):
            call.crew.stop(member, call.asker, member.spec["grace"])


def note_read(call: Call, id: str) -> Waiting[None]:
    """A parent that has read a result need not be told of it."""
    row, agent = call.row(id), call.agent
    if agent and row.parent_number == agent.number and not row.task.live:
        call.supervisor.kinship.tell_parent(row, is_read=True)
        while is_telling(agent, row):
            yield [agent]
