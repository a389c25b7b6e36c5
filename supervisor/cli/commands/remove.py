"""Implements `sup rm` and `sup clean`."""

from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.messages.removal import Removed
from sup.protocol.text import counted
from sup.supervisor.cli.parameters import GroupFilter, StatusFilter, TasksArgument, chosen_ids, statuses_of
from sup.supervisor.cli.terminal.streams import fail_on, going_on_after_interrupt, say, say_each
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.removal import clean_up, remove_many

_WHY_KEPT = {
    "away": "whose host is unreachable",
    "unseen": "that nobody has looked at; --all removes those too",
    "stack": "that a group with a service needs for `sup restart -g`; --all or -g removes those too",
    "work": "with unmerged work; `sup merge` takes that, and `sup rm --discard` gives it up",
    "results": "whose results only their host has; `sup get` fetches those, and `sup rm --discard` gives them up",
    "unknown": "whose host did not say what their worktrees hold; `sup rm` deletes those",
    "leftovers": "with leftover processes or live children; `sup kill` ends those",
}


def rm(
    ids: TasksArgument = None,
    group: GroupFilter = None,
    status: StatusFilter = None,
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
    if not (ids or status or group is not None):
        raise SupError(Code.INVALID, "give the tasks to delete, or use `sup clean`")
    connection = Connection()
    chosen = chosen_ids(connection, ids, group, status, "remove")
    with going_on_after_interrupt("removal"):
        outcome = remove_many(connection, chosen, force, discard)
    say_each([f"{id} removed" for id in outcome.removed], f"Removed {counted(len(outcome.removed), 'task')}.")
    if not chosen:
        say("Nothing to remove.")
    _finish(outcome)


def clean(
    everything: Annotated[bool, typer.Option("--all", help="Also unseen failures and agents.")] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those that ended so long ago.")
    ] = None,
    group: GroupFilter = None,
    status: StatusFilter = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Delete ended tasks and their output.

    \b
    Example:
      sup clean --older-than 7d
    """
    with going_on_after_interrupt("removal"):
        outcome = clean_up(Connection(), everything, older_than, group, statuses_of(status), dry_run)
    removed, kept = ("Would remove", "Would keep") if dry_run else ("Removed", "Kept")
    listed = f": {', '.join(outcome.removed)}" if dry_run and outcome.removed else ""
    say(f"{removed} {counted(len(outcome.removed), 'task')}{listed}.")
    for reason, count in outcome.kept.items():
        if count:
            say(f"{kept} {counted(count, 'task')} {_WHY_KEPT[reason]}.")
    _finish(outcome, removed, kept)


def _finish(outcome: Removed, removed: str = "Removed", kept: str = "Kept") -> None:
    for path, stays in outcome.worktrees.items():
        say(f"{kept} the worktree {path}: {stays.reason}." if stays else f"{removed} the worktree {path}.")
    if paths := [path for path, stays in outcome.worktrees.items() if stays and stays.holds_work]:
        say("To give one up, run `sup rm --discard NAME` with the name of the worktree or of its task.")
        if not all(path.startswith("/") for path in paths):
            say("For one on another host, write HOST:NAME.")
    fail_on(outcome.errors)
