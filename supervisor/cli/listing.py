"""Lays a listing of tasks out for `sup tasks`, with and without `--watch`."""

import shutil

from sup.protocol.lifecycle import Status
from sup.supervisor.cli.terminal import is_terminal, wants_colour
from sup.supervisor.client.queries import Listing
from sup.supervisor.display.table import nested, table_lines
from sup.supervisor.display.wording import count_words, fit


def listing_lines(
    listing: Listing, extra: dict[str, dict[str, str]] | None = None, height: int | None = None
) -> list[str]:
    """Gives at most `height` lines, and says how many tasks were left out.

    Only a terminal gets cut lines and the counts, since a script takes each line for a task.
    """
    if not listing.tasks and not listing.more:
        return ["No tasks."]
    width = shutil.get_terminal_size().columns if is_terminal() else None
    heading, *rows = table_lines(listing.tasks, width, wants_colour(), extra)
    tasks_in_row = [int(not task.is_auxiliary) for _, task in nested(listing.tasks)]
    if listing.folded:
        statuses = [task.status for _, task in nested(listing.tasks)]
        place = max((at + 1 for at, status in enumerate(statuses) if status == Status.QUEUED), default=0)
        rows.insert(place, f"… and {listing.folded:,} more queued")
        tasks_in_row.insert(place, listing.folded)
    counts = [fit(words, width)] if width and (words := count_words(listing.counts)) else []
    if height is not None and 1 + len(rows) + bool(listing.more) + len(counts) > height:
        rows = rows[: max(height - 2 - len(counts), 0)]
    more = listing.more + sum(tasks_in_row[len(rows) :])
    lines = [heading, *rows, *([f"{more} more; `sup tasks --all` lists them."] if more else []), *counts]
    return lines[-height:] if height else lines
