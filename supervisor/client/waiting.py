"""Waits for tasks without affecting any, through a supervisor's crash, stop or silence."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Literal

from sup.protocol.errors import Code, SupError, Unanswered
from sup.protocol.messages.queries import Get, Select
from sup.protocol.messages.waiting import (
    NoteReported,
    SelectAwaited,
    Wait,
    WaitForPermissionRequest,
    WaitUntilIdle,
    WaitUntilReady,
)
from sup.protocol.task import Reason, Ref, Status, Task, reference, references, task_number
from sup.protocol.text import shortened
from sup.protocol.units import Duration
from sup.supervisor.client.connection import Connection, StartPolicy, deadline_after
from sup.supervisor.client.paths import as_sent
from sup.supervisor.client.queries import find, id_of, note_read
from sup.supervisor.display.wording import ending_of

_MOST_NAMED = 10
_LAST_LINES = 5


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
    fail_fast: bool = False,
) -> list[Task]:
    """Waits for all of the tasks, or with `fail_fast` until one has failed. No ids means what `sup wait --all` does."""
    return _wait(connection, ids, Wait([], fail_fast=fail_fast), timeout, group, ended)


def wait_any(
    connection: Connection,
    ids: Iterable[Ref] | None = None,
    timeout: Duration | None = None,
    *,
    group: str | None = None,
) -> Task | None:
    """Returns the first task to end, or None if there is none to wait for."""
    return next(iter(_wait(connection, ids, Wait([], any=True), timeout, group)), None)


def _wait(
    connection: Connection,
    ids: Iterable[Ref] | None,
    request: Wait,
    timeout: Duration | None,
    group: str | None,
    ended: bool = False,
) -> list[Task]:
    _check_selection(ids, group)
    words, deadline = None if ids is None else references(ids), deadline_after(timeout)
    with timing_out("tasks" if words is None else ", ".join(words)):
        if words is None:
            selection = (
                Select(group, None, "remove") if ended else _awaited(group, "any" if request.any else "all")
            )
            request.ids = connection.call(selection, StartPolicy.AT_FIRST, deadline)
            tasks = _wait_for_set(connection, request, deadline, with_replaced=ended)
        else:
            request.ids = [id_of(connection, word, StartPolicy.AT_FIRST, deadline) for word in words]
            tasks = connection.call(request, StartPolicy.AT_FIRST, deadline)
    note_reported(connection, tasks, request.any)
    return [note_read(connection, task) for task in tasks]


def _awaited(group: str | None, until: Literal["all", "any", "ready"]) -> SelectAwaited:
    if group is not None:
        return SelectAwaited(group, [], until)
    from sup.supervisor.git.git import project_roots  # Only this case needs git.

    try:
        return SelectAwaited(None, list(map(as_sent, project_roots(os.getcwd()))), until)
    except FileNotFoundError:
        return SelectAwaited(None, [], until)


def _wait_for_set(
    connection: Connection,
    request: Wait | WaitUntilReady,
    deadline: float | None,
    with_replaced: bool = False,
) -> list[Task]:
    """The caller named none of these tasks, so the wait passes over one that is removed, and on to a replacement."""
    while True:
        ids = dict.fromkeys(request.ids)
        try:
            tasks = connection.call(request, StartPolicy.AFTER_CRASH, deadline)
        except SupError as error:
            if error.code != Code.NOT_FOUND:
                raise
            request.ids = [id for id in ids if find(connection, id, deadline=deadline)]
            if len(request.ids) == len(ids):
                raise
            continue
        successors = {task.id: task.replaced_by or "" for task in tasks if task.is_left_out}
        if with_replaced or not successors:
            return tasks
        request.ids = sorted({successors.get(id, id) for id in ids}, key=lambda id: task_number(id) or 0)


def note_reported(connection: Connection, tasks: Iterable[Task], is_one_of_many: bool = False) -> None:
    """Notes that the caller has these ends. The supervisor cannot tell, since its reply may find nobody."""
    if attempts := {task.id: task.attempt for task in tasks if not task.live}:
        with contextlib.suppress(SupError):  # They then count in the next wait too.
            connection.call(NoteReported(attempts, is_one_of_many), StartPolicy.NEVER)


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
    request = WaitUntilReady([], is_set=words is None)
    try:
        with timing_out(f"{'tasks' if words is None else ', '.join(words)} to be ready"):
            if words is None:
                request.ids = connection.call(_awaited(group, "ready"), StartPolicy.AT_FIRST, deadline)
                tasks = _wait_for_set(connection, request, deadline)
            else:
                request.ids = [id_of(connection, word, StartPolicy.AT_FIRST, deadline) for word in words]
                tasks = connection.call(request, StartPolicy.AT_FIRST, deadline)
    except SupError as error:
        if error.code != Code.TIMEOUT or isinstance(error.__context__, Unanswered):
            raise
        raise SupError(
            Code.TIMEOUT, "\n".join([error.message, *_not_ready(connection, request.ids)])
        ) from None
    if ended := [task for task in tasks if not task.live]:
        note_reported(connection, ended)
        # A task that never started is only a consequence.
        ended.sort(key=lambda task: task.reason == Reason.DEPENDENCY)
        first, *others = (
            f"{task.name}: " * bool(task.name) + ending_of(task) for task in ended[:_MOST_NAMED]
        )
        verdict = "so it will not be ready" if ended[0].ready is not None else "so the set will not be ready"
        raise SupError(Code.WRONG_STATE, "\n".join([f"{first}, {verdict}", *others]), ended[0])
    return tasks


def _not_ready(connection: Connection, ids: list[str]) -> list[str]:
    """Names the tasks that are not ready, each with its last lines."""
    # Only a timeout reads logs.
    from sup.protocol.screen import plain
    from sup.supervisor.client.log import task_log

    lines: list[str] = []
    with contextlib.suppress(SupError):  # The timeout is what matters.
        records = (connection.call(Get(id), StartPolicy.NEVER) for id in ids)
        for task in itertools.islice((task for task in records if _is_behind(task)), _MOST_NAMED):
            lines.append(
                f"{task.id}{f' ({task.name})' if task.name else ''} is not ready: {_why_behind(task)}"
            )
            log = task_log.TaskLog(connection, task)
            said = log.read(tail=_LAST_LINES).text(task, None)
            lines += [f"  {shortened(line, 300)}" for line in plain(said.stdout + said.stderr).splitlines()]
    return lines


def _is_behind(task: Task) -> bool:
    is_in_doubt = task.status == Status.PAUSED or task.unreachable_since is not None
    return task.ready is False or (task.ready is not None and is_in_doubt)


def _why_behind(task: Task) -> str:
    return f"{task.host} is unreachable" if task.unreachable_since else task.detail or task.status


def wait_idle(connection: Connection, id: Ref, timeout: Duration | None = None) -> Task:
    """Returns the record once the agent is idle, needs input or has ended."""
    deadline = deadline_after(timeout)
    with timing_out(reference(id)):
        request = WaitUntilIdle(id_of(connection, id, StartPolicy.AT_FIRST, deadline))
        task = connection.call(request, StartPolicy.AT_FIRST, deadline)
    note_reported(connection, [task])
    return task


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
