"""Chooses the agent for a new task, and checks what its starter may give it."""

import os
import sys

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.spec import PERMISSIONS, AgentSpec, Spec
from sup.protocol.task import Task
from sup.protocol.text import shortened
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.presets import PRESETS, definitions
from sup.supervisor.daemon.settings import nearest


def presets(call: Call) -> list[Json]:
    settings = call.settings
    return [
        {
            "name": name,
            "command": definition["command"],
            "path": definition["env"].get("PATH"),
            "install": definition.get("install"),
            "source": "settings" if name in settings.agents else "preset",
            "default": name == _default_name(call),
        }
        for name, definition in definitions(settings.agents).items()
    ]


def _default_name(call: Call) -> str:
    return (call.agent and call.agent.task.agent) or call.settings.default_agent


def make_agent(
    call: Call,
    task: Task,
    spec: Spec,
    name: str | None,
    prompt: str | None,
    keep: bool | None,
    model: str | None,
    mode: str | None,
    session: str | None,
    permissions: str | None,
    tools: bool | None,
) -> dict[str, str]:
    """Turns the task into an agent, and returns the variables that its definition sets."""
    if spec["pty"] or spec["stdin"]:
        raise SupError(Code.INVALID, "an agent takes prompts through `sup send`; leave out --pty and --stdin")
    if prompt is not None and not prompt.strip():
        raise SupError(
            Code.INVALID, "the prompt is empty; give one, or none to keep the agent waiting for one"
        )
    task.agent, definition = _definition(call, name)
    variables = dict(definition.pop("env"))
    spec["command"] = definition.pop("command")
    if mode and mode != definition.get("mode"):
        definition["asks_before_tools"] = False
        if call.agent and call.agent.task.permissions != "allow":
            call.forbid_agents("choose a mode, in which another agent might not ask")
    if model is None and call.agent and call.agent.task.agent == task.agent:
        model = call.agent.spec["agent"]["model"]
    model = model or definition.get("model")
    if model and "model_variable" in definition:
        variables[definition["model_variable"]] = model
    task.type, task.permissions, task.session_id = "agent", _permissions(call, permissions), session
    task.description = task.description or shortened(prompt or "", 1000) or None
    spec["agent"] = AgentSpec(
        definition=definition,
        prompt=prompt,
        keep=bool(keep) or prompt is None,
        model=model,
        mode=mode,
        session=session,
        permissions=task.permissions,
        tool_server=None if tools is False else _tool_server(call),
    )
    return variables


def _tool_server(call: Call) -> Json:
    variables = {name: os.environ[name] for name in ("PYTHONPATH", "PYTHONUSERBASE") if name in os.environ}
    if call.envelope.config:
        variables["SUP_CONFIG"] = call.envelope.config
    return {
        "name": "sup",
        "command": sys.executable,
        "args": ["-P", "-m", "sup.supervisor.tools"],
        "env": variables,
    }


def _definition(call: Call, name: str | None) -> tuple[str, Json]:
    known = definitions(call.settings.agents)
    if name is None or (name == "default" and name not in known):
        name = _default_name(call)
    name = name if name in known or name.lower() not in PRESETS else name.lower()
    if name not in known:
        raise SupError(
            Code.NOT_FOUND,
            f"there is no agent {shortened(name, 60)!r}; did you mean {nearest(name, known)}? There are: "
            f"{', '.join(known)}. Add your own as [agents.NAME] in {call.envelope.config}",
        )
    return name, known[name]


def check_permissions(permissions: str) -> str:
    if permissions.lower() not in PERMISSIONS:
        raise SupError(
            Code.INVALID, f"permissions are one of {', '.join(PERMISSIONS)}, and not {permissions!r}"
        )
    return permissions.lower()


def _permissions(call: Call, wanted: str | None) -> str:
    own = call.agent.spec["agent"]["permissions"] if call.agent else None
    permissions = check_permissions(wanted or own or "ask")
    check_not_wider(call, permissions)
    return permissions


def check_not_wider(call: Call, permissions: str) -> None:
    if call.agent and PERMISSIONS.index(permissions) > PERMISSIONS.index(
        call.agent.spec["agent"]["permissions"]
    ):
        call.forbid_agents(
            f"start an agent with wider permissions than its own ({call.agent.task.permissions})"
        )


def check_family_size(call: Call, parent: Row) -> None:
    """A family is all below its topmost agent."""
    agents = [row for row in (parent, *call.table.ancestors(parent)) if row.task.type == "agent"]
    if not agents:
        return
    live = (row for row in call.table.active.values() if row.task.type == "agent" and row.task.live)
    if sum(agents[-1] in call.table.ancestors(row) for row in live) >= call.settings.max_subagents:
        raise SupError(
            Code.LIMIT,
            f"the family of {agents[-1].task.id} has {call.settings.max_subagents} live sub-agents, which is the "
            f"limit (max_subagents); wait for one to end, stop one, or do the work yourself",
        )
