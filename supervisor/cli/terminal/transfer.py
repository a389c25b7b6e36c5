"""Shows how far a transfer to or from a host has come."""

import contextlib
import os
from collections.abc import Callable, Iterator

from sup.protocol.errors import tell_user
from sup.protocol.units import format_size

_WORTH_A_BAR, _WORTH_A_LINE = 1 << 20, 100 << 20


@contextlib.contextmanager
def transfer_bar(total: int) -> Iterator[Callable[[int], object]]:
    if total < _WORTH_A_BAR or not os.isatty(2):
        if total >= _WORTH_A_LINE:
            tell_user(f"copying {format_size(total)}")
        yield int
        return
    from rich import progress  # It is slow to import.
    from rich.console import Console

    columns = (
        *(progress.BarColumn(), progress.DownloadColumn(binary_units=True)),
        *(progress.TransferSpeedColumn(), progress.TimeRemainingColumn()),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("", total=total)
        yield lambda size: bar.advance(line, size)
