"""Lists, makes, changes and removes groups."""

import os
import re
from dataclasses import replace

from sup.protocol import events
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import Batch, JobSpec
from sup.protocol.messages.groups import ChangeGroup, GroupSettings, GroupStatus, ListGroups, RemoveGroup
from sup.protocol.task import DEFAULT_GROUP, Status, task_number
from sup.supervisor.daemon.handlers.admission import far_group, local_group
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import ask, handles
from sup.supervisor.daemon.model.gpus import capacity_for
from sup.supervisor.daemon.model.groups import Group
from sup.supervisor.daemon.slices import Waiting, in_slices
from sup.supervisor.daemon.store.queries import Filter, count_statuses
from sup.supervisor.daemon.store.side_tables import ReplayStep

_MOST_GROUPS = 1000
_MOST_PARALLEL = 100_000


@handles(ListGroups)
def list_groups(call: Call, request: ListGroups) -> list[GroupStatus]:
    found = _statuses(call, [group.settings for _, group in sorted(call.scheduler.groups.by_name.items())])
    for name, host in sorted(call.far_hosts.by_name.items()):
        found += _statuses(call, host.stored.groups, name)
    return found


def _statuses(call: Call, groups: list[GroupSettings], host: str | None = None) -> list[GroupStatus]:
    counts, statuses = count_statuses(call.table, Filter(host=host, is_not_far=not host)), []
    tied = set() if host else call.table.groups.tied_names()
    for group in groups:
        count = counts[group["name"]]
        status = GroupStatus(
            name=group["name"],
            parallel=group["parallel"],
            paused=group["paused"],
            running=count[Status.RUNNING] + count[Status.PAUSED],
            queued=count[Status.QUEUED],
            completed=count[Status.COMPLETED],
            failed=count[Status.FAILED],
            killed=count[Status.KILLED],
        )
        if host:
            status["host"] = host
        if group["name"] in tied or (host and _is_of_far_batch(call, group["name"])):
            status["batch"] = True
        statuses.append(status)
    return statuses


def _is_of_far_batch(call: Call, name: str) -> bool:
    """Asks the task after which such a group is named, which saves a search of the whole table."""
    first = call.table.get(task_number(name.rpartition("-")[2]))
    return bool(first and first.group == name and first.spec.new_group and first.spec.new_group.is_own)


def _change_far_group(call: Call, request: ChangeGroup, name: str) -> Waiting[GroupStatus]:
    host = call.far_hosts.named(name)
    if request.parallel is not None or request.paused is not None:
        call.forbid_agents("change a group")
        # Some of its tasks may be held here, before they have reached the host.
        here = call.scheduler.queued_in(request.name) if request.paused is False else []
        has_released = bool(here := [row for row in here if row.spec.host == name])
        yield from in_slices(call.scheduler.lift_hold, here)
        try:
            yield from ask(call, host, replace(request, host=None))
        except SupError as error:
            if has_released and error.code == Code.NOT_FOUND:
                # The host makes a batch's group only when the first task arrives.
                return _statuses(call, [Group(request.name).settings], name)[0]
            if has_released:
                error.add("The tasks that were held here are released, so that part will take effect")
                error.may_take_effect = True
            raise
    group = far_group(call, name, request.name) or Group(request.name).settings
    return _statuses(call, [group], name)[0]


@handles(ChangeGroup)
def change_group(call: Call, request: ChangeGroup) -> Waiting[GroupStatus]:
    """Changes a group. Only a limit makes one, so that a slip in the name of a group to pause is an error."""
    if request.host:
        return (yield from _change_far_group(call, request, request.host))
    known, parallel, paused = call.scheduler.groups, request.parallel, request.paused
    is_new = parallel is not None and request.name not in known.by_name
    group = new_group(call, request.name) if is_new else local_group(call, request.name)
    if parallel is not None or paused is not None:
        call.forbid_agents("change a group")
        check_parallel(parallel)
        group.parallel = group.parallel if parallel is None else parallel
        group.is_paused = group.is_paused if paused is None else paused
        known.by_name[group.name] = group
        store_group(call, group)
        call.scheduler.review_group(group)
        if paused is False:
            yield from in_slices(call.scheduler.lift_hold, call.scheduler.queued_in(group.name))
        # This gives the loop a turn, in which the scheduler acts on the change.
        yield []
    return _statuses(call, [group.settings])[0]


def store_group(call: Call, group: Group, made_for: Batch | None = None) -> None:
    """A group that is made for a batch is removed with the last of its tasks."""
    call.table.groups.save(group.settings)
    if made_for:
        call.table.groups.tie_to_tasks(group.name, made_for.first)
    call.table.events.add(events.GroupChanged("group", group.settings))


def batch_parallel(job: JobSpec, given: int | None) -> int:
    """Gives the limit of a group that is made for a batch, which by default is one task for each core or GPU."""
    if given is None and job.gpu_wish and not job.gpu_wish.is_shared:
        return min(capacity_for(job.gpu_wish), _MOST_PARALLEL)
    return (len(job.cpus or []) or os.cpu_count() or 1) if given is None else given


def check_parallel(parallel: int | None) -> None:
    if parallel is not None and not 0 <= parallel <= _MOST_PARALLEL:
        raise SupError(Code.INVALID, f"parallel is 1 to {_MOST_PARALLEL}, or 0 for no limit")


def new_group(call: Call, name: str) -> Group:
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise SupError(
            Code.INVALID, "a group's name has up to 60 letters, digits, dots, dashes and underscores"
        )
    if len(call.scheduler.groups.by_name) - call.table.groups.count_tied() >= _MOST_GROUPS:
        raise SupError(
            Code.LIMIT,
            f"there are {_MOST_GROUPS} groups; remove some with `sup group NAME{call.on_option} --remove`",
        )
    return Group(name)


@handles(RemoveGroup)
def remove_group(call: Call, request: RemoveGroup) -> Waiting[None]:
    call.forbid_agents("change a group")
    if request.host:
        return (yield from ask(call, call.far_hosts.named(request.host), replace(request, host=None)))
    if call.has_taken(ReplayStep.GROUP_REMOVED):
        return None
    name = local_group(call, request.name).name
    if name == DEFAULT_GROUP:
        raise SupError(Code.INVALID, "the default group cannot be removed; --parallel 0 lifts its limit")
    if any(row.group == name and row.is_live and not row.spec.host for row in call.table.active.values()):
        raise SupError(
            Code.WRONG_STATE, f"{name} has live tasks; wait for them, or `sup kill --group {name}`"
        )
    call.note_taken(ReplayStep.GROUP_REMOVED)
    return _forget(call, name)


def remove_if_spent(call: Call, name: str) -> None:
    """Removes a group that was made for a batch, once its last task has been removed."""
    if call.table.groups.is_spent(name):
        _forget(call, name)


def _forget(call: Call, name: str) -> None:
    group = call.scheduler.groups.by_name.pop(name)
    call.table.groups.remove(name)
    call.table.events.add(events.GroupChanged("group_removed", group.settings))
