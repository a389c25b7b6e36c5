"""Decides whether an attempt runs in a sandbox. Only its start can tell, since a worktree may become sandboxed."""

from dataclasses import replace

from sup.protocol.jobspec import JobSpec
from sup.protocol.launching import SANDBOX_PROGRAM, own_program
from sup.protocol.messages.orders import Start
from sup.protocol.sandbox import sandboxed_worktree


def worktree_to_confine(spec: JobSpec) -> str | None:
    # The programs of a check, a setup and a merge stay outside, and put what they run in the sandbox.
    if spec.sandbox is False or spec.role:
        return None
    return spec.worktree_path if spec.sandbox else sandboxed_worktree(spec.working_directory)


def confined(order: Start, worktree: str | None) -> Start:
    """Takes sup's tools away, and puts the line of `--ready-cmd` in the sandbox too, if there is one."""
    spec = order.spec
    if order.config and (worktree or (spec.role and sandboxed_worktree(spec.worktree_path or "/"))):
        # The task's own variables might lead to other settings, which hide less.
        order = replace(order, environment=order.environment | {"SUP_CONFIG": order.config})
    if not worktree:
        return order
    probe = spec.ready_cmd and [*own_program(SANDBOX_PROGRAM), "line", worktree, *spec.ready_cmd]
    agent = spec.agent and replace(spec.agent, tool_server=None)
    return replace(order, spec=replace(spec, ready_cmd=probe, agent=agent))
