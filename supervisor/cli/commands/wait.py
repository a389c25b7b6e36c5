"""Implements `sup wait` and `sup events`."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.task import exit_status
from sup.protocol.text import one_line
from sup.protocol.units import parse_duration
from sup.protocol.why import Cause
from sup.supervisor.cli.parameters import GroupFilter, JsonOption, TasksArgument, ids_or_all, refuse_together
from sup.supervisor.cli.terminal.streams import print_json, report
from sup.supervisor.cli.waiting import announce_permission_request, exit_as, give_up, speaking_for
from sup.supervisor.client import following, queries, waiting
from sup.supervisor.client.connection import Connection, deadline_after

_PATTERN_PATIENCE = 3.0


def wait(
    ids: TasksArgument = None,
    first: Annotated[
        bool, typer.Option("--any", help="Return when the first ends, and print its id.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Every live task, and this project's new ends.")
    ] = False,
    idle: Annotated[
        bool, typer.Option("--idle", help="Until the agent's turn is over or it needs input; prints which.")
    ] = False,
    match: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Until a line of its output matches; prints that.")
    ] = None,
    ready: Annotated[bool, typer.Option("--ready", help="Until it has passed its ready test.")] = False,
    group: GroupFilter = None,
    ended: Annotated[
        bool, typer.Option("--ended", help="With --group or --all: count every ended task.")
    ] = False,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Return at the first failure; stops nothing.")
    ] = False,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Give up, with exit code 124.")] = None,
    json: JsonOption = False,
) -> None:
    """Wait for tasks to end, and exit as they did.

    \b
    Example:
      sup wait tests && echo passed
      sup wait --any 3 4 --timeout 10m
    """
    wanted = ids_or_all(ids, everything or (first and not ids), group)
    refuse_together(idle=idle, ready=ready, match=match is not None, any=first, ended=ended)
    refuse_together(idle=idle, match=match is not None, any=first, fail_fast=fail_fast)
    connection = Connection()
    if ready:
        _wait_ready(connection, wanted, group, timeout, json)
    if idle:
        refuse_together(idle=True, all=everything, group=group)
        _wait_idle(connection, wanted or [], timeout, json)
    if match is not None:
        refuse_together(match=True, all=everything, group=group)
        _wait_match(connection, wanted or [], match, timeout, json)
    with speaking_for(connection, wanted, group):
        if first:
            tasks = list(filter(None, [waiting.wait_any(connection, wanted, timeout, group=group)]))
        else:
            tasks = waiting.wait_all(
                connection, wanted, timeout, group=group, ended=ended, fail_fast=fail_fast
            )
    if json:
        print_json(tasks[0] if tasks and (first or len(wanted or []) == 1) else tasks)
    elif first and tasks:
        print(tasks[0].id)
    exit_as(tasks)


def _wait_ready(
    connection: Connection, ids: list[str] | None, group: str | None, timeout: str | None, json: bool
) -> NoReturn:
    with speaking_for(connection, ids, group), _failing_as_ended_task():
        tasks = waiting.wait_ready(connection, ids, timeout, group=group)
    if not tasks:
        give_up(SupError(Code.UNSUPPORTED, "none of those tasks is live and was run with --ready"))
    if json:
        print_json(tasks[0] if len(ids or []) == 1 else tasks)
    sys.exit(0)


@contextlib.contextmanager
def _failing_as_ended_task() -> Iterator[None]:
    """Exits as the task did, but never with 0, if it has ended without what was waited for."""
    try:
        yield
    except SupError as error:
        if error.code != Code.WRONG_STATE or not error.task:
            raise
        report(error)
        sys.exit(exit_status(error.task) or 1)


def _wait_match(
    connection: Connection, ids: list[str], pattern: str, timeout: str | None, json: bool
) -> NoReturn:
    from sup.supervisor.client.log import matching  # Only this option reads a log.

    if len(ids) != 1:
        raise SupError(Code.INVALID, "--match takes one task")
    with speaking_for(connection, ids):
        deadline = deadline_after(timeout)
        task = waiting.id_to_wait_for(connection, ids[0], timeout)
        if timeout is not None:
            # The wait keeps its own time, but a slow pattern would not look at the clock.
            signal.signal(
                signal.SIGALRM, lambda *_: give_up(SupError(Code.TIMEOUT, "timed out in the pattern"))
            )
            signal.setitimer(signal.ITIMER_REAL, min(parse_duration(timeout) + _PATTERN_PATIENCE, 1e8))
        with _failing_as_ended_task():
            line = matching.wait_match(connection, task, pattern, _time_left(deadline))
    if json:
        print_json(queries.get(connection, task))
    else:
        print(one_line(line))
    sys.exit(0)


def _wait_idle(connection: Connection, ids: list[str], timeout: str | None, json: bool) -> NoReturn:
    deadline = deadline_after(timeout)
    with speaking_for(connection, ids):
        # A name may mean another task by the time that its turn comes.
        ids = [waiting.id_to_wait_for(connection, id, _time_left(deadline)) for id in ids]
        tasks = [waiting.wait_idle(connection, id, _time_left(deadline)) for id in ids]
    if json:
        print_json(tasks[0] if len(tasks) == 1 else tasks)
    else:
        print("\n".join(task.activity or task.status for task in tasks))
    for task in tasks:
        announce_permission_request(task)
    unchecked = [task for task in tasks if task.live and task.cause == Cause.CHECK_FAILED]
    for task in unchecked:
        report(SupError(Code.AGENT, f"{task.id}: {task.detail}", task))
    ended = [task for task in tasks if not task.live]
    if unchecked and not any(map(exit_status, ended)):
        sys.exit(1)
    exit_as(ended)


def _time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def events(
    since: Annotated[
        int | None, typer.Option(metavar="SEQ", min=0, help="Begin after this event; 0 for all.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Wait for more.")] = True,
) -> None:
    """Print every change to a task as a line of JSON.

    \b
    Example:
      sup events --since 0 --no-follow
    """
    for event in following.events(Connection(), since if follow else since or 0, follow=follow):
        print(json.dumps(event), flush=follow)
