"""Implements `sup events`."""

import json
from typing import Annotated

import typer

from sup.supervisor.client import following
from sup.supervisor.client.connection import Connection


def events(
    since: Annotated[
        int | None, typer.Option(metavar="SEQ", min=0, help="Begin after this event; 0 for all.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Wait for more.")] = True,
) -> None:
    """Print every change to a task as a line of JSON.

    \b
    Example:
      sup events --since 0 --no-follow
    """
    for event in following.events(Connection(), since if follow else since or 0, follow=follow):
        print(json.dumps(event), flush=follow)
