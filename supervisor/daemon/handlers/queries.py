"""Answers questions about the table, the tasks' processes and the supervisor itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import LOCAL
from sup.protocol.messages.daemon import DaemonStatus, GetDaemonStatus, StopDaemon
from sup.protocol.messages.queries import (
    Caller,
    Get,
    GetCaller,
    GetDetails,
    ListAllProcesses,
    ListProcesses,
    ListTasks,
    MarkSeen,
    ProcessInfo,
    Select,
    SelectAll,
    TaskDetails,
    TaskPage,
)
from sup.protocol.task import (
    DEFAULT_CHECKS,
    SELECTABLE,
    SLURM,
    Activity,
    SettledDeliveries,
    Status,
    Task,
    task_id,
    task_number,
)
from sup.protocol.text import counted, suggestion
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Running, Starting
from sup.supervisor.daemon.runners.local.directories import set_aside_other_task
from sup.supervisor.daemon.settings import load_settings
from sup.supervisor.daemon.store.queries import (
    Filter,
    count_rows,
    count_statuses,
    end_order,
    ended_in_set,
    ended_rows,
    failed_auxiliaries,
    has_rows_of_host,
    live_rows,
    matching_numbers,
    rows_in_need,
)
from sup.worker.system.allowance import shortfalls

_PAGE = 1000


@handles(Get)
def get(call: Call, request: Get) -> Task:
    row = call.row(request.id, request.near)
    set_aside_other_task(call.parts.home, row)
    return row.task


@handles(GetCaller)
def get_caller(call: Call, request: GetCaller) -> Caller:
    return Caller(call.caller.task if call.caller else None, call.agent is not None)


@handles(GetDetails)
def get_details(call: Call, request: GetDetails) -> TaskDetails:
    return details_of(call, call.row(request.id))


def details_of(call: Call, row: Row) -> TaskDetails:
    spec, phase = current_spec(row), row.state.phase
    if row.far and row.far.details:
        return row.far.details
    return TaskDetails(
        slot=phase.slot.number if isinstance(phase, Starting | Running) else None,
        time_limit=spec.time_limit,
        memory=spec.memory,
        max_output=spec.output_cap,
        grace=spec.grace_period,
        stop_signal=spec.stop_signal,
        restart=spec.restart,
        max_restarts=spec.restart_limit,
        restarts=row.state.restarts,
        variables=sorted(spec.env),
        has_terminal=spec.pty is not None,
        ready=spec.ready,
        ready_cmd=spec.ready_cmd[-1] if spec.ready_cmd else None,
        stop_main=spec.stop_main,
        check=spec.agent.check[-1] if spec.agent and spec.agent.check else None,
        max_checks=spec.agent.check_limit if spec.agent else DEFAULT_CHECKS,
        max_steps=spec.agent.max_steps if spec.agent else None,
        max_cost=spec.agent.max_cost if spec.agent else None,
        steps_used=row.state.conversation.used.steps if row.state.conversation else 0,
        cost_used=row.state.conversation.used.cost if row.state.conversation else 0.0,
        sbatch=spec.sbatch,
        chatter=spec.agent.definition.chatter if spec.agent else None,
        shortfalls=shortfalls(row.spec),
        notices=spec.notices,
    )


@handles(SelectAll)
def select_all(call: Call, request: SelectAll) -> list[str]:
    def is_meant(row: Row) -> bool:
        if request.is_local and row.spec.host:
            return False
        return (row.is_live or request.with_leftovers) and call.may_change(row)

    return [row.id for row in call.select_all(is_meant, request.group)]


@handles(MarkSeen)
def mark_seen(call: Call, request: MarkSeen) -> None:
    # A viewer need not hear that the task was removed meanwhile.
    for row in filter(None, map(call.table.find, request.ids)):
        call.table.apply(row, facts.Seen())


@handles(ListTasks)
def list_tasks(call: Call, request: ListTasks) -> TaskPage:
    wanted = replace(
        filter_for(call, request.group, request.status),
        type=None if request.type is None else _choice("type", request.type, ["shell", "agent"]),
        under=request.under,
        search=request.search,
        host=_known_host(call, request.host),
    )
    size = _PAGE if request.ended_limit is None else max(min(request.ended_limit, _PAGE), 0)
    rows = (
        _unfolded_rows(call, wanted, size)
        if request.folds
        else ended_rows(call.table, wanted, request.before, size)
    )
    ended = [row.task for row in rows]
    end = end_order(call.table, rows[-1]) if rows and len(rows) == size else None
    if request.before:
        return TaskPage(ended, end, live=[], total=0, warning=None)
    live, folded = _folded(live_rows(call.table, wanted), request.queued_limit)
    counts = sum(count_statuses(call.table, wanted).values() if request.with_counts else [], Counter[str]())
    total = count_rows(call.table, wanted)
    warning = "\n".join(filter(None, [_fault_in_settings(call), *call.parts.warnings()]))
    listed = set(rows)
    beyond = (
        [row.task for row in rows_in_need(call.table, wanted) if row not in listed]
        if request.with_needs
        else []
    )
    if request.folds:
        undone = (task for task in (*live, *ended, *beyond) if not task.is_past_its_checks)
        numbers = filter(None, (task_number(task.id) for task in undone))
        beyond += [row.task for row in failed_auxiliaries(call.table, wanted, numbers)]
    return TaskPage(ended, end, live, total, warning or None, folded, dict(counts), beyond)


def _unfolded_rows(call: Call, wanted: Filter, size: int) -> list[Row]:
    """Gives the latest ended matches that are no check or setup, and no merge or push that is settled."""

    def latest_first() -> Iterator[Row]:
        before = None
        while page := ended_rows(call.table, replace(wanted, with_auxiliaries=False), before, size):
            yield from page
            before = end_order(call.table, page[-1])

    settled = SettledDeliveries()
    return list(
        islice((row for row in latest_first() if not (row.spec.role and settled.has(row.task))), size)
    )


def _folded(rows: list[Row], queued_limit: int | None) -> tuple[list[Task], int]:
    """Gives the records to list, and the number of queued tasks that are left out."""
    if queued_limit is None:
        return [row.task for row in rows], 0
    started: list[Row] = []
    queued: list[Row] = []
    for row in rows:
        (queued if row.status == Status.QUEUED else started).append(row)
    first = sorted(queued, key=lambda row: -row.priority)[:queued_limit]
    return [row.task for row in started + first], len(queued) - len(first)


def _known_host(call: Call, name: str | None) -> str | None:
    """Checks a host's name. One that has been removed still counts while it has rows."""
    if name not in (None, LOCAL, SLURM) and not has_rows_of_host(call.table, name or ""):
        call.far_hosts.named(name or "")
    return name


def filter_for(call: Call, group: str | None, status: list[str] | None) -> Filter:
    call.check_group(group)
    statuses = frozenset(_choice("status", word, list(SELECTABLE)) for word in status or [])
    active = call.table.active.values() if Activity.NEEDS_INPUT in statuses else ()
    asking = (row.number for row in active if row.activity and row.activity.activity == Activity.NEEDS_INPUT)
    return Filter(statuses=statuses, asking=tuple(asking), group=group)


@handles(Select)
def select(call: Call, request: Select) -> list[str]:
    own = {row.number for row in call.lineage}
    wanted = replace(
        filter_for(call, request.group, request.status), with_replaced=request.purpose == "remove"
    )
    numbers = [number for number in matching_numbers(call.table, wanted) if number not in own]
    if request.purpose == "restart":
        numbers = _worth_restarting(call, numbers, None if request.status else request.group)
    return list(map(task_id, numbers))


def _worth_restarting(call: Call, numbers: list[int], whole_group: str | None) -> list[int]:
    """Leaves out a task that has lost its name. Of a whole group's batches, it takes only what is still undone."""
    rows = list(filter(None, map(call.table.get, numbers)))
    latest = max((row.spec.batch.first for row in rows if row.spec.batch), default=0)
    ended = ended_in_set(call.table, whole_group, [])[0] if latest and whole_group else []
    # These failures were known when a later batch came.
    given_up = {task.number for task in ended if task.reported is not None and task.reported < latest}
    chosen, spared = [], 0
    for row in rows:
        is_undone = (row.has_failed and row.number not in given_up) or row.may_be_held(call.table.boot)
        if row.state.replaced_by:
            call.notices.append(
                f"{row.id} was left alone, since {task_id(row.state.replaced_by)} has replaced it"
            )
        elif whole_group and row.spec.batch and not is_undone:
            spared += 1
        else:
            chosen.append(row.number)
    if spared:
        call.notices.append(
            f"left alone {counted(spared, 'task')} of a batch: completed, live, or failed before a later batch; "
            "--status chooses others"
        )
    return chosen


def _choice(kind: str, word: str, choices: list[str]) -> str:
    if word.lower() not in choices:
        raise SupError(
            Code.INVALID,
            f"{word!r} is not a {kind}; {suggestion(word, choices)}choose from {', '.join(choices)}",
        )
    return word.lower()


def _fault_in_settings(call: Call) -> str | None:
    try:
        load_settings(call.config)
    except SupError as error:
        return error.message
    return None


@handles(ListProcesses)
def list_processes(call: Call, request: ListProcesses) -> list[ProcessInfo]:
    row = call.row(request.id)
    return call.parts.runners.local.processes([row], with_commands=True).get(row.id, [])


@handles(ListAllProcesses)
def list_all_processes(call: Call, request: ListAllProcesses) -> dict[str, list[ProcessInfo]]:
    return call.parts.runners.local.processes(call.table.active.values(), with_commands=False)


@handles(GetDaemonStatus)
def get_daemon_status(call: Call, request: GetDaemonStatus) -> DaemonStatus:
    return call.parts.daemon_status()


@handles(StopDaemon)
def stop_daemon(call: Call, request: StopDaemon) -> DaemonStatus:
    call.parts.stop_daemon()
    return call.parts.daemon_status()
