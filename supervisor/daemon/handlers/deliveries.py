"""Handles what a merge, a push or a removal asks and tells about a worktree's work."""

from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import check_check
from sup.protocol.messages.submit import NoteDelivered, NoteNoWork, RunCheck
from sup.protocol.task import DELIVERING, Task, task_id
from sup.supervisor.daemon import auxiliaries
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.handlers.submit import until_started
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.store.queries import rows_of_worktree
from sup.supervisor.daemon.store.side_tables import ReplayStep


@handles(NoteNoWork)
def note_no_work(call: Call, request: NoteNoWork) -> None:
    for row in filter(None, map(call.table.find, request.ids)):
        if call.may_change(row):
            call.table.apply(row, facts.FoundNoWork())


@handles(RunCheck)
def start_check(call: Call, request: RunCheck) -> Waiting[Task]:
    checked_row, merge = call.row(request.id), _delivering(call, "start a task's check")
    (line,) = check_check([request.line])
    if numbers := call.table.replays.recall(call.id, ReplayStep.SUBMITTED):
        row = call.row(task_id(numbers[0] or 0))
    else:
        row = auxiliaries.start_check(
            call.table, call.parts.home, call.scheduler, checked_row, merge, line, None
        )
        call.table.replays.remember(call.id, ReplayStep.SUBMITTED, [row.number])
    yield from until_started(call, [row])
    return row.task


@handles(NoteDelivered)
def note_delivered(call: Call, request: NoteDelivered) -> None:
    # The work of a task with a snapshot is merged on the user's own machine.
    by = call.asker if call.is_relay else _delivering(call, "say where work has gone").id
    fact = facts.Delivered(by, request.merged_into, request.pushed_to)
    if not (path := (named := call.row(request.id)).spec.worktree_path):
        raise SupError(Code.UNSUPPORTED, f"{named.id} has no worktree")
    for row in rows_of_worktree(call.table, path):
        if row.spec.role is None and (not row.is_live or row.is_idle):
            call.table.apply(row, fact)


def _delivering(call: Call, action: str) -> Row:
    caller = call.caller
    if not (caller and caller.spec.role in DELIVERING and caller.is_live and not caller.state.stop):
        raise SupError(Code.FORBIDDEN, f"only a merge or a push that is under way may {action}")
    return caller
