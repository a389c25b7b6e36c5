"""Answers questions about the table, the tasks' processes and the supervisor itself."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import LOCAL
from sup.protocol.messages.daemon import DaemonStatus, GetDaemonStatus, StopDaemon
from sup.protocol.messages.queries import (
    Caller,
    Get,
    GetCaller,
    GetDetails,
    GetMany,
    ListAllProcesses,
    ListIds,
    ListProcesses,
    ListTasks,
    ListWords,
    MarkSeen,
    ProcessInfo,
    Select,
    SelectAll,
    TaskDetails,
    TaskIds,
    TaskPage,
)
from sup.protocol.task import (
    DEFAULT_CHECKS,
    SELECTABLE,
    SLURM,
    Activity,
    Reason,
    SettledDeliveries,
    Status,
    Task,
    task_id,
    task_number,
)
from sup.protocol.text import counted, sample, suggestion, visible
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Running, Starting
from sup.supervisor.daemon.runners.local.directories import set_aside_other_task
from sup.supervisor.daemon.settings import load_settings
from sup.supervisor.daemon.slices import Pace, Waiting, in_slices
from sup.supervisor.daemon.store.queries import (
    Filter,
    Standing,
    count_rows,
    count_statuses,
    end_order,
    ended_numbers,
    failed_auxiliaries,
    first_queued,
    groups_with_services,
    has_rows_of_host,
    live_numbers,
    matching_numbers,
    newest_live,
    rows_in_need,
    standings,
    started_numbers,
    stored_records,
    words_for,
)
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.allowance import shortfalls

_READ_AT_ONCE = 100
# Tab offers so many of the queued tasks, and so many of the ended ones.
_OFFERED = 30

_Item = TypeVar("_Item")


@handles(Get)
def get(call: Call, request: Get) -> Task:
    row = call.row(request.id, request.near)
    set_aside_other_task(call.parts.home, row)
    return row.task


@handles(GetMany)
def get_many(call: Call, request: GetMany) -> Waiting[list[Task]]:
    def record(reference: str) -> Task:
        set_aside_other_task(call.parts.home, row := call.row(reference))
        return call.record_of(row)

    return in_slices(record, request.ids)


@handles(GetCaller)
def get_caller(call: Call, request: GetCaller) -> Caller:
    return Caller(call.caller.task if call.caller else None, call.agent is not None)


@handles(GetDetails)
def get_details(call: Call, request: GetDetails) -> TaskDetails:
    return details_of(call.row(request.id))


def details_of(row: Row) -> TaskDetails:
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
def select_all(call: Call, request: SelectAll) -> Waiting[list[str]]:
    def is_meant(row: Row) -> bool:
        if request.is_local and row.spec.host:
            return False
        return (request.with_leftovers or row.is_live) and call.may_change(row)

    return list(map(task_id, (yield from call.select_all(is_meant, request.group))))


@handles(MarkSeen)
def mark_seen(call: Call, request: MarkSeen) -> Waiting[None]:
    def mark(reference: str) -> None:
        # A viewer need not hear that the task was removed meanwhile.
        # What an agent has read of another's task, the user has not.
        if (row := call.table.find(reference)) and call.may_change(row):
            call.table.apply(row, facts.Seen())

    yield from in_slices(mark, request.ids)


def _filter_of(call: Call, query: ListTasks) -> Filter:
    return replace(
        filter_for(call, query.group, query.status),
        type=None if query.type is None else _choice("type", query.type, ["shell", "agent"]),
        under=query.under,
        search=query.search,
        host=_known_host(call, query.host),
        is_live=query.is_live,
    )


def _warning(call: Call) -> str | None:
    return "\n".join(filter(None, [_fault_in_settings(call), *call.parts.warnings()])) or None


@handles(ListIds)
def list_ids(call: Call, request: ListIds) -> TaskIds:
    query, wanted = request.query, _filter_of(call, request.query)
    live = _live_within(call.table, wanted, query.live_limit)
    ended = ended_numbers(call.table, wanted, query.ended_limit)
    return TaskIds(list(map(task_id, live + ended)), _warning(call))


def _live_within(table: Table, wanted: Filter, limit: int | None) -> list[int]:
    """Gives the live matches, oldest first. A limit cuts the queue from its end before it cuts a running task."""
    if limit is None:
        return live_numbers(table, wanted)
    started = started_numbers(table, wanted)[:limit]
    return sorted(started + first_queued(table, wanted, limit - len(started)))


@handles(ListWords)
def list_words(call: Call, request: ListWords) -> list[str]:
    table, wanted = call.table, Filter(prefix=visible(request.prefix))
    numbers = started_numbers(table, wanted) + first_queued(table, wanted, _OFFERED)
    # Without the newest, the shell would fill in the beginning that the first ones have in common.
    numbers += newest_live(table, wanted)
    numbers += ended_numbers(table, wanted, _OFFERED if request.with_ended else 0)
    return words_for(table, numbers)


@handles(ListTasks)
def list_tasks(call: Call, request: ListTasks) -> Waiting[TaskPage]:
    """Chooses all tasks in one turn, so that one which ends meanwhile is neither missed nor listed twice."""
    table, wanted = call.table, _filter_of(call, request)
    limit = request.ended_limit
    ended = _unfolded(call, wanted, limit or 0) if request.folds else ended_numbers(table, wanted, limit)
    page = TaskPage([], [], count_rows(table, wanted) if request.with_total else 0, _warning(call))
    live, page.folded = _live_and_folded(table, wanted, request)
    if request.with_counts:
        page.counts = dict(sum(count_statuses(table, wanted).values(), Counter[str]()))
    listed = set(ended if request.with_needs else ())
    beyond = (
        [row.number for row in rows_in_need(table, wanted) if row.number not in listed]
        if request.with_needs
        else []
    )
    page.ended_texts = yield from _in_pages(partial(_texts_of, call, wanted), ended)
    # A task may have started or ended between two slices.
    page.live = list(filter(wanted.fits_status, (yield from call.records_by_number(live))))
    page.beyond_limit = yield from call.records_by_number(beyond)
    if request.folds:
        undone = (
            task for task in (*page.live, *page.ended, *page.beyond_limit) if not task.is_past_its_checks
        )
        numbers = filter(None, (task_number(task.id) for task in undone))
        page.beyond_limit += [row.task for row in failed_auxiliaries(table, wanted, numbers)]
    return page


def _in_pages(read: Callable[[list[int]], list[_Item]], numbers: list[int]) -> Waiting[list[_Item]]:
    pages = (numbers[at : at + _READ_AT_ONCE] for at in range(0, len(numbers), _READ_AT_ONCE))
    return list(chain.from_iterable((yield from in_slices(read, pages, Pace(fewest=1)))))


def _texts_of(call: Call, wanted: Filter, numbers: list[int]) -> list[str]:
    texts, stored = [], stored_records(call.table, numbers)
    for number in numbers:
        if (text := stored.get(number)) and text.isascii():
            texts.append(text.decode())
        elif (row := call.table.get(number)) and wanted.fits_status(task := call.record_of(row)):
            texts.append(codec.encode(task))
    return texts


def _unfolded(call: Call, wanted: Filter, size: int) -> list[int]:
    """Gives the latest ended matches that are no check or setup, and no merge or push that is settled."""

    def latest_first() -> Iterator[Row]:
        before, plain = None, replace(wanted, with_auxiliaries=False)
        while page := list(filter(None, map(call.table.get, ended_numbers(call.table, plain, size, before)))):
            yield from page
            before = end_order(call.table, page[-1].number)

    settled = SettledDeliveries()
    return list(
        islice((row.number for row in latest_first() if not (row.spec.role and settled.has(row.task))), size)
    )


def _live_and_folded(table: Table, wanted: Filter, request: ListTasks) -> tuple[list[int], int]:
    """Gives the live tasks to list, and the number of queued ones that `queued_limit` leaves out."""
    if request.queued_limit is None:
        return _live_within(table, wanted, request.live_limit), 0
    first = first_queued(table, wanted, request.queued_limit)
    queued = (
        count_rows(table, replace(wanted, statuses=frozenset({Status.QUEUED}), asking=())) if first else 0
    )
    shown = sum(not row.is_auxiliary for row in map(table.active.get, first) if row)
    return started_numbers(table, wanted) + first, queued - shown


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
def select(call: Call, request: Select) -> Waiting[list[str]]:
    yield from call.until_at_rest(request.group)
    own = {row.number for row in call.lineage}
    wanted = replace(
        filter_for(call, request.group, request.status), with_replaced=request.purpose == "remove"
    )
    numbers = [number for number in matching_numbers(call.table, wanted) if number not in own]
    if request.purpose == "restart":
        numbers = yield from _worth_restarting(call, numbers, None if request.status else request.group)
    return list(map(task_id, numbers))


def _worth_restarting(call: Call, numbers: list[int], whole_group: str | None) -> Waiting[list[int]]:
    """Leaves out a task that has lost its name. Of a whole group's batches, it takes only what is still undone."""
    tasks = yield from _in_pages(partial(standings, call.table), numbers)
    latest = max((task.batch or 0 for task in tasks), default=0)
    given_up: list[int] = []
    chosen, spared, one_offs = [], 0, (yield from _one_offs(call, tasks, whole_group))
    for task in tasks:
        row = call.table.active.get(task.number)
        # Such a failure was known when a later batch came.
        is_given_up = task.reported is not None and task.reported < latest
        is_given_up |= task.is_agent and _is_left_to_user(call, task, latest)
        has_failed = task.status in (Status.FAILED, Status.KILLED) and not is_given_up
        if task.replaced_by:
            call.notices.append(
                f"{task_id(task.number)} was left alone, since {task_id(task.replaced_by)} has replaced it"
            )
        elif whole_group and task.batch and not (has_failed or (row and row.may_be_held(call.table.boot))):
            if task.status in (Status.FAILED, Status.KILLED):
                given_up.append(task.number)
            else:
                spared += 1
        elif task.number not in one_offs:
            chosen.append(task.number)
    if one_offs:
        call.notices.append(
            f"left alone {counted(len(one_offs), 'ended command')} without a name, which no task of the stack needs"
        )
    if spared:
        call.notices.append(f"left alone {counted(spared, 'task')} of a batch that completed or are live")
    if given_up:
        named = sample(list(map(task_id, given_up)), "failed task")
        call.notices.append(
            f"left alone {named} from before a later batch, or with further prompts; --status chooses those"
        )
    return chosen


def _is_left_to_user(call: Call, agent: Standing, latest_batch: int) -> bool:
    """Knows an agent that must not get its first prompt again unasked: it had later ones, or is an old batch's."""
    if not ((row := call.table.get(agent.number)) and row.has_failed and row.state.conversation):
        return False
    later = call.table.get(latest_batch) if agent.batch != latest_batch else None
    return row.state.conversation.is_resumed or bool(
        later and (row.task.ended_at or "") < later.origin.created_at
    )


def _one_offs(call: Call, tasks: list[Standing], group: str | None) -> Waiting[set[int]]:
    """Finds the commands that were run once in a stack, and are no part of it. One may have reset its database."""
    if group not in groups_with_services(call.table):
        return set()
    # The tasks of a batch all come after the same others.
    unlike = {task.batch or task.number: task.number for task in tasks}
    rows = {row.number: row for row in (yield from in_slices(call.table.get, unlike.values())) if row}
    needed = {number for row in rows.values() for number in row.after}
    unneeded = (row for row in rows.values() if not (row.number in needed or row.spec.batch))
    unnamed = (row for row in unneeded if not (row.name or row.spec.is_service or row.spec.restart))
    # One that a kill or a reboot has ended may have been meant to run on.
    return {row.number for row in unnamed if row.task.reason in (Reason.EXIT, Reason.START_FAILED)}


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
