"""Declares the arguments and options that several commands share."""

import re
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.supervisor import Client
from sup.supervisor.cli.terminal import note_json

_COMPLETED_ENDED_TASKS = 30


def complete_task(incomplete: str) -> list[str]:
    try:
        tasks = Client().listing(None, _COMPLETED_ENDED_TASKS).tasks
    except SupError:
        return []
    # A shell would take a name with spaces or metacharacters for more than text.
    words = [
        word for task in tasks for word in (task.id, task.name) if word and re.fullmatch(r"[\w.:+-]+", word)
    ]
    return [word for word in dict.fromkeys([*words, "last"]) if word.startswith(incomplete)]


_WHICH = "task_7, 7, a name, or last."
TaskArgument = Annotated[str, typer.Argument(metavar="ID", help=_WHICH, autocompletion=complete_task)]
TasksArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID...", help=_WHICH, autocompletion=complete_task, show_default=False),
]
GroupFilter = Annotated[
    str | None, typer.Option("--group", "-g", metavar="NAME", help="The tasks of this group.")
]
JsonOption = Annotated[bool, typer.Option("--json", callback=note_json, help="Print JSON.")]
GraceOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="How long the tree gets to end before SIGKILL.")
]


def refuse_together(**given: object) -> None:
    names = ["--" + name.replace("_", "-") for name, value in given.items() if value]
    if len(names) > 1:
        raise SupError(Code.INVALID, f"{' and '.join(names)} cannot be used together")


def ids_or_all(ids: list[str] | None, everything: bool, group: str | None) -> list[str] | None:
    if bool(ids) == (everything or group is not None):
        raise SupError(Code.INVALID, "give either task ids, or --all or --group")
    return ids or None
