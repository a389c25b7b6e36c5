"""Finds and lists tasks, and notes that they have been looked at."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.job_checks import check_range
from sup.protocol.messages.queries import (
    Get,
    GetDetails,
    ListAllProcesses,
    ListProcesses,
    ListTasks,
    MarkSeen,
    NoteRead,
    ProcessInfo,
    Select,
    SelectAll,
    TaskDetails,
)
from sup.protocol.task import Ref, Task, reference, references, task_number
from sup.protocol.text import Word
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.paths import absolute, as_sent


class Listing(NamedTuple):
    """Holds the tasks that a query found."""

    tasks: list[Task]
    more: int  # This counts the matches that the limits left out, if the total was asked for.
    # This has a line for a fault in the settings, and for each of the supervisor's warnings.
    warning: str | None
    folded: int  # This counts the queued tasks that were left out, which are not among the `more`.
    counts: dict[str, int]  # These are of all matches by status, without checks and setups, if asked for.


def count_tasks(tasks: list[Task]) -> int:
    """Leaves out checks and setups, as every count of tasks does."""
    return sum(not task.is_auxiliary for task in tasks)


def as_list(words: str | Sequence[str] | None) -> list[str] | None:
    return None if words is None else [words] if isinstance(words, str) else list(words)


def as_statuses(words: str | Sequence[str] | None) -> list[str] | None:
    """Serves a call that may act on what it selects, and so must not take no status for every one."""
    if (statuses := as_list(words)) == []:
        raise SupError(Code.INVALID, "status is empty; give at least one, or leave it out for every task")
    return statuses


def get(connection: Connection, id: Ref) -> Task:
    return connection.call(Get(reference(id)))


def id_of(
    connection: Connection, task: Ref, policy: StartPolicy = StartPolicy.ALWAYS, deadline: float | None = None
) -> str:
    """Gives the id that a name or `last` means now.

    Requests carry ids, because one that is sent again after a crash must mean the same task.
    """
    word = reference(task)
    return word if task_number(word) is not None else connection.call(Get(word), policy, deadline).id


def ids_of(connection: Connection, tasks: Iterable[Ref]) -> tuple[list[str], list[Fault]]:
    """Gives the ids of the references that mean a task, and an error for each of the others."""
    ids, errors = [], []
    for task in references(tasks):
        try:
            ids.append(id_of(connection, task))
        except SupError as error:
            if error.code != Code.NOT_FOUND:
                raise
            errors.append(Fault.of(error))
    return ids, errors


def select_all(connection: Connection, group: str | None) -> list[str]:
    """Gives the ids of the live tasks that `--all` or `--group` means."""
    return connection.call(SelectAll(group))


def select(
    connection: Connection, *, group: str | None = None, status: str | Sequence[str] | None = None
) -> list[str]:
    """Gives the ids of the tasks that match both filters, oldest first, as `--group` and `--status` do."""
    return connection.call(Select(group, as_statuses(status)))


def find(
    connection: Connection,
    id: str,
    policy: StartPolicy = StartPolicy.AFTER_CRASH,
    deadline: float | None = None,
) -> Task | None:
    """Gives the task's record, or None once it is removed. By default it never undoes a `sup daemon stop`."""
    try:
        return connection.call(Get(id), policy, deadline)
    except SupError as error:
        if error.code != Code.NOT_FOUND or connection.home.owner() is None:
            raise
        return None


def details(connection: Connection, id: Ref) -> TaskDetails:
    """Gives a task's slot, limits and restart policy."""
    return connection.call(GetDetails(reference(id)))


def tasks(
    connection: Connection,
    *,
    live: bool = False,
    status: str | Sequence[str] | None = None,
    type: str | None = None,
    under: Word | None = None,
    search: str | None = None,
    group: str | None = None,
    on: str | None = None,
    limit: int | None = None,
) -> list[Task]:
    """Lists the live tasks, oldest first, and then the ended ones, latest first."""
    query = matching(status=status, type=type, under=under, search=search, group=group, on=on)
    return listing(connection, limited(query, limit, live), limit).tasks


def matching(
    *,
    status: str | Sequence[str] | None = None,
    type: str | None = None,
    under: Word | None = None,
    search: str | None = None,
    group: str | None = None,
    on: str | None = None,
) -> ListTasks:
    where = None if under is None else as_sent(absolute(under))
    return ListTasks(status=as_list(status), type=type, under=where, search=search, group=group, host=on)


def limited(query: ListTasks, limit: int | None, is_live: bool = False) -> ListTasks:
    check_range("limit", limit)
    if limit is not None and limit < 0:
        raise SupError(Code.INVALID, "a limit cannot be negative")
    return replace(query, live_limit=limit, ended_limit=0 if is_live else limit, is_live=is_live)


def listing(connection: Connection, query: ListTasks, limit: int | None = None) -> Listing:
    """Cuts the whole at the limit."""
    page = connection.call(query)
    tasks = (page.live + page.ended + page.beyond_limit)[:limit]
    more = max(page.total - page.folded - count_tasks(tasks), 0)
    return Listing(tasks, more, page.warning, page.folded, page.counts)


def processes(connection: Connection, task: Task) -> list[ProcessInfo]:
    """Lists the processes of one task with their whole commands. A host that does not answer shows none."""
    try:
        return [] if task.unreachable_since else connection.call(ListProcesses(task.id))
    except SupError:
        if task.is_far:
            return []
        raise


def all_processes(connection: Connection) -> dict[str, list[ProcessInfo]]:
    # A watch must not undo a `sup daemon stop`.
    return connection.call(ListAllProcesses()) if connection.home.is_locked() else {}


def mark_seen(connection: Connection, *tasks: Ref) -> None:
    # The end of a follow must not undo a `sup daemon stop`.
    if tasks and connection.home.is_locked():
        connection.call(MarkSeen(references(tasks)))


def note_read(connection: Connection, task: Task) -> Task:
    """Notes that the calling agent has read how its child ended, so that it is not told again."""
    if not task.live and task.parent and task.parent == os.environ.get("SUP_TASK"):
        connection.call(NoteRead(task.id), StartPolicy.AFTER_CRASH)
    return task
