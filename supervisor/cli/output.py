"""Implements `sup output`."""

from json import dumps
from typing import Annotated

import typer

from sup.supervisor import Client
from sup.supervisor.cli.parameters import JsonOption, TaskArgument, refuse_together
from sup.supervisor.cli.printer import Printer
from sup.supervisor.cli.terminal import is_terminal, print_answer, print_json
from sup.supervisor.cli.waiting import detachable


def output(
    id: TaskArgument,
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
    """Print a task's output or conversation (also: logs).

    \b
    Example:
      sup output tests --tail 20 -f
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
    task = client.get(id)
    refuse_together(json=json and task.type == "shell", follow=follow)
    if result:
        print_answer(client.result(task))
    elif json and follow:
        with detachable(client, [task.id]):
            for event, _ in client.log(task, attempt).narration(cursor, tail, follow):
                print(dumps(event), flush=True)
    elif json:
        print_json(client.output(task, stream=stream, cursor=cursor, tail=tail, attempt=attempt))
    else:
        with detachable(client, [task.id]):
            chunks = client.log(task, attempt).chunks(stream, cursor, tail, None, follow)
            Printer(timestamps).print(chunks, promptly=follow)
    if is_terminal():
        client.mark_seen(task)
    client.note_read(task)
