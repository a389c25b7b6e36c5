"""Lays a listing of tasks out for this terminal, for `sup tasks` with and without `--watch`."""

import shutil

from sup.supervisor.cli.terminal import is_terminal, wants_colour
from sup.supervisor.client.results import Listing
from sup.supervisor.display.table import table_lines


def listing_lines(
    listing: Listing, extra: dict[str, dict[str, str]] | None = None, height: int | None = None
) -> list[str]:
    """Gives at most `height` lines, the last of which counts the tasks left out. Only a terminal cuts a line."""
    if not listing.tasks and not listing.more:
        return ["No tasks."]
    width = shutil.get_terminal_size().columns if is_terminal() else None
    heading, *rows = table_lines(listing.tasks, width, wants_colour(), extra)
    if height is not None and 1 + len(rows) + bool(listing.more) > height:
        rows = rows[: max(height - 2, 0)]
    more = listing.more + len(listing.tasks) - len(rows)
    lines = [heading, *rows, *([f"{more} more; `sup tasks --all` lists them."] if more else [])]
    return lines[-height:] if height else lines
