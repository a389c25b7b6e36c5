"""Chooses the agent for a new task, and checks what its starter may give it."""

from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import PERMISSIONS
from sup.protocol.jobspec import AgentDefinition, AgentSpec, checked
from sup.protocol.spelling import suggestion
from sup.protocol.text import shortened
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.presets import PRESETS


def complete_agent(call: Call, wanted: AgentSpec) -> tuple[AgentSpec, list[str], dict[str, str]]:
    """Fills in an agent's spec from its definition. It also gives the command and the variables to run with."""
    wanted = checked(wanted)
    name = _choose(call, wanted.name)
    definition = call.settings.definitions[name]
    if wanted.mode and wanted.mode != definition.mode:
        definition = replace(definition, asks_before_tools=False)
        if call.agent_permissions != "allow":
            call.forbid_agents("choose a mode, in which another agent might not ask")
    starter = call.agent.spec.agent if call.agent else None
    model = starter.model if wanted.model is None and starter and starter.name == name else wanted.model
    model = model or definition.model
    permissions = wanted.permissions or call.agent_permissions or "ask"
    check_not_wider(call, permissions)
    check_may_check(call, wanted)
    agent = replace(
        wanted,
        name=name,
        keep=wanted.keep or wanted.prompt is None,
        model=model,
        permissions=permissions,
        definition=replace(definition, command=[], env={}),
    )
    return agent, definition.command, variables_of(definition, model)


def variables_of(definition: AgentDefinition, model: str | None) -> dict[str, str]:
    return definition.env | (
        {definition.model_variable: model} if model and definition.model_variable else {}
    )


def default_agent(call: Call) -> str:
    """Names the agent that runs if none is named: the caller's own kind, or else the one in the settings."""
    starter = call.agent.spec.agent if call.agent else None
    return starter.name if starter and starter.name else call.settings.default_agent


def check_not_wider(call: Call, permissions: str) -> None:
    own = call.agent_permissions
    if own and PERMISSIONS.index(permissions) > PERMISSIONS.index(own):
        call.forbid_agents(f"start an agent with wider permissions than its own ({own})")


def check_may_check(call: Call, agent: AgentSpec) -> None:
    if agent.check and call.agent_permissions != "allow":
        call.forbid_agents(
            "give a sub-agent a check, which runs unasked, unless its own permissions are allow"
        )


def _choose(call: Call, name: str | None) -> str:
    known = call.settings.definitions
    if name is None or (name == "default" and name not in known):
        name = default_agent(call)
    if name not in known and name.lower() in PRESETS:
        return name.lower()
    if name not in known:
        raise SupError(
            Code.NOT_FOUND,
            f"there is no agent {shortened(name, 60)!r}; {suggestion(name, known)}choose from "
            f"{', '.join(known)}. Add your own as [agents.NAME] in {call.config}",
        )
    return name
