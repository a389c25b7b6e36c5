"""Deletes tasks, with what the window has kept of them and the worktrees that nothing needs any more."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sup.protocol.errors import TASK, Code, Fault, SupError, after_taking_effect, raise_first
from sup.protocol.messages.queries import ListTasks
from sup.protocol.messages.removal import Clean, CleanWorktrees, ForgetWorktrees, Kept, Remove, Removed
from sup.protocol.messages.submit import NoteNoWork
from sup.protocol.task import Activity, Ref, Task, references, task_number
from sup.protocol.units import Duration, parse_age
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.control import kill_many
from sup.supervisor.client.places import has_work
from sup.supervisor.client.queries import as_statuses, find, ids_of, listing, mark_seen, tasks
from sup.supervisor.client.ui_file import UiFile
from sup.supervisor.git.marker import is_ours
from sup.supervisor.git.removal import Discard, reason_to_stay, remove_if_spare


def remove(connection: Connection, id: Ref, *, force: bool = False, discard: bool = False) -> None:
    """Deletes the row and its output. `force` kills a live task first, and `discard` gives up its worktree."""
    raise_first(remove_many(connection, [id], force, discard).errors)


def remove_many(connection: Connection, ids: Iterable[Ref], force: bool, discard: bool = False) -> Removed:
    """Deletes what it can, and returns the errors instead of raising them."""
    wanted: list[str] = []
    errors: list[Fault] = []
    for word in references(ids):
        found, missing = ids_of(connection, [word])
        # The name of a task that has been removed may still stand for the worktree that it left.
        wanted += [word] if missing and discard else found
        errors += [] if discard else missing
    if force:
        # An error that names no task, such as for an unknown id, comes again from the removal.
        failures = [fault for fault in kill_many(connection, wanted).errors if fault.task]
        unreached = {
            task_number(each.task.id) for each in failures if each.task and each.code != Code.SURVIVORS
        }
        wanted, errors = [id for id in wanted if task_number(id) not in unreached], errors + failures
    with after_taking_effect("The kill before it has taken effect") if force else contextlib.nullcontext():
        reply = carry_out(connection, Remove(wanted, discard))
        if spare := _without_results(connection, reply.in_doubt, errors):
            rest = carry_out(connection, Remove(spare, is_looked_at=True))
            reply.removed.extend(rest.removed)
            reply.errors.extend(rest.errors)
            reply.worktrees.update(rest.worktrees)
    return replace(reply, errors=errors + reply.errors, in_doubt=[])


def _without_results(connection: Connection, doubts: list[Task], errors: list[Fault]) -> list[str]:
    """Picks the tasks that have left nothing to fetch, and adds an error for each directory of the others."""
    kept = set()
    for place, task in {(task.host, task.worktree_path): task for task in doubts}.items():
        try:
            if has_work(connection, task):
                remedy = f"`sup merge {TASK}` takes its work, `sup get {TASK}` any files, and --discard gives all up"
                raise SupError(
                    Code.WORKTREE, f"{TASK} has files or commits that only {task.host} has; {remedy}", task
                )
        except SupError as error:
            errors.append(Fault.of(error))
            kept.add(place)
    return [task.id for task in doubts if (task.host, task.worktree_path) not in kept]


def clean(
    connection: Connection,
    *,
    all: bool = False,
    older_than: Duration | None = None,
    group: str | None = None,
    status: str | Sequence[str] | None = None,
    dry_run: bool = False,
) -> list[str]:
    """Deletes ended tasks, and returns their ids. Unmerged work stays, and without `all` so does what is unseen."""
    return clean_up(connection, all, older_than, group, as_statuses(status), dry_run).removed


def clean_up(
    connection: Connection,
    all: bool,
    older_than: Duration | None,
    group: str | None = None,
    status: list[str] | None = None,
    dry_run: bool = False,
) -> Removed:
    """Does what `clean` does, and also says what it kept and why."""
    request = Clean(all, None if older_than is None else parse_age(older_than), group, status, dry_run)
    if not (status or older_than is not None or dry_run) and (done := _merged_since_push(connection, group)):
        kill_many(connection, done)
        mark_seen(connection, *done)
    if not (status or dry_run):
        _note_merges_by_hand(connection, group)
    # Only git can tell which worktrees hold work, so a first round finds the tasks that would go.
    doubts = connection.call(replace(request, is_dry_run=True)).in_doubt
    places = {(task.host, task.worktree_path): task for task in doubts}
    kept = {place: _reason_to_keep(connection, task) for place, task in places.items()}
    request = replace(request, spare=[task.id for task in doubts if not kept[task.host, task.worktree_path]])
    reply = _judged(connection.call(request), reason_to_stay) if dry_run else carry_out(connection, request)
    for task in reply.in_doubt:
        reason = kept.get((task.host, task.worktree_path)) or "work"
        reason = "results" if reason == "work" and task.snapshot else reason
        reply.kept[reason] = reply.kept.get(reason, 0) + 1
    return reply


def _reason_to_keep(connection: Connection, task: Task) -> str | None:
    try:
        return "away" if task.unreachable_since else "work" if has_work(connection, task) else None
    except SupError:
        return "unknown"


def _note_merges_by_hand(connection: Connection, group: str | None) -> None:
    """Ends the call for a review of work that is gone, also for the agents that stay in the table."""
    for task in listing(
        connection, ListTasks(type="agent", group=group, ended_limit=0, with_needs=True)
    ).tasks:
        if task.is_at_rest and task.may_have_work and not (task.is_far or _reason_to_keep(connection, task)):
            connection.call(NoteNoWork([task.id]))


def _merged_since_push(connection: Connection, group: str | None) -> list[Task]:
    """Lists the kept agents that stayed for a review, and whose work is in the base now."""
    agents = tasks(connection, live=True, type="agent", group=group)
    idle = [task for task in agents if task.pushed_to and task.activity == Activity.IDLE]
    parents = {task.parent for task in tasks(connection, live=True)} if idle else set()
    return [task for task in idle if task.id not in parents and not _reason_to_keep(connection, task)]


def carry_out(connection: Connection, request: Remove | Clean | CleanWorktrees) -> Removed:
    """Has the supervisor delete the tasks, and then does the rest, which needs git or the window's file."""
    reply = connection.call(request)
    removed, home = set(reply.removed), connection.home

    def is_removed(id: str) -> bool:
        # A crash may have kept a removal out of every reply.
        has_files = os.path.exists(home.task_directory(task_number(id) or 0))
        return id in removed or not (has_files or find(connection, id, StartPolicy.ALWAYS))

    try:
        UiFile(home.path).forget(is_removed)
    except SupError as error:
        reply.errors.append(Fault.of(error))
    discard: Discard = "all" if isinstance(request, Remove) and request.discard else None
    judged = _judged(reply, lambda path: remove_if_spare(path, discard))
    if settled := [path for path in reply.users if not judged.worktrees.get(path) or not _may_be_ours(path)]:
        with contextlib.suppress(SupError):  # The next clean-up finds out again.
            connection.call(ForgetWorktrees(settled))
    return judged


def _judged(reply: Removed, judge: Callable[[str], Kept | None]) -> Removed:
    """Looks at each worktree that is still there."""
    worktrees = {
        path: Kept(f"{user} uses it") if user else judge(path)
        for path, user in reply.users.items()
        if os.path.exists(path)
    }
    return replace(reply, users={}, worktrees=worktrees | reply.worktrees)


def _may_be_ours(worktree: str) -> bool:
    try:
        return is_ours(worktree)
    except SupError:
        return True
