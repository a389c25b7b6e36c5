"""Completes an agent from its definition, within what the caller may start."""

from dataclasses import replace

from sup.protocol.definition import AgentDefinition
from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import PERMISSIONS
from sup.protocol.jobspec import AgentSpec, JobSpec, checked
from sup.protocol.task import DELIVERING
from sup.protocol.text import shortened, suggestion
from sup.supervisor.daemon.budgets import check_cost_is_bounded
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.row import Row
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
    _check_not_wider(call, permissions)
    _check_may_check(call, wanted)
    agent = replace(
        wanted,
        name=name,
        keep=wanted.keep or wanted.prompt is None,
        model=model,
        permissions=permissions,
        definition=replace(
            definition,
            command=[],
            env={},
            secret_variables=None,
            sandbox=None,
            config_files=call.settings.config_files,
        ),
    )
    return _with_budget(call, agent, starter), definition.command, variables_of(definition, model)


def _with_budget(call: Call, agent: AgentSpec, starter: AgentSpec | None) -> AgentSpec:
    """Gives a sub-agent its starter's limits, and refuses a limit on the cost that would bound nothing."""
    if starter:
        for option, given, most in (
            ("--max-steps", agent.max_steps, starter.max_steps),
            ("--max-cost", agent.max_cost, starter.max_cost),
        ):
            if given and most and given > most:
                call.forbid_agents(f"start an agent with a higher {option} than its own ({most:g})")
        steps, cost = agent.max_steps or starter.max_steps, agent.max_cost or starter.max_cost
        agent = replace(agent, max_steps=steps, max_cost=cost)
    if agent.max_cost:
        check_cost_is_bounded(agent, starter, call.settings.definitions)
    return agent


def variables_of(definition: AgentDefinition, model: str | None) -> dict[str, str]:
    return definition.env | (
        {definition.model_variable: model} if model and definition.model_variable else {}
    )


def default_agent(call: Call) -> str:
    """Names the agent that runs if none is named: the caller's own kind, or else the one in the settings."""
    starter = call.agent.spec.agent if call.agent else None
    return starter.name if starter and starter.name else call.settings.default_agent


def check_may_run(call: Call, spec: JobSpec) -> None:
    """Keeps an agent from running what only its user may, be it for the first time or again."""
    if spec.role in DELIVERING:
        call.forbid_agents(str(spec.role))
    if spec.sandbox is False:
        call.forbid_agents("start a task with --no-sandbox")


def check_may_run_again(call: Call, row: Row) -> None:
    """Covers a rerun, a restart and a resumption. The user may have changed the task since an agent started it."""
    check_may_run(call, spec := current_spec(row))
    if spec.agent and row.state.conversation:
        _check_not_wider(call, row.state.conversation.permissions)
        _check_may_check(call, spec.agent)


def _check_not_wider(call: Call, permissions: str) -> None:
    own = call.agent_permissions
    if own and PERMISSIONS.index(permissions) > PERMISSIONS.index(own):
        call.forbid_agents(f"start an agent with wider permissions than its own ({own})")


def _check_may_check(call: Call, agent: AgentSpec) -> None:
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
