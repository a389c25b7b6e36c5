"""`sup wait`, and how a command speaks for a task."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task, exit_status
from sup.supervisor import Client
from sup.supervisor.cli.parameters import JsonOption, TasksArgument, ids_or_all
from sup.supervisor.cli.terminal import complain, ending_of, print_json


def wait(
    ids: TasksArgument = None,
    first: Annotated[
        bool, typer.Option("--any", help="Return when the first ends, and print its id.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every live task but the caller's own.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Give up, with exit code 124.")] = None,
    json: JsonOption = False,
) -> None:
    """Wait for tasks to end, and exit as they did.

    \b
    Example:
      sup wait tests && echo passed
      sup wait --any 3 4 --timeout 10m
    """
    wanted = ids_or_all(ids, everything or (first and not ids))
    client = Client()
    with speaking_for(" ".join(wanted or ["--all"])):
        if first:
            ended = client.wait_any(wanted, timeout)
            tasks = [ended] if ended else []
        else:
            tasks = client.wait_all(wanted, timeout)
    if json:
        print_json(tasks[0] if tasks and (first or len(wanted or []) == 1) else tasks)
    elif first and tasks:
        print(tasks[0].id)
    exit_as(tasks)


@contextlib.contextmanager
def detachable(ids: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(file=sys.stderr)
        complain(f"detached; nothing was stopped. `sup kill {ids}` would do that")
        sys.exit(130)


@contextlib.contextmanager
def speaking_for(ids: str) -> Iterator[None]:
    """Keeps the command's own failures apart from the exit codes of tasks."""
    try:
        with detachable(ids):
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
