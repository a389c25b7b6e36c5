"""Implements `sup group`."""

from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.replies import GroupStatus
from sup.supervisor import Client
from sup.supervisor.cli import offers
from sup.supervisor.cli.parameters import JsonOption, refuse_together
from sup.supervisor.cli.terminal import complain, print_json, say
from sup.supervisor.display.cells import cell_width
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
    client = Client()
    if name is not None and remove:
        client.remove_group(name)
        say(f"{name} removed")
        return
    paused = pause if pause or resume else None
    found = client.groups() if name is None else [client.group(name, parallel=parallel, paused=paused)]
    if parallel == 0 and not pause:
        complain(f"--parallel 0 means no limit; to start none of its tasks, use `sup group {name} --pause`")
    if json:
        print_json(found if name is None else found[0])
        return
    rows = [["GROUP", "PARALLEL", "RUNNING", "QUEUED", "ENDED", "FAILED", ""], *map(_cells, found)]
    widths = [max(map(cell_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (cell + " " * (width - cell_width(cell)) for cell, width in zip(row, widths, strict=True))
        say("  ".join(padded).rstrip())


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
