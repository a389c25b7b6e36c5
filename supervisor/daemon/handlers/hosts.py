"""Lists, adds and removes hosts."""

from collections import Counter
from dataclasses import replace
from typing import Any, NoReturn

from sup.protocol import events
from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.home import without_ours
from sup.protocol.hosts import Destination, check_host_name
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages.hosts import (
    Access,
    AddHost,
    ConnectHost,
    GetDestination,
    GetSpec,
    HostStatus,
    ListHosts,
    PrepareHost,
    ReachHost,
    RemoveHost,
)
from sup.protocol.messages.reports import Ending
from sup.protocol.messages.worktrees import Errand
from sup.protocol.task import Reason, Task
from sup.protocol.text import counted
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.runners.far.host import FarHost
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.store.side_tables import ReplayStep, StoredHost

_MOST_HOSTS = 100


@handles(ListHosts)
def list_hosts(call: Call, request: ListHosts) -> list[HostStatus]:
    return _statuses(call, [host for _, host in sorted(call.far_hosts.by_name.items())])


def _statuses(call: Call, hosts: list[FarHost]) -> list[HostStatus]:
    rows = call.table.active.values() if hosts else ()
    live = Counter(row.spec.host for row in rows if row.is_live and not row.is_auxiliary)
    return [
        HostStatus(
            name=host.name,
            destination=host.stored.destination.address,
            slurm=host.stored.destination.slurm,
            state=host.state,
            detail=host.cause,
            unreachable_since=call.table.reach[host.name].unreachable_since,
            home=host.stored.installation.home,
            live_tasks=live[host.name],
        )
        for host in hosts
    ]


@handles(PrepareHost)
def prepare_host(call: Call, request: PrepareHost) -> str:
    call.forbid_agents("add a host")
    if request.name not in call.far_hosts.by_name and len(call.far_hosts.by_name) >= _MOST_HOSTS:
        raise SupError(Code.LIMIT, f"there are {_MOST_HOSTS} hosts; remove some with `sup host remove`")
    return call.table.hosts.far_home_name(check_host_name(request.name))


@handles(GetDestination)
def get_destination(call: Call, request: GetDestination) -> Destination:
    return call.far_hosts.named(request.name).stored.destination


@handles(AddHost)
def add_host(call: Call, request: AddHost) -> Waiting[HostStatus]:
    prepare_host(call, PrepareHost(request.name))
    if not (host := call.far_hosts.by_name.get(request.name)):
        host = call.far_hosts.add(
            StoredHost(
                name=request.name,
                destination=request.destination,
                installation=request.installation,
                environment={},
                config=call.config,
            )
        )
    host.close()
    host.stored.destination, host.stored.installation = request.destination, request.installation
    return _connect(call, host, request.environment)


@handles(ConnectHost)
def connect_host(call: Call, request: ConnectHost) -> Waiting[HostStatus]:
    call.forbid_agents("connect to a host")
    return _connect(call, call.far_hosts.named(request.name), request.environment)


def _connect(call: Call, host: FarHost, environment: dict[str, str]) -> Waiting[HostStatus]:
    host.stored.environment = without_ours(environment)
    call.table.hosts.save(host.stored)
    host.try_now(after_login=True)
    while host.is_trying:
        yield [host]
    return _statuses(call, [host])[0]


@handles(ReachHost)
def reach_host(call: Call, request: ReachHost) -> Waiting[Access]:
    call.forbid_agents("copy files to or from a host")
    (host := call.far_hosts.named(request.name)).note_use(request.environment)
    while host.is_trying:
        yield [host]
    if not host.is_connected:
        raise host.unreachable()
    return Access(host.stored.destination.address, host.stored.installation)


@handles(GetSpec)
def get_spec(call: Call, request: GetSpec) -> JobSpec:
    return replace(call.row(request.id).spec, env={})


@handles(RemoveHost)
def remove_host(call: Call, request: RemoveHost) -> list[Task]:
    call.forbid_agents("remove a host")
    if (numbers := call.table.replays.recall(call.id, ReplayStep.CHOSEN)) is not None:
        return [row.task for row in map(call.table.get, numbers) if row]
    host = call.far_hosts.named(request.name)
    active = [row for row in call.table.active.values() if row.spec.host == host.name]
    live = [row for row in active if row.is_live and not row.is_auxiliary]
    if live and not request.force:
        raise SupError(
            Code.WRONG_STATE,
            f"{host.name} has {counted(len(live), 'live task')}, such as {live[0].id}; wait for them or kill "
            "them, or give them up with --force",
        )
    call.far_hosts.remove(host)
    for row in active:
        if row.far:
            host.mirror.lose(row, f"lost when {host.name} was removed; it may still run there")
        else:
            ending = Ending(Reason.LOST, f"lost when {host.name} was removed, before it started")
            call.table.apply(row, facts.Refused(ending))
    call.table.hosts.remove(host.name)
    call.table.erase_removed()
    call.table.events.add(events.HostChanged(host.name, "removed"))
    call.table.replays.remember(call.id, ReplayStep.CHOSEN, [row.number for row in live])
    return [row.task for row in live]


def _refuse_errand(call: Call, request: Errand[Any]) -> NoReturn:
    """Refuses an errand for a task that no host has. `dispatch` forwards the others, so they never get here."""
    row = call.row(request.id)
    raise SupError(Code.WRONG_STATE, f"{TASK} has not run on another host", row.task)


for _errand in Errand.__subclasses__():
    handles(_errand)(_refuse_errand)
