"""Handles the requests that only a relay makes, in a home that another machine mirrors."""

from dataclasses import replace

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages.far import (
    DescribeHome,
    HandedJob,
    HandOver,
    HomeFacts,
    NewsBatch,
    ReadNews,
    TaskNews,
)
from sup.protocol.slurm_checks import with_request_checked
from sup.protocol.task import task_id, task_number
from sup.supervisor.daemon.handlers.admission import (
    new_row,
    store_row,
    stored_environment,
)
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.groups import batch_parallel, new_group, store_group
from sup.supervisor.daemon.handlers.queries import details_of
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.handlers.submit import complete, with_place
from sup.supervisor.daemon.model.groups import Group
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.stopping import ask_to_stop
from sup.supervisor.daemon.store.queries import all_numbers


def _check_relay(call: Call) -> None:
    if not call.is_relay:
        raise SupError(Code.FORBIDDEN, "only the relay of a mirrored home may ask that")


@handles(DescribeHome)
def describe_home(call: Call, request: DescribeHome) -> HomeFacts:
    _check_relay(call)
    table = call.table
    return HomeFacts(
        id=table.hosts.home_id(),
        seq=table.events.committed_seq,
        numbers=all_numbers(table),
        with_processes=sorted(number for number, row in table.active.items() if row.has_processes),
    )


@handles(ReadNews)
def read_news(call: Call, request: ReadNews) -> NewsBatch:
    _check_relay(call)
    # Only committed events are read, so a record runs ahead of its events unless this commit succeeds.
    is_stored = call.table.commit()
    stored = call.table.events
    found = [] if request.since is None else stored.after(request.since)
    seq = found[-1]["seq"] if found else request.since or 0
    numbers = {task_number(event["id"]) or 0 for event in found if event["id"]}
    new = {task_number(event["id"] or "") for event in found if event["type"] == "created"}
    rows = filter(None, map(call.table.get, sorted(numbers.union(request.numbers))))
    news = [
        TaskNews(
            replace(row.task, pid=None, worker_pid=None),
            details_of(row),
            row.origin.token,
            replace(row.spec, script=None) if row.number in new or row.number in request.numbers else None,
        )
        for row in rows
    ]
    has_more = bool(found) and seq < stored.committed_seq
    return NewsBatch(list(map(dict, found)), seq, has_more, news, is_behind=not is_stored)


@handles(HandOver)
def hand_over(call: Call, request: HandOver) -> Waiting[dict[str, Fault]]:
    """Stores each job under the number that it came with. The row itself shows a repeat, however late."""
    _check_relay(call)
    refusals = {}
    for job in request.jobs:
        try:
            row = call.table.get(job.number) or _take_in(call, job, request)
            if row.origin.token != job.token:
                raise SupError(Code.NAME_TAKEN, f"it has another {row.id} already; run the command again")
            if job.is_killed:
                ask_to_stop(call.table, call.table.with_descendants([row]), call.asker)
        except SupError as error:
            refusals[task_id(job.number)] = Fault(error.code, error.message)
    call.table.sync_with_turn()
    yield []
    return refusals


def _take_in(call: Call, job: HandedJob, request: HandOver) -> Row:
    spec, variables = complete(call, replace(job.spec, env={}), with_place(request.environment, job.spec))
    spec, stored = replace(spec, env=job.spec.env, batch=job.spec.batch), stored_environment(variables)
    if is_first := not spec.batch or job.number == spec.batch.first:
        # The user runs no command here that would show the warnings, such as that of a failing `notify`.
        spec = replace(spec, notices=[*spec.notices, *request.notices, *call.parts.warnings()])
    spec = spec if job.is_killed else with_request_checked(spec, variables, spec.batch is not None, is_first)
    _make_group(call, spec)
    row = new_row(call, job.number, spec, stored, None)
    row.origin = replace(row.origin, token=job.token)
    store_row(call, row, variables | spec.env, stored, may_start=False)
    return row


def _make_group(call: Call, spec: JobSpec) -> None:
    """Makes the group of a batch as its first task arrives."""
    known, name = call.scheduler.groups.by_name, spec.group
    if not (spec.new_group and spec.batch and name) or name in known:
        return
    group = Group(name) if spec.new_group.is_own else new_group(call, name)
    group.parallel = batch_parallel(spec, spec.new_group.parallel)
    known[name] = group
    store_group(call, group, spec.batch if spec.new_group.is_own else None)
