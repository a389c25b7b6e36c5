"""Implements `sup send` and `sup interrupt`."""

from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import INPUT_LIMIT
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.supervisor.cli.parameters import (
    TaskArgument,
    refuse_together,
)
from sup.supervisor.cli.submit import read_input
from sup.supervisor.cli.terminal import print_answer, print_section, say
from sup.supervisor.cli.waiting import detachable
from sup.supervisor.client import agents, control, queries
from sup.supervisor.client.agents import as_typed
from sup.supervisor.client.connection import Connection


def send(
    id: TaskArgument,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="TEXT", help="The line or prompt; - reads it from stdin.", show_default=False),
    ] = None,
    eof: Annotated[bool, typer.Option("--eof", help="Then close the task's stdin.")] = False,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="PATH", help="Attach a file or an image; repeatable."),
    ] = None,
    interrupt: Annotated[
        bool, typer.Option("--interrupt", help="End the agent's current turn first.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Print the agent's answer.")] = False,
) -> None:
    """Prompt an agent, or write a line to a --stdin or --pty task.

    \b
    Example:
      sup send docs --wait "rewrite the install page"
      sup send repl 'print(6 * 7)'
      sup send sorter - --eof < names.txt
    """
    if not words and not eof and not files:
        raise SupError(Code.INVALID, "give the text to send, - to read it from stdin, or --eof")
    refuse_together(wait=wait, eof=eof)
    connection = Connection()
    task = queries.get(connection, id)
    text: str | bytes | None = " ".join(words) if words else None
    if words == ["-"]:
        text = read_input()
        if text and task.type == "shell":
            text = _as_lines(text, eof, queries.details(connection, task).has_terminal)
    if wait:
        with detachable(connection, [task.id]):
            print_answer(agents.ask(connection, task, text, files=files or [], interrupt=interrupt))
    else:
        agents.send(connection, task, text, eof=eof, files=files or [], interrupt=interrupt)


def _as_lines(data: bytes, eof: bool, has_terminal: bool) -> bytes:
    """Ends the last line unless the input ends there, and on a terminal ends each as the Enter key does."""
    if not eof and not data.endswith(b"\n"):
        data += b"\n"
    # Too much input stays as it is, to be refused. It has not been read to its end.
    return as_typed(data) if has_terminal and len(data) <= INPUT_LIMIT else data


def interrupt(
    id: TaskArgument,
    clear: Annotated[
        bool, typer.Option("--clear", help="Drop an agent's queued prompts, and print them.")
    ] = False,
) -> None:
    """End an agent's turn, or press Ctrl-C in a shell task.

    \b
    Example:
      sup interrupt tests
    """
    connection = Connection()
    if clear:
        # The prompts go first, since a one-shot agent ends with the interrupt.
        id = queries.id_of(connection, id)
        for prompt in agents.take_back(connection, id):
            lines = [*prompt["text"].splitlines(), *(f"[attached {uri}]" for uri in prompt["files"])]
            print_section("dropped prompt", lines)
    task = control.interrupt(connection, id)
    say(f"{task.id} interrupted{_after_interrupt(task)}")


def _after_interrupt(task: Task) -> str:
    if task.type != "agent":
        return "; it is paused, and notices when resumed" if task.status == Status.PAUSED else ""
    if not task.live:
        return f"; it ended ({task.status})"
    return f"; it is {task.activity}" + (f", {task.detail}" if task.detail else "")
