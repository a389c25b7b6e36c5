"""Implements `sup group`."""

from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import far_host
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import DEFAULT_GROUP
from sup.protocol.text import counted
from sup.supervisor.cli import offers
from sup.supervisor.cli.parameters import HostOption, JsonOption, refuse_together
from sup.supervisor.cli.terminal.streams import complain, print_columns, print_json, say
from sup.supervisor.client import groups
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.wording import progress_of


def group(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", show_default=False, autocompletion=offers.groups)
    ] = None,
    parallel: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many may run at once; 0 for no limit. Makes the group."),
    ] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Start no more of its tasks.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Start its tasks again, held ones too.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the group.")] = False,
    on: HostOption = None,
    json: JsonOption = False,
) -> None:
    """List groups, or make, limit or pause one.

    \b
    Example:
      sup group gpu --parallel 2
      sup run --group gpu 'python train.py --device $SUP_SLOT'
    """
    refuse_together(pause=pause, resume=resume, remove=remove)
    refuse_together(parallel=parallel is not None, remove=remove)
    if name is None and (parallel is not None or pause or resume or remove):
        raise SupError(Code.INVALID, "name the group; tasks that were given none are in `default`")
    connection = Connection()
    if name is not None and remove:
        groups.remove_group(connection, name, on=on)
        say(f"{name} removed")
        return
    paused = pause if pause or resume else None
    lifts_limit = parallel == 0 and not pause and not _is_without_limit(connection, name, on)
    found = (
        groups.groups(connection)
        if name is None
        else [groups.group(connection, name, parallel=parallel, paused=paused, on=on)]
    )
    found = [entry for entry in found if on is None or entry.get("host") == far_host(on)]
    # Every host has the default group, so this is a host that has never answered, or a slip in its name.
    found = found or [groups.group(connection, DEFAULT_GROUP, on=on)]
    if lifts_limit:
        complain(f"--parallel 0 means no limit; to start none of its tasks, use `sup group {name} --pause`")
    if json:
        print_json(found if name is None else found[0])
        return
    listed = [entry for entry in found if name is not None or not _is_finished_batch(entry)]
    rows = [["GROUP", "PARALLEL", "RUNNING", "QUEUED", "ENDED", "FAILED", ""], *map(_cells, listed)]
    if any("host" in entry for entry in listed):
        for row, host in zip(rows, ["HOST", *(entry.get("host", "") for entry in listed)], strict=True):
            row.insert(1, host)
    print_columns(rows)
    if left_out := len(found) - len(listed):
        complain(f"left out {counted(left_out, 'group')} whose batch has finished; --json lists every group")


def _is_without_limit(connection: Connection, name: str | None, on: str | None) -> bool:
    return any(
        (entry["name"], entry.get("host"), entry["parallel"]) == (name, far_host(on), None)
        for entry in groups.groups(connection)
    )


def _is_finished_batch(entry: GroupStatus) -> bool:
    """Says whether nothing is left to do about a batch. One with a failure still needs its user."""
    return entry.get("batch", False) and not (entry["running"] or entry["queued"] or entry["failed"])


def _cells(entry: GroupStatus) -> list[str]:
    ended, total = progress_of(entry)
    return [
        entry["name"],
        str(entry["parallel"] or "no limit"),
        str(entry["running"]),
        str(entry["queued"]),
        f"{ended}/{total}",
        str(entry["failed"]),
        "paused" if entry["paused"] else "",
    ]
