"""Handles the requests that are answered when something has happened."""

import itertools

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.messages import Sending
from sup.protocol.messages.queries import Get
from sup.protocol.messages.waiting import (
    Changes,
    Follow,
    NoteReported,
    SelectAwaited,
    Sighting,
    Wait,
    WaitUntilReady,
)
from sup.protocol.task import Status, Task, task_id, task_number
from sup.protocol.why import Cause
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import ask, by_host, far_ids, handles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.slices import Pace, Waiting, in_slices
from sup.supervisor.daemon.stopping import predecessors
from sup.supervisor.daemon.store.queries import EndedTask, end_order, ended_in_set
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.store.table import NEW_EVENTS, NEW_FAILURE

_NAMED_FAILURES = 10


@handles(SelectAwaited)
def select_awaited(call: Call, request: SelectAwaited) -> Waiting[list[str]]:
    """Adds to the live tasks those ends that nobody had been told of before the newest task came."""
    numbers = yield from call.select_all(lambda row: row.is_live, request.group)
    ended, members = ended_in_set(call.table, request.group, request.project)
    # A rerun of one task of a batch is no new piece of work, and makes up for that task alone.
    newest, repeated, left_out = 0, dict[int, int](), []
    for row in filter(None, map(call.table.get, members)):
        if row in call.lineage:
            continue  # Nor is a report, which waits for the others.
        if not row.spec.repeats:
            newest = row.number
            break
        repeated.setdefault(row.spec.repeats, row.number)
    given = set(_ends_given(call)) if request.until == "any" else ()
    for task in ended:
        if task.end_order in given:
            continue
        if _counts(call, request, task, repeated.get(task.number, newest)):
            numbers.append(task.number)
        elif _is_worth_naming(call, request, task):
            left_out.append(task)
    if left_out:
        call.notices.append(_left_out_words(call, left_out))
    return list(map(task_id, sorted(numbers)))


def _ends_given(call: Call) -> list[int | None]:
    """Gives the `end_order` of the others' ends that waits for any have returned to the calling task's family."""
    return (call.lineage and call.table.replays.recall(call.lineage[-1].id, ReplayStep.GIVEN_ENDS)) or []


def _counts(call: Call, request: SelectAwaited, task: EndedTask, newest: int) -> bool:
    is_own_child = call.caller is not None and task.parent == call.caller.number
    # An agent cannot report the user's ends, so it gets them only for a group that it names.
    is_users = task.parent is None and not (call.agent and (request.group is None or request.until == "any"))
    if task.is_replaced:
        return False
    if request.until == "any":
        # Each end is given once, so that a loop of such waits comes to an end.
        return task.reported is None and (is_users or is_own_child)
    # A service that has exited 0 by itself is not up either.
    is_down = task.status == Status.FAILED or (request.until == "ready" and task.status == Status.COMPLETED)
    if task.is_service and is_down and (request.group is not None or not call.agent):
        return True
    return (is_users or is_own_child) and (task.reported is None or task.reported >= newest)


def _is_worth_naming(call: Call, request: SelectAwaited, task: EndedTask) -> bool:
    """Passes over a stack that was stopped and started anew, and over the children in a project."""
    is_loss = task.status == Status.FAILED or (task.status == Status.KILLED and not task.is_replaced)
    is_loss &= not (task.is_replaced and task.is_service)
    is_in_view = request.group is not None or not (task.parent or call.agent)
    return is_loss and is_in_view and request.until != "any" and task.reported != 0


def _left_out_words(call: Call, tasks: list[EndedTask]) -> str:
    def words(task: EndedTask) -> str:
        row = call.table.get(task.number)
        excuse = (
            "replaced"
            if task.is_replaced
            else f"a child of {task_id(task.parent)}"
            if task.parent
            else "reported"
        )
        return f"{task_id(task.number)} ({', '.join(filter(None, [row.name if row else None, task.status, excuse]))})"

    # What has been replaced has most likely been mended, and so comes last.
    named = sorted(tasks, key=lambda task: (task.is_replaced, -task.number))[:_NAMED_FAILURES]
    more = f" and {len(tasks) - len(named)} more" if len(tasks) > len(named) else ""
    return f"not counted: {', '.join(map(words, named))}{more}; --ended counts those too"


@handles(Wait)
def wait(call: Call, request: Wait) -> Waiting[list[Task]]:
    if request.any or request.fail_fast:
        rows = yield from _named(call, request.ids, may_name_itself=request.any and len(request.ids) > 1)
        call.waits_for(rows)
        return (
            yield from _first_to_end(call, rows) if request.any and rows else _all_or_a_failure(call, rows)
        )

    def look_up(pair: tuple[str, int | None]) -> tuple[int, Row | Task]:
        reference, number = pair
        if not (number and (found := call.table.active.get(number) or call.table.ended_record(number))):
            raise call.unknown_task(reference)
        return number, _other_than_caller(call, found) if isinstance(found, Row) else found

    ends = call.table.last_end_order
    # Most tasks of a long wait have ended before it begins, and their rows are not loaded.
    awaited = yield from in_slices(
        look_up, zip(request.ids, (yield from call.numbers_of(request.ids)), strict=True)
    )
    rows = [found for _, found in awaited if isinstance(found, Row)]
    call.waits_for(rows)
    # The last tends to end last, so the others' changes need not wake this request.
    while rows and rows[-1].is_live:
        yield from call.await_change(rows[-1:], rows)
    records, pace = [], Pace()
    for number, found in awaited:
        # One that had ended may have been restarted since, and may even have ended again.
        each = call.table.active.get(number, found)
        if isinstance(each, Task) and call.table.last_end_order != ends:
            each = call.table.ended_record(number) or each
        while isinstance(each, Row) and each.is_live:
            yield from call.await_change([each], rows)
        records.append(call.record_of(each) if isinstance(each, Row) else each)
        yield from pace.give_way()
    return records


def _first_to_end(call: Call, rows: list[Row]) -> Waiting[list[Task]]:
    while not (ended := [row for row in rows if not row.is_live]):
        yield from call.await_change(rows, rows)
    return [min(ended, key=lambda row: end_order(call.table, row.number)).task]


def _all_or_a_failure(call: Call, rows: list[Row]) -> Waiting[list[Task]]:
    records, failures, pace = [], None, Pace()
    for row in rows:
        while True:
            has_news, failures = failures != call.table.failures, call.table.failures
            if has_news and any(other.has_failed for other in rows):
                return (yield from in_slices(call.record_of, rows))
            if not row.is_live:
                break
            yield from call.await_change([row, NEW_FAILURE], rows)
        records.append(call.record_of(row))
        yield from pace.give_way()
    return records


@handles(WaitUntilReady)
def wait_until_ready(call: Call, request: WaitUntilReady) -> Waiting[list[Task]]:
    """Gives the tasks that have a ready test, and the others that have failed."""
    rows = yield from _named(call, request.ids)
    tested, others = ([row for row in rows if row.spec.has_ready_test == has] for has in (True, False))
    if others and not request.is_set:
        raise SupError(
            Code.UNSUPPORTED, f"{TASK} was not run with --ready; try `sup wait --match`", others[0].task
        )
    # A service that was left running still needs the step before it, which has been started anew.
    among = set(others)
    steps = [
        step for row in tested for step in predecessors(call.table, row, among) if not step.spec.is_service
    ]
    call.waits_for(tested + steps)
    is_fresh, rounds = False, itertools.count()
    while not (failed := [row for row in others if row.has_failed]) and all(row.is_live for row in tested):
        if any(step.is_live for step in steps) or not all(
            row.is_ready and row.status == Status.RUNNING for row in tested
        ):
            is_fresh = False
            yield from call.await_change([*tested, *steps, NEW_FAILURE], tested + steps)
        elif is_fresh:
            break
        else:
            # What a host said last may be hours old. Its reply comes after all its news of these tasks.
            for host, its_rows in by_host(call, tested).items():
                yield from ask(
                    call,
                    host,
                    Get(far_ids(its_rows)[0]),
                    its_rows,
                    step=f"-{next(rounds)}",
                    sending=Sending.WAIT,
                )
            is_fresh = True
    down = next((row for row in others if row.spec.is_service and row.task.cause == Cause.BACK_OFF), None)
    if down and is_fresh and not failed:
        cause = f"{down.name or TASK} has no ready test, and is {down.task.detail}"
        raise SupError(Code.WRONG_STATE, f"{cause}, so the set is not ready", down.task)
    shown = {*tested, *failed}
    return [row.task for row in rows if row in shown]


@handles(NoteReported)
def note_reported(call: Call, request: NoteReported) -> Waiting[None]:
    def note(id: str) -> None:
        # What a task has been told of another's task, the user has not.
        is_for_user = not call.caller
        if not is_for_user and (row := call.table.find(id)):
            is_for_user = (call.agent or call.lineage[-1]) in call.table.ancestors(row)
            is_that_end = not row.is_live and row.task.attempt == request.attempts[id]
            if request.is_one_of_many and is_that_end and not (is_for_user or call.agent):
                _note_given(call, row)
        if is_for_user and (number := task_number(id)):
            call.table.note_reported(number, request.attempts[id])

    yield from in_slices(note, request.attempts)


def _note_given(call: Call, row: Row) -> None:
    """Lets a loop of waits for any go on to the next end, while this one is still news to the user."""
    ends, replays = dict.fromkeys([*_ends_given(call), end_order(call.table, row.number)]), call.table.replays
    # The oldest entries are dropped, so it is made anew.
    replays.forget(call.lineage[-1].id, ReplayStep.GIVEN_ENDS)
    replays.remember(call.lineage[-1].id, ReplayStep.GIVEN_ENDS, list(ends))


def _named(call: Call, ids: list[str], may_name_itself: bool = False) -> Waiting[list[Row]]:
    def look_up(pair: tuple[str, int | None]) -> Row:
        if (row := call.table.get(pair[1])) is None:
            raise call.unknown_task(pair[0])
        return row if may_name_itself else _other_than_caller(call, row)

    return (yield from in_slices(look_up, zip(ids, (yield from call.numbers_of(ids)), strict=True)))


def _other_than_caller(call: Call, row: Row) -> Row:
    if row is call.caller and row.is_live:
        raise SupError(Code.WRONG_STATE, f"{row.id} cannot wait for itself; name another task")
    return row


@handles(Follow)
def follow(call: Call, request: Follow) -> Waiting[Changes]:
    stored, since = call.table.events, request.since
    if since is not None and not 0 <= since <= stored.committed_seq:
        raise SupError(Code.INVALID, f"there is no event {since}; the latest is {stored.committed_seq}")
    watched = {row: seen for id, seen in request.watched.items() if (row := call.table.find(id))}
    call.waits_for(list(watched))
    is_quiet = since in (None, stored.committed_seq) and len(watched) == len(request.watched)
    if request.wait and is_quiet and all(_is_watched(call, row, seen) for row, seen in watched.items()):
        yield [*watched] if since is None else [NEW_EVENTS, *watched]
    events = [] if since is None else stored.after(since)
    seq = events[-1]["seq"] if events else stored.committed_seq if since is None else since
    events = [event for event in events if request.types is None or event["type"] in request.types]
    has_more = seq < stored.committed_seq
    named = [task_number(event["id"] or "") for event in events if request.with_records]
    # Without events, a follower has no other way to learn what else has changed in a record.
    changed = [row.number for row, seen in watched.items() if since is None or not _is_as_seen(row, seen)]

    def record(number: int) -> Task | None:
        active = call.table.active.get(number)
        task = active.task if active else call.table.ended_record(number)
        if task:
            task.worker_pid = None  # A worker whose pid a client has seen gets no further task.
        return task

    records = yield from in_slices(record, filter(None, dict.fromkeys([*named, *changed])))
    removed = [id for id in request.watched if not call.table.find(id)]
    return Changes(
        events, seq, [task for task in records if task and task.id not in removed], removed, has_more
    )


def _is_as_seen(row: Row, seen: Sighting) -> bool:
    return (row.status, row.state.attempt, row.state.leftovers) == (seen.status, seen.attempt, seen.leftovers)


def _is_watched(call: Call, row: Row, seen: Sighting) -> bool:
    """Has the row woken once its log is past the position. Gives False if it is no longer as it was seen."""
    return _is_as_seen(row, seen) and (
        seen.position is None or call.parts.runners.of(row).watch_log(row, seen.position)
    )
