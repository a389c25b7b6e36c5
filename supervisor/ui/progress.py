"""Keeps each group's counts, and draws them as its progress."""

import contextlib
import time
from collections.abc import Callable

from textual.strip import Strip

from sup.protocol.errors import SupError
from sup.protocol.messages.groups import GroupStatus, ListGroups
from sup.supervisor.client.connection import StartPolicy
from sup.supervisor.display.wording import progress_of
from sup.supervisor.ui.model import Model
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.theme import BAD, BUSY, DIM, FAINT, GOOD, PLAIN, WARN, Part, spread

_SOONEST = 0.1
# The pause after a count is this many times as long as it took, so that the window does not slow a batch.
_REST_FACTOR = 15
_LONGEST_REST = 2.0


class GroupCounts:
    """Asks the supervisor for the counts, since the window holds only the latest ended tasks."""

    def __init__(
        self,
        model: Model,
        operations: Operations,
        soon: Callable[[Callable[[], None], float], None],
        on_change: Callable[[], None],
    ) -> None:
        self._model, self._operations, self._soon, self._on_change = model, operations, soon, on_change
        self._rest = _SOONEST
        self._is_asking = False

    def outdated(self) -> None:
        self._soon(self._begin, self._rest)

    def _begin(self) -> None:
        if self._is_asking:
            self.outdated()
        else:
            self._is_asking = True
            self._operations.begin(self._ask())

    async def _ask(self) -> None:
        began = time.monotonic()
        with contextlib.suppress(SupError):  # The table's follower reports a lasting fault.
            groups = await self._operations.call(
                self._operations.connection.call, ListGroups(), StartPolicy.NEVER
            )
            self._model.groups = {group["name"]: group for group in groups}
            self._on_change()
        self._rest = min(max(_REST_FACTOR * (time.monotonic() - began), _SOONEST), _LONGEST_REST)
        self._is_asking = False


def progress_words(group: GroupStatus) -> str:
    return "{}/{}".format(*progress_of(group))


def draw_counts(group: GroupStatus, width: int) -> Strip:
    right: list[Part] = [(" ‖", WARN)] if group["paused"] else []
    right += [(f" ✗{group['failed']}", BAD)] if group["failed"] else []
    return spread([(f" {group['name']}", PLAIN)], [*right, (f" {progress_words(group)} ", DIM)], width)


def draw_bar(group: GroupStatus, width: int) -> Strip:
    """Draws a bar in which a single failure or running task shows, and which is full only at the end."""
    total, room = max(progress_of(group)[1], 1), max(width - 2, 5)
    shares = [
        (group["completed"], GOOD),
        (group["failed"], BAD),
        (group["killed"], DIM),
        (group["running"], BUSY),
        (group["queued"], FAINT),
    ]
    sizes = [count and max(room * count // total, 1) for count, _ in shares]
    sizes[sizes.index(max(sizes))] += room - sum(sizes)
    glyphs = "━━━──"  # What has ended is thick, so the bar can be read without colour.
    parts = [(glyph * size, style) for glyph, size, (_, style) in zip(glyphs, sizes, shares, strict=True)]
    return spread([(" ", PLAIN), *parts], [], width)
