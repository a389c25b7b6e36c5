"""Implements `sup rm` and `sup clean`."""

from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.units import counted
from sup.supervisor import Client
from sup.supervisor.cli.parameters import TasksArgument
from sup.supervisor.cli.terminal import fail_on, say
from sup.supervisor.client.results import Removal

_WHY_KEPT = {
    "unseen": "that nobody has looked at; --all removes those too",
    "leftovers": "with leftover processes or live children; `sup kill` ends those",
}


def rm(
    ids: TasksArgument = None,
    force: Annotated[bool, typer.Option("--force", "-f", help="Kill a live task first.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Delete its worktree too, with any work in it.")
    ] = False,
) -> None:
    """Delete tasks and their output.

    \b
    Example:
      sup rm 3 4
    """
    if not ids:
        raise SupError(Code.INVALID, "give the tasks to delete, or use `sup clean`")
    removal = Client().remove_many(ids, force, discard)
    for id in removal.removed:
        say(f"{id} removed")
    _finish(removal)


def clean(
    everything: Annotated[bool, typer.Option("--all", help="Also unseen failures and agents.")] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those that ended so long ago.")
    ] = None,
) -> None:
    """Delete ended tasks and their output.

    \b
    Example:
      sup clean --older-than 7d
    """
    removal = Client().clean_up(everything, older_than)
    say(f"Removed {counted(len(removal.removed), 'task')}.")
    for reason, count in removal.kept.items():
        if count:
            say(f"Kept {counted(count, 'task')} {_WHY_KEPT[reason]}.")
    _finish(removal)


def _finish(removal: Removal) -> None:
    for path, reason in removal.worktrees.items():
        say(f"Kept the worktree {path}: {reason}." if reason else f"Removed the worktree {path}.")
    fail_on(removal.errors)
