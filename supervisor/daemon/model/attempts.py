"""Works out what a task's next attempt runs, which for an agent depends on its conversation so far."""

from dataclasses import replace

from sup.protocol.jobspec import JobSpec
from sup.supervisor.daemon.model.row import Row


def current_spec(row: Row) -> JobSpec:
    """Gives the spec with what has changed since the start, such as the name and the permissions."""
    spec, state = row.spec, row.state
    agent = spec.agent
    if agent and state.conversation:
        agent = replace(agent, permissions=state.conversation.permissions)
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
