"""Implements `sup output`."""

from collections.abc import Callable, Iterator
from json import dumps
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.supervisor import Chunk, Client
from sup.supervisor.cli.parameters import GroupFilter, JsonOption, TasksArgument, refuse_together
from sup.supervisor.cli.printer import Printer
from sup.supervisor.cli.selection import StatusFilter
from sup.supervisor.cli.set_output import Choice, SetOutput
from sup.supervisor.cli.terminal import is_terminal, print_answer, print_json
from sup.supervisor.cli.waiting import detachable
from sup.supervisor.client.log.task_log import TaskLog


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
    client = Client()
    if follow:
        client.be_patient()
    if not ids or len(ids) > 1 or group is not None or status:
        if cursor is not None or attempt is not None:
            raise SupError(Code.INVALID, "--cursor and --attempt are for one task; give its id alone")
        refuse_together(json=json, follow=follow)
        several = SetOutput(client, Choice(ids, group, status), stream, tail)
        if result:
            several.print_answers()
        elif json:
            several.print_json()
        elif follow:
            several.follow(timestamps)
        else:
            several.print_lines(timestamps)
        return
    task = client.get(ids[0])
    refuse_together(json=json and task.type == "shell", follow=follow)
    if result:
        print_answer(client.result(task))
    elif json and follow:
        with detachable(client, [task.id]):
            for event, _ in client.log(task, attempt).narration(cursor, tail, follow):
                print(dumps(event), flush=True)
    elif json:
        print_json(client.output(task, stream=stream, cursor=cursor, tail=tail, attempt=attempt))
    elif tail is not None and task.type == "shell" and is_terminal():
        with detachable(client, [task.id]):
            log = client.log(task, attempt)
            _print_tail(Printer(timestamps), log, log.reader(stream, cursor, tail), follow)
    else:
        with detachable(client, [task.id]):
            chunks = client.log(task, attempt).chunks(stream, cursor, tail, None, follow)
            Printer(timestamps).print(chunks, promptly=follow)
    if is_terminal():
        client.mark_seen(task)
    client.note_read(task)


def _print_tail(printer: Printer, log: TaskLog, read: Callable[[], Iterator[Chunk]], follow: bool) -> None:
    later = (chunk for _ in (log.changes() if follow else ()) for chunk in read())
    printer.print(later, promptly=follow, tail=read())
