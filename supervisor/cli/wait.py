"""`sup wait`, and how a command speaks for a task."""

import contextlib
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task, exit_status
from sup.protocol.text import one_line
from sup.protocol.units import parse_duration
from sup.supervisor import Client
from sup.supervisor.cli.parameters import GroupFilter, JsonOption, TasksArgument, ids_or_all, refuse_together
from sup.supervisor.cli.terminal import complain, ending_of, print_json

_PATTERN_PATIENCE = 3.0
_QUICK_WAIT = 0.2


def wait(
    ids: TasksArgument = None,
    first: Annotated[
        bool, typer.Option("--any", help="Return when the first ends, and print its id.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every live task but the caller's own.")] = False,
    idle: Annotated[
        bool, typer.Option("--idle", help="Until the agent's turn is over or it needs input; prints which.")
    ] = False,
    match: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Until a line of its output matches; prints that.")
    ] = None,
    group: GroupFilter = None,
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
    client = Client()
    if idle:
        refuse_together(idle=idle, any=first, all=everything, group=group, match=match is not None)
        _wait_idle(client, wanted or [], timeout, json)
    if match is not None:
        refuse_together(match=True, any=first, all=everything, group=group)
        _wait_match(client, wanted or [], match, timeout, json)
    with speaking_for(client, wanted, group):
        if first:
            ended = client.wait_any(wanted, timeout, group=group)
            tasks = [ended] if ended else []
        else:
            tasks = client.wait_all(wanted, timeout, group=group)
    if json:
        print_json(tasks[0] if tasks and (first or len(wanted or []) == 1) else tasks)
    elif first and tasks:
        print(tasks[0].id)
    exit_as(tasks)


def _wait_match(client: Client, ids: list[str], pattern: str, timeout: str | None, json: bool) -> NoReturn:
    if len(ids) != 1:
        raise SupError(Code.INVALID, "--match takes one task")
    with speaking_for(client, ids):
        task = client.get(ids[0])
        if timeout is not None:
            # The wait keeps its own time, but a slow pattern would not look at the clock.
            signal.signal(
                signal.SIGALRM, lambda *_: give_up(SupError(Code.TIMEOUT, "timed out in the pattern"))
            )
            signal.setitimer(signal.ITIMER_REAL, min(parse_duration(timeout) + _PATTERN_PATIENCE, 1e8))
        try:
            line = client.wait_match(task, pattern, timeout)
        except SupError as error:
            if error.code != Code.WRONG_STATE or not error.task:
                raise
            complain(error.message)
            sys.exit(exit_status(error.task) or 1)
    if json:
        print_json(client.get(task))
    else:
        print(one_line(line))
    sys.exit(0)


def _wait_idle(client: Client, ids: list[str], timeout: str | None, json: bool) -> NoReturn:
    deadline = None if timeout is None else time.monotonic() + parse_duration(timeout)
    with speaking_for(client, ids):
        tasks = [client.wait_idle(id, deadline and max(deadline - time.monotonic(), 0)) for id in ids]
    if json:
        print_json(tasks[0] if len(tasks) == 1 else tasks)
    else:
        print("\n".join(task.activity or task.status for task in tasks))
    for task in tasks:
        _say_if_asking(task)
    exit_as([task for task in tasks if not task.live])


_announced: dict[tuple[str, str | None], object] = {}


def _say_if_asking(task: Task) -> None:
    turn = object()  # two threads may come with the same request
    if task.request and _announced.setdefault((task.id, task.request), turn) is turn:
        remedy = f"`sup approve {task.id}` or `sup deny {task.id}`"
        complain(f"{task.id} needs permission, and {one_line(task.detail or '')}; {remedy}")


def _announce_requests(client: Client, ids: list[str] | None) -> None:
    with contextlib.suppress(SupError):  # the wait itself reports it
        for task in client.pending_permissions(ids):
            _say_if_asking(task)


@contextlib.contextmanager
def detachable(client: Client, ids: list[str] | None, group: str | None = None) -> Iterator[None]:
    """Around any wait: says when it is held up by a permission request, and what Ctrl-C did not do."""
    announcer = threading.Timer(_QUICK_WAIT, _announce_requests, [client, ids])
    announcer.daemon = True
    announcer.start()
    try:
        yield
    except KeyboardInterrupt:
        print(file=sys.stderr)
        which = shlex.join(ids or (["--group", group] if group else ["--all"]))
        complain(f"detached; nothing was stopped. `sup kill {which}` would do that")
        sys.exit(130)


@contextlib.contextmanager
def speaking_for(client: Client, ids: list[str] | None, group: str | None = None) -> Iterator[None]:
    """Keeps the command's own failures apart from the exit codes of tasks."""
    try:
        with detachable(client, ids, group):
            yield
    except SupError as error:
        if error.code == Code.INVALID:
            raise
        give_up(error)


def give_up(error: SupError) -> NoReturn:
    complain(error.message)
    sys.exit(124 if error.code == Code.TIMEOUT else 125)


def exit_as(tasks: list[Task]) -> NoReturn:
    failures = [task for task in tasks if task.status != Status.COMPLETED]
    sys.stdout.flush()
    for task in failures:
        complain(ending_of(task))
    sys.exit(exit_status(failures[0]) if failures else 0)
