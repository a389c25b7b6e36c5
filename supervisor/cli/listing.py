"""Lays a listing of tasks out for this terminal, for `sup tasks` with and without `--watch`."""

import shutil

from sup.supervisor.cli.terminal import wants_colour
from sup.supervisor.client.results import Listing
from sup.supervisor.display.table import table_lines


def listing_lines(listing: Listing, extra: dict[str, dict[str, str]] | None = None) -> list[str]:
    if not listing.tasks and not listing.more:
        return ["No tasks."]
    lines = table_lines(listing.tasks, shutil.get_terminal_size().columns, wants_colour(), extra)
    if listing.more:
        lines.append(f"{listing.more} more; `sup tasks --all` lists them.")
    return lines
