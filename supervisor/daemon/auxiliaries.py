"""Runs a task's check and its setup, each as a child task."""

import os
from dataclasses import replace

from sup.protocol.checks import check_command_for
from sup.protocol.home import Home
from sup.protocol.jobspec import FEEDBACK_BYTES, FEEDBACK_LINES, JobSpec
from sup.protocol.log.reader import StoredLog, last_output
from sup.protocol.messages import orders
from sup.protocol.task import DELIVERING, Reason, Role, Status, timestamp
from sup.protocol.text import shortened
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.gpus import sharing_with
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.model.transitions import first_state
from sup.supervisor.daemon.runners.local.directories import free_numbers
from sup.supervisor.daemon.settings import secret_variables
from sup.supervisor.daemon.stopping import ask_to_stop
from sup.supervisor.daemon.store.rows import Environment, NewRows
from sup.supervisor.daemon.store.table import Table, new_token


def add_setup(table: Table, home: Home, owner: Row) -> Row:
    setup, path = owner.spec.setup, owner.spec.worktree_path
    assert setup and path
    command = [*setup.command, owner.spec.worktree or "", path] if setup.checkout else setup.command
    spec = _job_like(owner, owner, Role.SETUP, command, setup.line)
    return _add(table, home, replace(spec, cwd=setup.checkout or path), owner, owner)


def start_check(
    table: Table, home: Home, scheduler: Scheduler, checked: Row, parent: Row, line: str, check_id: str | None
) -> Row:
    """Runs a task's check at once, in the slot of the parent, which is that task or a merge or push of its work."""
    stop_auxiliaries(table, parent)
    spec = _job_like(checked, parent, Role.CHECK, check_command_for(line), line)
    own = checked.spec.agent and checked.spec.agent.check
    # The check's program goes on to the directory that the worktree has for it.
    if (top := checked.spec.worktree_path) and not (own and own[-1] == line and os.path.isdir(spec.cwd)):
        spec = replace(spec, cwd=top)
    if not checked.is_agent:
        spec = replace(spec, time_limit=None, memory=None)  # Those were meant for the command alone.
    spec = replace(spec, check_id=check_id, gpu_wish=sharing_with(checked))
    row = _add(table, home, spec, checked, parent)
    scheduler.start_in_slot_of(parent, row)
    return row


def _job_like(model: Row, parent: Row, role: Role, command: list[str], line: str) -> JobSpec:
    """Gives a job with the directory and the limits of one task, in the group of its parent."""
    like = model.spec
    return JobSpec(
        command=command,
        cwd=like.cwd,
        env=like.env,
        fills_slot=like.fills_slot,
        description=shortened(f"{role}: {line}", 1000),
        time_limit=like.time_limit,
        memory=like.memory,
        grace=like.grace,
        max_output=like.max_output,
        # A check needs what its agent had. A setup may need git and the network, which a node can lack.
        sbatch=like.sbatch if role == Role.CHECK else None,
        default_sbatch=like.default_sbatch if role == Role.CHECK else [],
        host_setup=like.host_setup if role == Role.CHECK else None,
        group=parent.spec.group,
        priority=parent.priority,
        worktree=like.worktree,
        worktree_path=like.worktree_path,
        # An interrupt of the parent stops a task in the foreground, and its end is no news to anybody.
        foreground=True,
        role=role,
    ).with_surroundings_of(like)


def _add(table: Table, home: Home, spec: JobSpec, model: Row, parent: Row) -> Row:
    number = next(free_numbers(home, table.next_number()))
    environments = []
    if spec.role == Role.CHECK and (secrets := secret_variables(model.spec.agent, model.origin.config)):
        variables = table.environment_of(model, with_own=False)
        environments = [Environment({name: variables[name] for name in variables.keys() - secrets})]
        spec = replace(spec, env={name: value for name, value in spec.env.items() if name not in secrets})
    origin = replace(
        model.origin,
        environment=environments[0].digest if environments else model.origin.environment,
        token=new_token(number),
        created_at=timestamp(),
        depth=parent.origin.depth + 1,
        started_by=parent.id,
    )
    row = Row(number, spec, origin, first_state(spec, parent.number, parent.state.max_running, table.boot))
    table.add(NewRows(environments, row))
    table.enqueue(row)
    return row


def auxiliaries_of(table: Table, row: Row) -> list[Row]:
    spec = row.spec
    may_have_some = (
        spec.setup
        or (spec.agent and (spec.agent.check or spec.worktree_path or row.state.check is not None))
        or spec.role in DELIVERING
        or (spec.host and (spec.worktree or spec.agent))
    )
    return [child for child in table.children(row) if child.is_auxiliary] if may_have_some else []


def stop_auxiliaries(table: Table, owner: Row) -> None:
    """Kills what still runs for a task that no longer waits for it, as after that task's time limit."""
    live = [row for row in auxiliaries_of(table, owner) if row.is_live and not (row.state.stop or row.far)]
    ask_to_stop(table, table.with_descendants(live), owner.id)


def tell_result(table: Table, home: Home, check: Row) -> None:
    """Tells an agent's worker how the check that it wanted has ended."""
    agent, task = table.get(check.state.parent), check.task
    if not (agent and agent.activity and check.spec.check_id):
        return
    # A check that was killed, lost or over a limit says nothing that the agent could mend.
    has_verdict = task.reason in (Reason.EXIT, Reason.SIGNAL)
    is_failure = has_verdict and task.status != Status.COMPLETED
    order = orders.CheckEnded(
        id=new_id(),
        check_id=check.spec.check_id,
        task=task.id,
        fault=task.detail,
        has_verdict=has_verdict,
        output=last_output(StoredLog(home.task_directory(check.number)), FEEDBACK_LINES, FEEDBACK_BYTES)
        if is_failure
        else "",
    )
    table.apply(agent, facts.Ordered(order))
