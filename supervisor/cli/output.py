"""Implements `sup output`."""

from json import dumps
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.parameters import GroupFilter, JsonOption, TasksArgument, refuse_together
from sup.supervisor.cli.printer import Printer
from sup.supervisor.cli.selection import StatusFilter
from sup.supervisor.cli.set_output import ChosenTasks, SetOutput
from sup.supervisor.cli.terminal import is_terminal, print_answer, print_json
from sup.supervisor.cli.waiting import detachable
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log import task_log
from sup.supervisor.client.log.task_log import TaskLog, open_log


def output(
    ids: TasksArgument = None,
    group: GroupFilter = None,
    status: StatusFilter = None,
    stdout: Annotated[bool, typer.Option("--stdout", help="Only what it printed on stdout.")] = False,
    stderr: Annotated[bool, typer.Option("--stderr", help="Only what it printed on stderr.")] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", metavar="N", min=0, help="The last N lines.")
    ] = None,
    cursor: Annotated[
        str | None,
        typer.Option("--cursor", metavar="CURSOR", help="Only what came after a cursor of --json."),
    ] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="Only that of its Nth attempt.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Start each line with its time.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the task ends.")] = False,
    result: Annotated[bool, typer.Option("--result", help="Only an agent's last answer.")] = False,
    json: JsonOption = False,
) -> None:
    """Print the output or conversation of tasks (also: logs).

    \b
    Example:
      sup output tests --tail 20 -f
      sup output -g sweep --status failed -n 3
      sup output 7 --stdout > result.bin
    """
    refuse_together(result=result, json=json)
    refuse_together(result=result, follow=follow)
    refuse_together(json=json, timestamps=timestamps)
    stream = None
    if stdout != stderr:
        stream = "stdout" if stdout else "stderr"
    connection = Connection()
    if follow:
        connection.is_patient = True
    if not ids or len(ids) > 1 or group is not None or status:
        if cursor is not None or attempt is not None:
            raise SupError(Code.INVALID, "--cursor and --attempt are for one task; give its id alone")
        refuse_together(json=json, follow=follow)
        several = SetOutput(connection, ChosenTasks(ids, group, status), stream, tail)
        if result:
            several.print_answers()
        elif json:
            several.print_json()
        elif follow:
            several.follow(timestamps)
        else:
            several.print_lines(timestamps)
        return
    task = queries.get(connection, ids[0])
    refuse_together(json=json and task.type == "shell", follow=follow)
    if result:
        print_answer(task_log.result(connection, task))
    elif json and follow:
        with detachable(connection, [task.id]):
            _print_events(open_log(connection, task, attempt), cursor, tail)
    elif json:
        print_json(
            task_log.output(connection, task, stream=stream, cursor=cursor, tail=tail, attempt=attempt)
        )
    else:
        with detachable(connection, [task.id]):
            log = open_log(connection, task, attempt)
            reader = log.read(stream, cursor, tail)
            is_redrawn = tail is not None and task.type == "shell" and is_terminal()
            rest = () if is_redrawn and not follow else log.chunks(reader, follow)
            Printer(timestamps).print(rest, promptly=follow, tail=reader.more() if is_redrawn else None)
    if is_terminal():
        queries.mark_seen(connection, task)
    queries.note_read(connection, task)


def _print_events(log: TaskLog, cursor: str | None, tail: int | None) -> None:
    from sup.supervisor.client.log.narration import NarratedReader  # Only an agent has events.

    reader = log.read(None, cursor, tail)
    assert isinstance(reader, NarratedReader)
    for _ in log.changes():
        for event, _ in reader.events():
            print(dumps(event), flush=True)
        log.check_readable()
