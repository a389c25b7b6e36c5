"""Implements `sup tasks --watch`, which redraws on each event, and each second for the clocks and usage."""

import contextlib
import shutil
import threading
import time
from collections.abc import Callable, Iterator

from sup.protocol.errors import SupError
from sup.protocol.units import format_size
from sup.supervisor.cli.listing import listing_lines
from sup.supervisor.cli.terminal import is_terminal
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.queries import Listing

_TICK = 1.0
_FASTEST_REDRAW = 0.1
# The pause after a listing is this many times as long as it took, so that a watch does not slow a batch.
_REST_FACTOR = 10


def watch_table(connection: Connection, fetch: Callable[[], Listing]) -> None:
    frames = _frames(connection, fetch, ticking=is_terminal())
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


def _frames(connection: Connection, fetch: Callable[[], Listing], ticking: bool) -> Iterator[list[str]]:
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
        yield listing_lines(listing, usage.columns(), height)
        time.sleep(pause)
        if changed.wait(_TICK - pause if ticking else None):
            changed.clear()
            began = time.monotonic()
            listing = fetch()
            pause = min(max(_REST_FACTOR * (time.monotonic() - began), _FASTEST_REDRAW), _TICK)
