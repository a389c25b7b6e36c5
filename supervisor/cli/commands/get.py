"""Implements `sup get`."""

import signal
import sys
from typing import Annotated

import typer

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.messages.worktrees import Fetched
from sup.protocol.text import counted, one_line, sample
from sup.protocol.units import format_size
from sup.supervisor.cli.parameters import GroupFilter, JsonOption
from sup.supervisor.cli.terminal.streams import complain, fail_on, print_json, say
from sup.supervisor.cli.terminal.transfer import transfer_bar
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.sync import fetch_many


def get(
    words: Annotated[list[str] | None, typer.Argument(metavar="ID [PATH]...", show_default=False)] = None,
    group: GroupFilter = None,
    to: Annotated[
        str | None, typer.Option(metavar="DIR", help="Put them here, and not in the checkout.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", "-f", help="Overwrite files that differ here.")] = False,
    json: JsonOption = False,
) -> None:
    """Copy back the files that a task with --sync has made.

    \b
    Example:
      sup get train results/
    """
    connection, paths = Connection(), list(words or ())
    connection.progress = transfer_bar
    if group is not None:
        tasks = [
            task for task in queries.tasks(connection, group=group) if task.snapshot and task.worktree_path
        ]
        # The first directory that has a file gives it, and a restart of an old task must not put that ahead.
        tasks.sort(key=lambda task: task.created_at, reverse=True)
        if not tasks:
            raise SupError(Code.NOT_FOUND, f"no task of the group {group} has started with --sync")
    elif paths:
        tasks = [queries.get(connection, paths.pop(0))]
    else:
        raise SupError(Code.INVALID, "give the task whose files to fetch, or -g GROUP")
    for number in (signal.SIGTERM, signal.SIGHUP):  # The file that is under way must be deleted.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    outcomes, errors = [], list[SupError]()
    for outcome in fetch_many(connection, tasks, paths, to, force, errors):
        outcomes.append(outcome)
        if not json:
            _tell(outcome)
    if json:
        print_json(outcomes)
    if live := [task.id for task in tasks if task.live]:
        complain(f"{live[0]} has not ended, so there may be more to come, and a file may be half written")
    fail_on([Fault.of(error) for error in errors])


def _tell(outcome: Fetched) -> None:
    def some(names: list[str], noun: str) -> str:
        return sample(list(map(one_line, names)), noun)

    task, same = outcome["task"], len(outcome["unchanged"])
    if files := outcome["files"]:
        size, place = format_size(outcome["bytes"]), one_line(outcome["directory"])
        say(f"Fetched {some(files, 'file')} of {task}, {size} in all, into {place}.")
    elif same:
        say(f"Nothing new from {task}: {counted(same, 'file')} had come already.")
    elif not (outcome["refused"] or outcome["deleted"] or outcome["links"]):
        say(f"{task} has made or changed no such file.")
    if names := outcome["deleted"]:
        complain(f"kept {some(names, 'file')} that {task} has deleted")
    if names := outcome["links"]:
        complain(f"left {some(names, 'link')} on the host, for leading out of the task's directory")
