"""Waits for tasks without affecting any, through a supervisor's crash, stop or silence."""

import contextlib
from collections.abc import Iterable, Iterator

from sup.protocol.errors import Code, SupError, Unanswered
from sup.protocol.messages.queries import Select, SelectAll
from sup.protocol.messages.waiting import Wait, WaitForPermissionRequest, WaitUntilIdle, WaitUntilReady
from sup.protocol.task import Ref, Task, reference, references
from sup.protocol.units import Duration
from sup.supervisor.client.connection import Connection, StartPolicy, deadline_after
from sup.supervisor.client.queries import exists, id_of, note_read
from sup.supervisor.display.wording import ending_of


@contextlib.contextmanager
def timing_out(waited_for: str) -> Iterator[None]:
    """Makes a timeout say what was waited for."""
    try:
        yield
    except SupError as error:
        if error.code != Code.TIMEOUT:
            raise
        message = f"timed out waiting for {waited_for}; nothing was stopped"
        if isinstance(error, Unanswered):
            message += f". Besides, {error.message}"
        raise SupError(Code.TIMEOUT, message) from None


def _check_selection(ids: object, group: str | None) -> None:
    if ids is not None and group is not None:
        raise SupError(Code.INVALID, "give either ids or a group")


def wait(connection: Connection, id: Ref, timeout: Duration | None = None) -> Task:
    """Returns the record once the task has ended. A timeout raises, and leaves the task running."""
    return wait_all(connection, [id], timeout)[0]


def wait_all(
    connection: Connection,
    ids: Iterable[Ref] | None = None,
    timeout: Duration | None = None,
    *,
    group: str | None = None,
    ended: bool = False,
) -> list[Task]:
    """Waits for all of the tasks. No ids means every live task, and with `ended` the others too."""
    return _wait(connection, ids, False, timeout, group, ended)


def wait_any(
    connection: Connection,
    ids: Iterable[Ref] | None = None,
    timeout: Duration | None = None,
    *,
    group: str | None = None,
) -> Task | None:
    """Returns the first task to end, or None if there is none to wait for."""
    return next(iter(_wait(connection, ids, True, timeout, group)), None)


def _wait(
    connection: Connection,
    ids: Iterable[Ref] | None,
    first: bool,
    timeout: Duration | None,
    group: str | None,
    ended: bool = False,
) -> list[Task]:
    _check_selection(ids, group)
    words, deadline = None if ids is None else references(ids), deadline_after(timeout)
    with timing_out("tasks" if words is None else ", ".join(words)):
        if words is None:
            tasks = _wait_for_selection(connection, first, group, ended, deadline)
        else:
            request = Wait([id_of(connection, word, StartPolicy.AT_FIRST, deadline) for word in words], first)
            tasks = connection.call(request, StartPolicy.AT_FIRST, deadline)
    return [note_read(connection, task) for task in tasks]


def _wait_for_selection(
    connection: Connection, first: bool, group: str | None, ended: bool, deadline: float | None
) -> list[Task]:
    selection = Select(group, None) if ended else SelectAll(group, purpose="wait")
    ids = connection.call(selection, StartPolicy.AT_FIRST, deadline)
    while True:
        try:
            return connection.call(Wait(ids, first), StartPolicy.AFTER_CRASH, deadline)
        except SupError as error:
            if error.code != Code.NOT_FOUND:
                raise
            # The caller did not name the task that has been removed since, so the wait goes on without it.
            left = [id for id in ids if exists(connection, id, StartPolicy.AFTER_CRASH, deadline)]
            if left == ids:
                raise
            ids = left


def id_to_wait_for(connection: Connection, task: Ref, timeout: Duration | None) -> str:
    """Gives the id that a reference means now, as the first step of a wait with this timeout."""
    with timing_out(reference(task)):
        return id_of(connection, task, StartPolicy.AT_FIRST, deadline_after(timeout))


def wait_ready(
    connection: Connection,
    ids: Ref | Iterable[Ref] | None = None,
    timeout: Duration | None = None,
    *,
    group: str | None = None,
) -> list[Task]:
    """Returns the records once all of the tasks are ready. Raises if one of them ends first."""
    _check_selection(ids, group)
    words, deadline = None if ids is None else references(ids), deadline_after(timeout)
    with timing_out(f"{'tasks' if words is None else ', '.join(words)} to be ready"):
        wanted = (
            None
            if words is None
            else [id_of(connection, word, StartPolicy.AT_FIRST, deadline) for word in words]
        )
        tasks = connection.call(WaitUntilReady(wanted, group), StartPolicy.AT_FIRST, deadline)
    if ended := next((task for task in tasks if not task.live), None):
        raise SupError(Code.WRONG_STATE, f"{ending_of(ended)}, so it will not be ready", ended)
    return tasks


def wait_idle(connection: Connection, id: Ref, timeout: Duration | None = None) -> Task:
    """Returns the record once the agent is idle, needs input or has ended."""
    deadline = deadline_after(timeout)
    with timing_out(reference(id)):
        request = WaitUntilIdle(id_of(connection, id, StartPolicy.AT_FIRST, deadline))
        return connection.call(request, StartPolicy.AT_FIRST, deadline)


def pending_permissions(connection: Connection, ids: Iterable[Ref] | None) -> Iterator[Task]:
    """Yields each agent that holds these tasks up, whenever it has a new permission request."""
    roots = (
        None if ids is None else [id_of(connection, id, StartPolicy.AFTER_CRASH) for id in references(ids)]
    )
    request = WaitForPermissionRequest(roots, known=[])
    while True:
        tasks = connection.call(request, StartPolicy.AFTER_CRASH)
        pending = {f"{task.id} {task.request}": task for task in tasks}
        yield from (task for key, task in pending.items() if key not in request.known)
        request.known = list(pending)
