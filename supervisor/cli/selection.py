"""Holds the one way to choose a set of tasks on the command line: by ids, or by group and status."""

from collections.abc import Iterable
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.supervisor.cli import offers
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection

StatusFilter = Annotated[
    list[str] | None,
    typer.Option(
        "--status",
        metavar="STATUS",
        help="Only these; repeat, or use commas.",
        autocompletion=offers.statuses,
    ),
]


def statuses_of(given: Iterable[str] | None) -> list[str] | None:
    return [word.strip() for words in given for word in words.split(",")] if given else None


def chosen_ids(
    connection: Connection, ids: list[str] | None, group: str | None, status: list[str] | None
) -> list[str]:
    """Gives the ids as they were typed, or else those of the tasks that match both filters, oldest first."""
    if bool(ids) == (group is not None or bool(status)):
        raise SupError(Code.INVALID, "give either task ids, or --group and --status, alone or together")
    return ids or queries.select(connection, group=group, status=statuses_of(status))
