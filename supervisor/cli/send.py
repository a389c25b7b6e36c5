"""`sup send`."""

import sys
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.spec import INPUT_LIMIT
from sup.supervisor import Client
from sup.supervisor.cli.parameters import TaskArgument


def send(
    id: TaskArgument,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="TEXT", help="The line; - reads it from stdin.", show_default=False),
    ] = None,
    eof: Annotated[bool, typer.Option("--eof", help="Then close the task's stdin.")] = False,
) -> None:
    """Write a line to a task that was run with --stdin or --pty.

    \b
    Example:
      sup send repl 'print(6 * 7)'
      sup send sorter - --eof < names.txt
    """
    if not words and not eof:
        raise SupError(Code.INVALID, "give the text to send, - to read it from stdin, or --eof")
    text: str | bytes | None = " ".join(words) if words else None
    if words == ["-"]:
        text = sys.stdin.buffer.read(INPUT_LIMIT + 1)
        if text and not eof and not text.endswith(b"\n"):
            text += b"\n"
    Client().send(id, text, eof=eof)
