"""Works out what an attempt begins with, which for an agent depends on its conversation so far."""

from dataclasses import replace

from sup.protocol.jobspec import JobSpec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Conversation, Running, Slot, Starting, State


def current_spec(row: Row) -> JobSpec:
    """Gives the spec with what has changed since the start, such as the name and the permissions."""
    spec, state = row.spec, row.state
    agent = spec.agent
    if agent and state.conversation:
        agent = replace(agent, permissions=state.conversation.permissions)
    now = (row.name, row.priority, state.description, state.terminal_size, agent)
    if now == (spec.name, spec.priority, spec.description, spec.pty, spec.agent):
        return spec
    return replace(
        spec,
        name=row.name,
        priority=row.priority,
        description=state.description,
        pty=state.terminal_size,
        agent=agent,
    )


def spec_for_attempt(row: Row) -> JobSpec:
    """Gives the spec for a worker. A resumed agent is kept, and goes on where it was."""
    spec, conversation = current_spec(row), row.state.conversation
    if not (spec.agent and conversation and conversation.is_resumed):
        return spec
    agent = replace(
        spec.agent,
        keep=True,
        # An agent that never ran has yet to get its prompt.
        prompt=spec.agent.prompt if conversation.turns is None else None,
        # The log has the session's id too, unless a power cut took that.
        session=conversation.session_id if conversation.turns else spec.agent.session,
    )
    return replace(spec, agent=agent)


def starts_afresh(row: Row) -> bool:
    """Says whether the attempt begins a new conversation, as one does whose agent cannot load the old one."""
    conversation = row.state.conversation
    return not (conversation and (conversation.is_resumed or conversation.can_resume))


def state_in_attempt(row: Row, attempt: int, boot: str) -> State:
    """Gives the state in which an attempt was launched that the row has missed. Its files then tell the rest."""
    state, conversation = row.state, row.state.conversation
    if agent := row.spec.agent:
        conversation = conversation or Conversation(permissions=agent.permissions or "ask")
        may_have_restarted = row.spec.restart and row.is_live and not state.stop
        if attempt > state.attempt and not may_have_restarted:
            conversation = replace(conversation, is_resumed=True)
        # Its orders have been carried out, and a resumption has undone any kill.
        state = replace(state, stop=None, orders=())
    elif not state.stop:
        state = replace(state, orders=())
    # The scheduler finds a slot for a task that had none.
    slot = state.phase.slot if isinstance(state.phase, Starting | Running) else Slot(0)
    return replace(
        state,
        phase=Starting(boot=boot, slot=slot),
        attempt=attempt,
        plan=None,
        job=None,
        restarts=0 if conversation and conversation.is_resumed else attempt - 1,
        conversation=conversation,
        seen=True,
        leftovers=0,
        survivors=(),
    )
