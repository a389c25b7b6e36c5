"""Handles what sup's tools need beyond the commands: whom they serve, consent, and waits that an interrupt ends."""

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages import orders
from sup.protocol.messages.queries import NoteRead
from sup.protocol.messages.reports import ToolDecided
from sup.protocol.messages.tools import (
    AskConsent,
    Consent,
    GetToolContext,
    LeaveForeground,
    ToolContext,
    WaitAsTool,
    WithdrawConsentRequest,
)
from sup.protocol.task import Task
from sup.supervisor.daemon.children import is_being_told, tell_parent
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.old_workers import refusal_for
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Need
from sup.supervisor.daemon.presets import PRESETS
from sup.supervisor.daemon.settings import guarded_definition
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.stopping import ask_to_stop


@handles(GetToolContext)
def get_tool_context(call: Call, request: GetToolContext) -> ToolContext:
    agent = call.agent
    if not (agent and agent.spec.agent):
        return ToolContext(agent=None, must_ask=False, is_one_shot=False, interrupts=0, turn=None)
    if agent.has_old_worker:
        call.table.apply(agent, facts.Needs(Need.TOOL))
        raise refusal_for(agent)
    conversation = agent.state.conversation
    assert conversation
    asks_itself = agent.spec.agent.definition.asks_before_tools and not conversation.has_left_asking_mode
    has_asked = asks_itself and call.agent_permissions != "deny"
    return ToolContext(
        agent=agent.task,
        must_ask=call.agent_permissions != "allow" and not has_asked,
        is_one_shot=agent.is_one_shot,
        interrupts=_interrupts_of(agent),
        turn=agent.activity.turn if agent.activity else None,
        has_shell=_has_shell(agent),
        must_use_own_shell=_must_use_own_shell(call),
    )


def _has_shell(row: Row) -> bool:
    return bool(row.spec.agent and guarded_definition(row.spec.agent, row.origin.config).has_shell)


def _must_use_own_shell(call: Call) -> bool:
    if not call.agent:
        return False
    # The worker follows a new value before the supervisor has heard that it does.
    ordered = [
        each.permissions for each in call.agent.state.orders if isinstance(each, orders.SetPermissions)
    ]
    return "allow" in (call.agent_permissions, *ordered) and _has_shell(call.agent)


def check_tool_may_start(call: Call, spec: JobSpec) -> None:
    """Keeps sup's tools from running, unseen by anyone, what the settings of the agent's own shell may deny."""
    if not (call.agent and _must_use_own_shell(call)):
        return
    if not spec.agent:
        name = call.agent.task.agent
        remedy = f" If you have none, ask the user to set has_shell = false under [agents.{name}]."
        raise SupError(
            Code.FORBIDDEN,
            "Use your own shell tool for this command. While your permissions are allow, sup's Bash is refused, "
            f"so that the user's settings for your shell apply.{'' if name in PRESETS else remedy}",
        )
    if spec.agent.check:
        raise SupError(
            Code.FORBIDDEN,
            "A check would run outside your own shell, so it is refused. Leave it out, and name it in the prompt.",
        )
    if spec.agent.definition.has_shell is False:
        raise SupError(
            Code.FORBIDDEN,
            f"The agent {spec.agent.name} would run its commands through sup's Bash, which is refused while your "
            "permissions are allow. Leave out the argument agent.",
        )


def _interrupts_of(agent: Row) -> int:
    return agent.state.conversation.interrupts if agent.state.conversation else 0


@handles(AskConsent)
def ask_consent(call: Call, request: AskConsent) -> Waiting[Consent]:
    agent, order_id = call.agent, _order_id(request.question)
    if agent is None:
        return Consent(allowed=True)
    yield from call.send_order(agent, orders.AskConsent(order_id, request.tool_call))
    while (decision := call.table.results.get(ToolDecided, order_id)) is None and agent.is_live:
        yield [agent]
    return Consent(allowed=decision is not None and decision.allowed)


@handles(WithdrawConsentRequest)
def withdraw_consent_request(call: Call, request: WithdrawConsentRequest) -> Waiting[None]:
    if call.agent and call.agent.is_live:
        yield from call.send_order(
            call.agent, orders.WithdrawConsentRequest(call.id, _order_id(request.question))
        )


def _order_id(question: str) -> str:
    """Names the order after the question, so that a later request for the same one waits on for its answer."""
    return "sup-" + question.encode(errors="replace").hex()[:60]


@handles(WaitAsTool)
def wait_as_tool(call: Call, request: WaitAsTool) -> Waiting[Task]:
    row, agent = call.row(request.id), call.agent
    if row in call.lineage:
        raise SupError(
            Code.WRONG_STATE, f"{row.id} is you or above you, and would never end; use block: false"
        )
    call.waits_for([row])
    while not agent or _interrupts_of(agent) == request.interrupts:
        if not row.is_live or (row.is_idle and not row.is_one_shot):
            return row.task
        yield from call.await_change([row, agent] if agent else [row], [row])
    # The cancel goes first, or the agent would take the end of its wait as a reason to go on.
    while agent.has_processes and any(
        isinstance(order, orders.Prompt) and order.interrupt for order in agent.state.orders
    ):
        yield [agent]
    raise SupError(Code.INTERRUPTED, f"The user interrupted the wait for {row.id}.")


@handles(LeaveForeground)
def leave_foreground(call: Call, request: LeaveForeground) -> None:
    row = call.target(request.id)
    if not request.stop:
        call.table.apply(row, facts.Backgrounded())
    elif row.is_live and not row.state.stop:
        # The end is not waited for, since the grace period is as long as the agent has to answer an interrupt.
        ask_to_stop(call.table, call.table.with_descendants([row]), call.asker)


@handles(NoteRead)
def note_read(call: Call, request: NoteRead) -> Waiting[None]:
    row, agent = call.row(request.id), call.agent
    if agent and row.state.parent == agent.number and not row.is_live:
        tell_parent(call.table, row, is_read=True)
        while is_being_told(agent, row):
            yield from call.await_worker(agent)
