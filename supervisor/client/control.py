"""Kills, restarts, signals, pauses and changes tasks."""

from collections.abc import Iterable, Mapping, Sequence

from sup.protocol.errors import Code, Fault, SupError, check_started, raise_first
from sup.protocol.messages.control import (
    Interrupt,
    Kill,
    Killed,
    Pause,
    Restart,
    RestartResult,
    Resume,
    Set,
    Signal,
)
from sup.protocol.messages.queries import Select, SelectAll
from sup.protocol.task import Ref, Status, Task, references
from sup.protocol.units import Duration, optional_duration, parse_signal
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import as_sent
from sup.supervisor.client.queries import as_statuses, get, id_of, ids_of, select
from sup.supervisor.client.submit import own_environment


def kill(connection: Connection, id: Ref, *, grace: Duration | None = None) -> Task:
    """Ends the task's whole tree and its child tasks, and returns when they are gone."""
    result = kill_many(connection, [id], grace)
    raise_first(result.errors)
    return result.stopped[0].task


def kill_all(
    connection: Connection,
    *,
    grace: Duration | None = None,
    group: str | None = None,
    status: str | Sequence[str] | None = None,
) -> list[Task]:
    """Ends every live task and every leftover, but not the caller and its ancestors."""
    result = kill_many(connection, None, grace, group, as_statuses(status))
    raise_first(result.errors)
    return [stopped.task for stopped in result.stopped]


def kill_many(
    connection: Connection,
    ids: Iterable[Ref] | None,
    grace: Duration | None = None,
    group: str | None = None,
    status: list[str] | None = None,
    is_local: bool = False,
) -> Killed:
    """Kills what it can, and returns the errors instead of raising them. No ids means what `kill_all` ends."""
    seconds = optional_duration(grace)
    if ids is None:
        wanted, errors = connection.call(SelectAll(group, True, is_local or None)), list[Fault]()
        if status:
            matching = set(connection.call(Select(group, status, "remove")))
            wanted = [id for id in wanted if id in matching]
    else:
        wanted, errors = ids_of(connection, ids)
    reply = connection.call(Kill(wanted, seconds))
    # A task that was only selected, and has been removed since, is as dead as the caller wished.
    errors += [fault for fault in reply.errors if ids is not None or fault.code != Code.NOT_FOUND]
    for killed in reply.stopped:
        if killed.survivors:
            where = f" on {killed.task.node or killed.task.host}" if killed.task.host else ""
            message = f"{killed.task.id}: could not kill {', '.join(killed.survivors)}{where}"
            errors.append(Fault(Code.SURVIVORS, message, killed.task))
    return Killed(reply.stopped, errors)


def restart(connection: Connection, id: Ref, *, update_env: bool = False) -> Task:
    """Gives the task its next attempt, and returns once that runs or is queued. A live task is stopped first."""
    return restart_all(connection, [id], update_env=update_env)[0]


def restart_all(connection: Connection, ids: Iterable[Ref], *, update_env: bool = False) -> list[Task]:
    """Restarts a set in the order of `--after`. The result ends with the tasks that had failed for want of it."""
    result = restart_many(connection, ids, update_env)
    raise_first(result.errors)
    return result.left_alone + result.restarted


def restart_many(connection: Connection, ids: Iterable[Ref], update_env: bool) -> RestartResult:
    """Restarts what it can, and returns the errors instead of raising them."""
    reply = connection.call(Restart(references(ids), own_environment() if update_env else None))
    restarted, errors = [], reply.errors
    for task in reply.restarted:
        try:
            restarted.append(check_started(task))
        except SupError as error:
            errors.append(Fault.of(error))
    return RestartResult(restarted, reply.left_alone, errors)


def signal(connection: Connection, id: Ref, signal: str | int) -> Task:
    """Sends one signal to the main process, and nothing more."""
    number = parse_signal(signal)
    return connection.call(Signal(id_of(connection, id), number))


def interrupt(connection: Connection, id: Ref) -> Task:
    return connection.call(Interrupt(id_of(connection, id)))


def pause(connection: Connection, id: Ref) -> Task:
    return connection.call(Pause(id_of(connection, id)))


def resume(connection: Connection, id: Ref) -> Task:
    return connection.call(Resume(id_of(connection, id)))


def pause_all(connection: Connection, group: str) -> list[Task]:
    """Freezes the group's running tasks. Its queue goes on as slots come free."""
    return _act_on_each(connection, map(Pause, select(connection, group=group, status=Status.RUNNING)))


def resume_all(connection: Connection, group: str) -> list[Task]:
    """Thaws the group's paused tasks, and starts none."""
    paused = select(connection, group=group, status=Status.PAUSED)
    return _act_on_each(connection, [Resume(id, only_thaws=True) for id in paused])


def _act_on_each(connection: Connection, actions: Iterable[Pause | Resume]) -> list[Task]:
    tasks, errors = [], []
    for action in actions:
        try:
            tasks.append(connection.call(action))
        except SupError as error:
            # The task was only selected, and may have ended since.
            if error.code not in (Code.WRONG_STATE, Code.NOT_FOUND):
                errors.append(error)
    if errors:
        raise errors[0]
    return tasks


def _as_text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def set_values(
    connection: Connection, id: Ref, values: Mapping[str, object] | None = None, /, **more: object
) -> Task:
    """Sets the keys of `sup set`, which may be given as a mapping or as keywords."""
    given = {key: _as_text(value) for key, value in {**(values or {}), **more}.items()}
    lines = [value for key, value in given.items() if key.lower() == "check"]
    if not (lines and (task := get(connection, id)).worktree):
        return connection.call(Set(id_of(connection, id), given))
    from sup.protocol.messages.worktrees import SetCheck  # Only this key needs git.
    from sup.supervisor.client.worktrees import send_errand, worktree_of

    if not task.is_far:
        worktree_of(task)
    # The supervisor refuses a bad line, and a caller inside an agent.
    task = connection.call(Set(task.id, given))
    send_errand(connection, task, SetCheck(task.id, as_sent(lines[-1])))
    return task


def set_permissions(connection: Connection, id: Ref, permissions: str) -> Task:
    return set_values(connection, id, permissions=permissions)
