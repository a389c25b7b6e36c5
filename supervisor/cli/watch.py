"""`sup tasks --watch`: redraws on each event, and once a second for the clocks."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from sup.protocol.errors import SupError
from sup.supervisor import Client
from sup.supervisor.cli.tasks import listing_lines
from sup.supervisor.cli.terminal import is_terminal
from sup.supervisor.client.results import Listing

_TICK = 1.0
_FASTEST_REDRAW = 0.1


def watch_table(client: Client, fetch: Callable[[], Listing]) -> None:
    frames = _frames(client, fetch, ticking=is_terminal())
    if not is_terminal():
        for lines in frames:
            print("\n".join(lines), end="\n\n", flush=True)
        return
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, screen=True) as screen:
        for lines in frames:
            screen.update(Text.from_ansi("\n".join(lines), no_wrap=True), refresh=True)


def _frames(client: Client, fetch: Callable[[], Listing], ticking: bool) -> Iterator[list[str]]:
    changed = threading.Event()
    events = client.events()

    def listen() -> None:
        with contextlib.suppress(SupError):  # the next fetch reports it
            for _ in events:
                changed.set()
        changed.set()

    threading.Thread(target=listen, daemon=True).start()
    listing = fetch()
    while True:
        yield listing_lines(listing)
        time.sleep(_FASTEST_REDRAW)
        if changed.wait(_TICK - _FASTEST_REDRAW if ticking else None):
            changed.clear()
            listing = fetch()
