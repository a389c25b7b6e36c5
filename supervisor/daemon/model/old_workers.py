"""Decides what becomes of a task whose worker is of another release. Only a stop and a thaw can reach it."""

from dataclasses import replace

from sup.protocol import events
from sup.protocol.errors import TASK, Code, Fault, SupError
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Answer, Ending
from sup.protocol.task import Reason, Status, ended_status
from sup.protocol.why import new_worker_step
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.effects import Transition, settle
from sup.supervisor.daemon.model.precedence import Rows
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Need, OldWorker, Running

_PASSING = 1.5
# What the agent has been refused stays undone, whatever it does next.
_LASTING = (Need.TOOL, Need.PROMPT, Need.CHILD)


def refusal_for(row: Row) -> SupError:
    cause = f"{TASK} has a worker of another release of sup, which cannot do that"
    return SupError(Code.VERSION, f"{cause}; {new_worker_step(TASK, row.is_kept)}", row.task)


def refuse_orders(step: Transition) -> None:
    for order in step.state.orders:
        if isinstance(order, orders.Stop) or (
            isinstance(order, orders.Resume) and step.row.status == Status.PAUSED
        ):
            continue
        settle(step, order.id, Answer(error=Fault(Code.VERSION, refusal_for(step.row).message)))
        if isinstance(order, orders.ChildUpdate) and (order.news or step.row.is_one_shot):
            note_need(step, Need.CHILD)
        elif isinstance(order, orders.Prompt):
            note_need(step, Need.PROMPT)


def note_need(step: Transition, need: Need | None) -> None:
    running = step.state.phase
    if not (isinstance(running, Running) and running.old) or running.old.need in (need, *_LASTING):
        return
    step.enter(replace(running, old=replace(running.old, need=need)))
    task = step.row.task
    notification = events.Notification("needs_input", task.detail or "") if need else None
    step.announce(events.ActivityChanged(None, task.permissions), notification)


def true_ending(row: Row, old: OldWorker, ending: Ending) -> Ending:
    """Corrects an exit record by what its worker could not know."""
    if old.ending:
        return replace(ending, reason=old.ending.reason, detail=old.ending.detail)
    if old.need in _LASTING and ended_status(ending.reason, ending.exit_code) == Status.COMPLETED:
        return replace(ending, reason=Reason.AGENT_ERROR, detail=row.unmet_need, exit_code=None)
    return ending


def present_need(row: Row) -> Need | None:
    """Says what the agent waits for, by its last report. It may be a passing state, such as its way to the end."""
    running, conversation, agent = row.state.phase, row.state.conversation, row.spec.agent
    if not (isinstance(running, Running) and (doing := running.agent) and conversation and agent):
        return None
    if doing.permission_id:
        return Need.ANSWER
    return Need.CHECK if agent.check and row.is_one_shot and conversation.turns and not doing.turn else None


class NeedWatch:
    """Announces an agent's need once it has lasted, since the worker settles some requests by itself."""

    def __init__(self, rows: Rows, row: Row) -> None:
        self._rows, self._row = rows, row
        self._latest: tuple[Need | None, float] = None, 0.0

    def look(self, now: float) -> None:
        if (need := present_need(self._row)) != self._latest[0]:
            self._latest = need, now
        if need is None or now - self._latest[1] >= _PASSING:
            self._rows.apply(self._row, facts.Needs(need))
