"""Declares the arguments and options that several commands share, and the one way to choose a set of tasks."""

from collections.abc import Iterable
from typing import Annotated, Literal

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.messages.queries import Select
from sup.supervisor.cli import offers
from sup.supervisor.cli.terminal.streams import note_json
from sup.supervisor.client.connection import Connection

_WHICH = "task_7, 7, a name, or last."
TaskArgument = Annotated[str, typer.Argument(metavar="ID", help=_WHICH, autocompletion=offers.tasks)]
OptionalTaskArgument = Annotated[
    str | None, typer.Argument(metavar="[ID]", help=_WHICH, autocompletion=offers.tasks, show_default=False)
]
TasksArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID...", help=_WHICH, autocompletion=offers.tasks, show_default=False),
]
GroupFilter = Annotated[
    str | None,
    typer.Option(
        "--group", "-g", metavar="NAME", help="The tasks of this group.", autocompletion=offers.groups
    ),
]
HostOption = Annotated[
    str | None,
    typer.Option(
        "--on", metavar="HOST", help="Those of this host, `local` or `slurm`.", autocompletion=offers.places
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", callback=note_json, help="Print JSON.")]
GraceOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="How long the tree gets to end before SIGKILL.")
]
StatusFilter = Annotated[
    list[str] | None,
    typer.Option(
        "--status",
        metavar="STATUS",
        help="Only these; repeat, or use commas.",
        autocompletion=offers.statuses,
    ),
]


def refuse_together(**given: object) -> None:
    names = ["--" + name.replace("_", "-") for name, value in given.items() if value]
    if len(names) > 1:
        raise SupError(Code.INVALID, f"{' and '.join(names)} cannot be used together")


def ids_or_all(ids: list[str] | None, everything: bool, group: str | None) -> list[str] | None:
    if bool(ids) == (everything or group is not None):
        raise SupError(Code.INVALID, "give either task ids, or a set such as --all or --group")
    return ids or None


def statuses_of(given: Iterable[str] | None) -> list[str] | None:
    return [word.strip() for words in given for word in words.split(",")] if given else None


def chosen_ids(
    connection: Connection,
    ids: list[str] | None,
    group: str | None,
    status: list[str] | None,
    purpose: Literal["remove", "restart"] | None = None,
) -> list[str]:
    """Gives the ids as they were typed, or else those of the tasks that match both filters, oldest first."""
    if bool(ids) == (group is not None or bool(status)):
        raise SupError(Code.INVALID, "give either task ids, or --group and --status, alone or together")
    return ids or connection.call(Select(group, statuses_of(status), purpose))
