"""Takes new tasks into the table, or says which limit or rule stands in the way."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.home import without_ours
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.task import DEFAULT_GROUP, timestamp
from sup.protocol.text import sample, shortened
from sup.protocol.units import format_size
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.model.groups import Group
from sup.supervisor.daemon.model.row import MOST_DEPENDENCIES, Origin, Row
from sup.supervisor.daemon.model.state import Queued
from sup.supervisor.daemon.model.transitions import first_state
from sup.supervisor.daemon.names import changed_variables, in_the_way, is_same_job
from sup.supervisor.daemon.runners.local.directories import free_numbers
from sup.supervisor.daemon.stopping import predecessors
from sup.supervisor.daemon.store.rows import Environment, NewRows
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.store.table import new_token

_LEAST_FREE_SPACE = 128 * 1024


def stored_environment(variables: dict[str, str]) -> Environment:
    return Environment(without_ours(variables))


def admit(call: Call, spec: JobSpec, variables: dict[str, str], parent: Row | None = None) -> Row:
    """Stores a row for a checked spec with its variables. The parent is by default the caller.

    With `--replace`, it gives the live task of that name instead, if that is the same job in the same environment.
    """
    number, environment = (
        next(free_numbers(call.parts.home, call.table.next_number())),
        stored_environment(variables),
    )
    row = new_row(call, number, spec, environment, parent)
    same = _same_live_task(call, row) if spec.replace else None
    changed = []
    # A far task has its host's environment, and none of the caller's.
    if same and not spec.host:
        changed = changed_variables(call.table.environment_of(same), without_ours(variables))
    if same and not changed:
        call.table.replays.remember(call.id, ReplayStep.LEFT_ALONE, [same.number])
        return same
    store_row(
        call,
        row,
        variables,
        environment,
        lambda: call.table.replays.remember(call.id, ReplayStep.SUBMITTED, [number]),
    )
    if same:
        call.notices.append(
            f"{row.id} replaces {same.id}, whose environment differs in {sample(changed, 'variable')}"
        )
    return row


def store_row(
    call: Call,
    row: Row,
    variables: dict[str, str],
    environment: Environment,
    commit_with: Callable[[], None] | None = None,
    may_start: bool = True,
) -> None:
    _make_way(call, row, variables)
    check_room(call, [row], may_start)
    call.table.add(NewRows([environment], row), commit_with)
    call.table.enqueue(row)


def _same_live_task(call: Call, new: Row) -> Row | None:
    holders = call.table.live_named(new.name or "", new.group)[-1:]
    return next(
        (old for old in holders if not old.is_to_be_killed and is_same_job(call.table, old, new)), None
    )


def _make_way(call: Call, new: Row, variables: dict[str, str]) -> None:
    """Has a new row with `--replace` wait for the tasks that it replaces, or says why those must not be stopped."""
    if not new.spec.replace:
        return
    live = call.table.live_named(new.name or "", new.group)
    for old in live:
        call.check_may_change(old)
        if old in call.lineage or old in predecessors(call.table, new, live):
            raise SupError(
                Code.INVALID, f"a task cannot replace {old.id}, which it needs; choose another name"
            )
        if old.group == DEFAULT_GROUP and (old.spec.cwd, old.spec.host) != (new.spec.cwd, new.spec.host):
            remedy = "kill it, choose another name, or give each project a group"
            raise SupError(
                Code.NAME_TAKEN, f"{old.id} is live under the name {old.name} in {old.spec.cwd}; {remedy}"
            )
    if live:
        check_dependencies(call, new.spec, f"{live[-1].id} was left alone")
        _check_program(new.spec, variables, live[-1])
    assert isinstance(queued := new.state.phase, Queued)
    numbers = tuple(old.number for old in in_the_way(call.table, new) if call.may_change(old))
    new.state.phase = replace(queued, replaces=numbers)


def check_dependencies(call: Call, spec: JobSpec, consequence: str) -> None:
    """Raises if the job comes after a task that will never let it start."""
    for other in map(call.row, spec.after):
        if not (other.is_live or other.lets_others_start or other.state.replaced_by):
            fate = f"ended as {other.status}" if other.has_failed else "ended without having been ready"
            raise SupError(Code.START_FAILED, f"{other.id} {fate}, so {consequence}; restart it first")


def _check_program(spec: JobSpec, variables: dict[str, str], old: Row) -> None:
    """Keeps a typing error from costing a running service."""
    program = spec.command[0]
    if spec.host or spec.setup or spec.host_setup or spec.is_for_slurm:
        return
    folders = [os.path.join(spec.cwd, folder) for folder in os.get_exec_path(variables)]
    if not shutil.which(
        os.path.join(spec.cwd, program) if "/" in program else program, path=os.pathsep.join(folders)
    ):
        raise SupError(Code.START_FAILED, f"cannot run {shortened(program, 200)}, so {old.id} was left alone")


def check_may_start_tasks(starter: Row | None) -> None:
    if starter and starter.state.stop:
        raise SupError(Code.WRONG_STATE, f"{starter.id} is being killed, and may start no more tasks")


def new_row(call: Call, number: int, spec: JobSpec, environment: Environment, parent: Row | None) -> Row:
    caller = None if spec.no_parent else call.caller
    for starter in (caller, parent if parent and parent.is_active else None):
        check_may_start_tasks(starter)
    parent = parent or caller
    if len(spec.after) > MOST_DEPENDENCIES:
        raise SupError(
            Code.LIMIT,
            f"a task may come after at most {MOST_DEPENDENCIES} others; "
            "put those in a group, and begin its command with `sup wait --group NAME &&`",
        )
    origin = Origin(
        token=new_token(number),
        created_at=timestamp(),
        environment=environment.digest,
        depth=parent.origin.depth + 1 if parent else 1,
        config=call.config,
        started_by=call.asker,
    )
    state = first_state(spec, parent.number if parent else None, call.settings.max_running, call.table.boot)
    return Row(number, spec, origin, state)


def check_room(call: Call, rows: list[Row], may_start: bool = True) -> None:
    """Raises unless all of these may be live at once. They are new, or are ended ones that are to go on.

    Without `may_start` they only join the queue, where they wait for room.
    """
    _check_names(call, rows)
    for row in rows:
        if row.spec.host and not row.spec.new_group:
            far_group(call, row.spec.host, row.group)
    starting = sum(not may_queue(local_group(call, row.group), row) for row in rows if not row.spec.host)
    check_limits(call, rows, starting if may_start else 0)


def local_group(call: Call, name: str, remedy: str | None = None) -> Group:
    if hosts := [] if name in call.scheduler.groups.by_name else call.far_hosts.with_group(name):
        raise SupError(Code.NOT_FOUND, f"the group {name} belongs to {hosts[0]}; add --on {hosts[0]}")
    return call.scheduler.groups.named(
        name, remedy or f"make it with `sup group NAME{call.on_option} --parallel N`"
    )


def far_group(call: Call, host: str, name: str) -> GroupSettings | None:
    """Gives a host's group as it was last heard of. Every host has the default one."""
    group = call.far_hosts.named(host).group(name)
    if not group and name != DEFAULT_GROUP:
        shown = shortened(name, 60)
        raise SupError(
            Code.NOT_FOUND,
            f"{host} has no group {shown!r}; make it with `sup group NAME --on {host} --parallel N`",
        )
    return group


def check_limits(call: Call, rows: list[Row], starting: int) -> None:
    """Raises unless the settings and the disk allow these tasks, of which so many are to start at once."""
    if any(row.origin.depth > call.settings.max_depth for row in rows):
        raise SupError(
            Code.LIMIT,
            f"tasks may be nested {call.settings.max_depth} deep, and this one would be deeper; "
            f"do the work without a new task, or raise max_depth in {call.config}",
        )
    _check_subagents(call, [row for row in rows if row.is_agent])
    if starting and call.scheduler.running + starting > call.settings.max_running:
        raise SupError(
            Code.LIMIT,
            f"{call.settings.max_running} tasks are running, which is the limit; "
            f"wait for one, queue it in a group, or raise max_running in {call.config}",
        )
    home = call.parts.home.path
    if (free := shutil.disk_usage(home).free) < _LEAST_FREE_SPACE:
        raise SupError(
            Code.STORAGE,
            f"no space left on the disk of {home} ({format_size(free)} free); free some, as with `sup clean`",
        )


def may_queue(group: Group, row: Row) -> bool:
    """Says whether the task may have to wait in a queue anyway, so that `max_running` need not refuse it."""
    phase = row.state.phase
    return bool(
        group.parallel
        or group.is_paused
        or row.spec.gpus
        or (isinstance(phase, Queued) and (phase.awaits or phase.replaces or phase.is_timed))
    )


def _check_names(call: Call, rows: list[Row]) -> None:
    for row in rows:
        # Only a new row can be on its way to replacing another.
        if row.name and not (row.spec.replace and not call.table.exists(row)):
            check_name_is_free(call, row.name, row.group)


def check_name_is_free(call: Call, name: str, group: str, remedy: str | None = None) -> None:
    if holders := call.table.live_named(name, group):
        remedy = remedy or "kill it, choose another name, or start the new task with --replace"
        raise SupError(Code.NAME_TAKEN, f"{holders[-1].id} is live under the name {name}; {remedy}")


def _check_subagents(call: Call, agents: list[Row]) -> None:
    """Bounds each family, which is all that lies below a topmost agent."""

    def topmost_agent(row: Row) -> Row | None:
        above = [ancestor for ancestor in call.table.ancestors(row) if ancestor.is_agent]
        return above[-1] if above else None

    for top in filter(None, set(map(topmost_agent, agents))):
        live = [row for row in call.table.active.values() if row.is_agent and row.is_live]
        if sum(topmost_agent(row) is top for row in live + agents) > call.settings.max_subagents:
            raise SupError(
                Code.LIMIT,
                f"the family of {top.id} has {call.settings.max_subagents} live sub-agents, which is the "
                "limit (max_subagents); wait for one to end, stop one, or do the work yourself",
            )
