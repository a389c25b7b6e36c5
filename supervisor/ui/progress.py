"""Draws a group's counts as its progress."""

from textual.strip import Strip

from sup.protocol.messages.groups import GroupStatus
from sup.supervisor.display.wording import progress_of
from sup.supervisor.ui.theme import BAD, BUSY, DIM, FAINT, GOOD, PLAIN, WARN, Part, spread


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
