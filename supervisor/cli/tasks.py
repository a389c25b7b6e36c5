"""Implements `sup tasks`."""

from typing import Annotated

import typer

from sup.protocol.lifecycle import LIVE
from sup.supervisor.cli.listing import listing_lines
from sup.supervisor.cli.parameters import GroupFilter, HostOption, JsonOption, refuse_together
from sup.supervisor.cli.selection import StatusFilter, statuses_of
from sup.supervisor.cli.terminal import complain, is_terminal, print_json
from sup.supervisor.cli.watch import watch_table
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.queries import Listing, count_tasks

_ENDED_SHOWN = 10
_QUEUED_SHOWN = 10


def tasks(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="Every ended task, not just the latest.")
    ] = False,
    live: Annotated[bool, typer.Option("--live", help="Only queued, running and paused tasks.")] = False,
    status: StatusFilter = None,
    task_type: Annotated[
        str | None,
        typer.Option(
            "--type", metavar="TYPE", help="shell or agent.", autocompletion=lambda: ["shell", "agent"]
        ),
    ] = None,
    group: GroupFilter = None,
    on: HostOption = None,
    here: Annotated[bool, typer.Option("--here", help="Only tasks in this directory and below.")] = False,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="In id, name, description, command.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=0, help="At most N tasks.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the table up to date.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Only ids.")] = False,
    json: JsonOption = False,
) -> None:
    """List live tasks, then the latest ended ones (also: ps, ls).

    \b
    Example:
      sup tasks --here --status failed
      sup kill $(sup tasks --live --search train -q)
    """
    refuse_together(watch=watch, quiet=quiet, json=json)
    is_whole = everything or json or quiet or limit is not None
    ended_limit = limit if is_whole else _ENDED_SHOWN
    connection = Connection()

    def fetch() -> Listing:
        listing = queries.listing(
            connection,
            None if live else limit,
            0 if live else ended_limit,
            status=statuses_of(status),
            type=task_type,
            under="." if here else None,
            search=search,
            group=group,
            on=on,
            # A script takes each line for a task, so it gets every queued one.
            queued_limit=_QUEUED_SHOWN if is_terminal() and not is_whole else None,
            with_counts=is_terminal(),
        )
        if live:
            shown = listing.tasks[:limit]
            counts = {status: count for status, count in listing.counts.items() if status in LIVE}
            more = count_tasks(listing.tasks[len(shown) :])
            return listing._replace(tasks=shown, more=more, counts=counts)
        return listing

    listing = fetch()
    for warning in (listing.warning or "").splitlines():
        complain(warning)
    if watch:
        watch_table(connection, fetch)
    elif json:
        print_json(listing.tasks)
    elif quiet:
        print("".join(task.id + "\n" for task in listing.tasks), end="")
    else:
        print("\n".join(listing_lines(listing)))
