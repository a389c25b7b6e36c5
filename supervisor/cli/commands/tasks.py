"""Implements `sup tasks`. With `--watch` it redraws on each event, and each second for the clocks and usage."""

import contextlib
import itertools
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from sup.protocol.errors import SupError
from sup.protocol.messages.queries import ListIds
from sup.protocol.task import Status
from sup.protocol.text import fit
from sup.protocol.units import format_size
from sup.supervisor.cli.parameters import (
    GroupFilter,
    HostOption,
    JsonOption,
    StatusFilter,
    refuse_together,
    statuses_of,
)
from sup.supervisor.cli.terminal.streams import complain, is_terminal, print_json, wants_colour
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.queries import Listing
from sup.supervisor.display.needs import by_urgency, total_words
from sup.supervisor.display.table import nested, table_lines
from sup.supervisor.display.wording import count_words

_ENDED_SHOWN = 10
_QUEUED_SHOWN = 10
_TICK = 1.0
_FASTEST_REDRAW = 0.1
# The pause after a listing is this many times as long as it took, so that a watch does not slow a batch.
_REST_FACTOR = 10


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
        str | None, typer.Option(metavar="TEXT", help="In id, name, description, command, values.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=0, help="At most N tasks.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the table up to date.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Only ids.")] = False,
    json: JsonOption = False,
) -> None:
    """List live tasks, then the latest ended ones (also: ps, ls).

    Agents that need something come first. --type agent adds their costs and last words.

    \b
    Example:
      sup tasks --here --status failed
      sup kill $(sup tasks --live --search train -q)
    """
    refuse_together(watch=watch, quiet=quiet, json=json)
    is_whole = everything or json or quiet or limit is not None
    connection, with_words = Connection(), (task_type or "").lower() == "agent"
    query = queries.matching(
        status=statuses_of(status),
        type=task_type,
        under="." if here else None,
        search=search,
        group=group,
        on=on,
    )
    query = queries.limited(query, limit, live)
    if quiet:
        ids, warning = connection.call(ListIds(query))
        _warn(warning)
        print("".join(id + "\n" for id in ids[:limit]), end="")
        return
    query.with_total, query.with_counts = not json, is_terminal() and not json
    if not (is_whole or live):
        query.ended_limit, query.folds, query.with_needs = _ENDED_SHOWN, not search, True
    if is_terminal() and not is_whole:
        # A script takes each line for a task, so it gets every queued one.
        query.queued_limit = _QUEUED_SHOWN

    def fetch() -> Listing:
        listing = queries.listing(connection, query, limit)
        return listing if is_whole else listing._replace(tasks=by_urgency(listing.tasks))

    listing = fetch()
    _warn(listing.warning)
    if watch:
        watch_table(connection, fetch, with_words)
    elif json:
        print_json(listing.tasks)
    else:
        print("\n".join(listing_lines(listing, with_words=with_words)))


def _warn(warnings: str | None) -> None:
    for warning in (warnings or "").splitlines():
        complain(warning)


def listing_lines(
    listing: Listing,
    extra: dict[str, dict[str, str]] | None = None,
    height: int | None = None,
    with_words: bool = False,
) -> list[str]:
    """Gives at most `height` lines, and says how many tasks were left out.

    Only a terminal gets cut lines and the counts, since a script takes each line for a task.
    """
    if not listing.tasks and not listing.more:
        return ["No tasks."]
    width = shutil.get_terminal_size().columns if is_terminal() else None
    heading, *rows = table_lines(listing.tasks, width, wants_colour(), extra, with_words, may_wrap=True)
    tasks_in_row = [int(not task.is_auxiliary) for _, task in nested(listing.tasks)]
    if listing.folded:
        statuses = [task.status for _, task in nested(listing.tasks)]
        place = max((at + 1 for at, status in enumerate(statuses) if status == Status.QUEUED), default=0)
        rows.insert(place, f"… and {listing.folded:,} more queued")
        tasks_in_row.insert(place, listing.folded)
    counts = [fit(words, width)] if width and (words := count_words(listing.counts)) else []
    ends = list(itertools.accumulate(row.count("\n") + 1 for row in rows))
    footer = len(counts) + with_words
    if height is not None and 1 + max(ends, default=0) + bool(listing.more) + footer > height:
        rows = rows[: sum(end <= height - 2 - footer for end in ends)]
    more = listing.more + sum(tasks_in_row[len(rows) :])
    lines = [heading, *(line for row in rows for line in row.split("\n"))]
    if with_words:
        shown = len(rows) - (bool(listing.folded) and place < len(rows))
        lines.append(total_words(task for _, task in itertools.islice(nested(listing.tasks), shown)))
    lines += [*([f"{more} more; `sup tasks --all` lists them."] if more else []), *counts]
    return lines[-height:] if height else lines


def watch_table(connection: Connection, fetch: Callable[[], Listing], with_words: bool = False) -> None:
    frames = _frames(connection, fetch, with_words, ticking=is_terminal())
    if not is_terminal():
        for lines in frames:
            print("\n".join(lines), end="\n\n", flush=True)
        return
    # rich is imported here, because a plain `sup tasks` must not load it.
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, screen=True) as screen:
        for lines in frames:
            screen.update(Text.from_ansi("\n".join(lines), no_wrap=True), refresh=True)


class _UsageMeter:
    """Measures each task's memory, and its share of a core since the last look."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._looked_at = 0.0
        self._cpu_seconds: dict[str, float] = {}
        self._columns: dict[str, dict[str, str]] = {}

    def columns(self) -> dict[str, dict[str, str]]:
        if (elapsed := time.monotonic() - self._looked_at) >= _TICK / 2:
            trees = {
                task: processes
                for task, processes in queries.all_processes(self._connection).items()
                if processes
            }
            before, self._looked_at = self._cpu_seconds, time.monotonic()
            self._cpu_seconds = {task: sum(each.cpu_seconds for each in trees[task]) for task in trees}
            self._columns = {"CPU": {}, "MEMORY": {}}
            for task, total in self._cpu_seconds.items():
                span = elapsed if task in before else max(trees[task][0].age, 0.1)
                self._columns["CPU"][task] = f"{max(total - before.get(task, 0), 0) / span:.0%}"
                self._columns["MEMORY"][task] = format_size(sum(each.memory for each in trees[task]))
        return self._columns


def _frames(
    connection: Connection, fetch: Callable[[], Listing], with_words: bool, ticking: bool
) -> Iterator[list[str]]:
    from sup.supervisor.client import following  # A plain `sup tasks` needs no events.

    changed = threading.Event()
    events = following.events(connection)

    def listen() -> None:
        with contextlib.suppress(SupError):  # The next fetch reports it.
            for _ in events:
                changed.set()
        changed.set()

    threading.Thread(target=listen, daemon=True).start()
    listing, usage, pause = fetch(), _UsageMeter(connection), _FASTEST_REDRAW
    while True:
        height = shutil.get_terminal_size().lines if is_terminal() else None
        yield listing_lines(listing, usage.columns(), height, with_words)
        time.sleep(pause)
        if changed.wait(_TICK - pause if ticking else None):
            changed.clear()
            began = time.monotonic()
            listing = fetch()
            pause = min(max(_REST_FACTOR * (time.monotonic() - began), _FASTEST_REDRAW), _TICK)
