"""Draws the tab bar at the top of the window, and the status line and the hints of keys at its foot."""

import os
from collections.abc import Collection, Iterable, Iterator

from textual.strip import Strip

from sup.protocol.agent.state import ConversationState
from sup.protocol.labels import Labels
from sup.protocol.task import Task
from sup.supervisor.display import wording
from sup.supervisor.display.conversation import consent_words, context_share, cost_words
from sup.supervisor.ui.drawing.theme import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    BUSY,
    DIM,
    FAINT,
    GOOD,
    MARKS,
    PLAIN,
    RAISED,
    WARN,
    Part,
    clickable,
    clipped,
    line,
    mark_of,
    spread,
)
from sup.supervisor.ui.state import NEW, Action, When, group_of
from sup.supervisor.ui.workspace import abbreviated

_LONGEST_NAME = 24
_NEARLY_FULL_PERCENT = 80
# Facts leave a line that is too long in this order. Those that are kept move to the second line.
_MAKING_WAY = (("context", "cost"), ("branch",), ("directory",), ("agent",), ("model",), ("mode",))
_KEPT = ("model", "mode", "context", "cost")
_COLOURS = {"ask": DIM, "edits": GOOD, "allow": WARN, "deny": BAD}


def facts_of(
    task: Task | None, state: ConversationState | None, directory: str, branch: str
) -> dict[str, Part]:
    """Gives the parts of the status line by name, in their order."""
    facts = {"directory": (abbreviated(directory), DIM), "branch": (clipped(branch, _LONGEST_NAME), ACCENT)}
    if task and task.is_far:
        facts = {"directory": (f"{task.host}:{task.cwd}", DIM)}
    if task and task.agent and state:
        mode = state.mode and f"{clipped(state.mode, _LONGEST_NAME)} mode"
        is_wider = task.permissions != "allow" and (state.rules or state.has_left_asking_mode)
        colour = WARN if is_wider else _COLOURS.get(task.permissions or "", DIM)
        facts |= {
            "agent": (clipped(task.agent, _LONGEST_NAME), PLAIN),
            "model": (
                clipped(state.model or "", _LONGEST_NAME),
                PLAIN + clickable("begin command", "/model"),
            ),
            "mode": (mode or "", PLAIN + clickable("begin command", "/mode")),
            "consent": (consent_words(task.permissions, state), colour + clickable("/rules", "")),
        }
        if context := state.context:
            is_nearly_full = 100 * context["used"] >= _NEARLY_FULL_PERCENT * context["size"]
            facts["context"] = (
                f"context {clipped(context_share(context), 5)}",
                WARN if is_nearly_full else DIM,
            )
        if state.cost:
            facts["cost"] = (clipped(cost_words(state.cost), _LONGEST_NAME), DIM)
    return {name: fact for name, fact in facts.items() if fact[0]}


def draw_footer(
    actions: Collection[Action], facts: dict[str, Part], situations: list[When], width: int
) -> list[Strip]:
    """Draws the facts, and then as many hints as there is room for."""
    first = dict(facts)

    def is_too_long() -> bool:
        return line(*_joined(first)).cell_length > width

    if is_too_long() and "directory" in first:
        path, style = first["directory"]
        first["directory"] = clipped(os.path.basename(path) or path, _LONGEST_NAME), style
    for names in _MAKING_WAY:
        if is_too_long():
            first = {name: fact for name, fact in first.items() if name not in names}
    ending = Strip.join(_draw_hints(actions, [When.ALWAYS]))
    moved = _joined({name: fact for name, fact in facts.items() if name in _KEPT and name not in first})
    if line(*moved).cell_length + ending.cell_length > width:
        ending = BLANK
    start = line(*moved, (" " if moved else "", PLAIN))
    for hint in _draw_hints(actions, situations):
        if (longer := start + hint).cell_length + ending.cell_length <= width and ending:
            start = longer
    return [
        spread(_joined(first), [], width),
        start.adjust_cell_length(max(width - ending.cell_length, 0), PLAIN) + ending,
    ]


def _joined(facts: dict[str, Part]) -> list[Part]:
    parts = [part for fact in facts.values() for part in ((" · ", FAINT), fact)]
    return [(" ", PLAIN), *parts[1:]] if parts else []


def _draw_hints(actions: Collection[Action], situations: list[When]) -> Iterator[Strip]:
    """Draws the hints, the most useful first. A click presses the key, or begins the command."""
    hinted = [(hint, action) for action in actions for hint in action.hints if hint.when in situations]
    for hint, action in sorted(hinted, key=lambda pair: (pair[0].when, pair[0].rank)):
        link = clickable("begin command", action.name) if action.is_command else clickable(action.name)
        yield line((f" {hint.label} ", BUSY), (hint.meaning and f"{hint.meaning} ", DIM)).apply_style(link)


def tab_bar(
    tabs: list[Task | str], active: str, frame: int, width: int, values: Labels | None = None
) -> Strip:
    """Draws the tabs. One that has no task is given by its id."""
    ids = [tab if isinstance(tab, str) else tab.id for tab in tabs]
    # The arrows, +, ×, numbers and marks take their cells first.
    room = min(max((width - 9) // max(len(tabs), 1) - 6, 4), 22)

    def label(index: int) -> Strip:
        tab, is_active = tabs[index], ids[index] == active
        parts = [(f" {index + 1} " if index < 9 else " ", DIM)]
        if isinstance(tab, str):
            title = group_of(tab) or NEW
            parts += [("≡ ", ACCENT)] if group_of(tab) else []
        else:
            title = wording.fitted_title(tab, room, values) if tab.values else wording.title_of(tab)
            parts += [mark_of(tab, frame), (" ", PLAIN)]
        parts.append((clipped(title, room) + " ", BOLD if is_active else DIM))
        strip = line(*parts).apply_style(clickable("open tab", ids[index]))
        return (strip + line(("× ", DIM + clickable("ctrl+x")))).apply_style(RAISED) if is_active else strip

    first = ids.index(active) if active in ids else 0
    labels, last = [label(first)] if tabs else [], first + 1
    left = width - 7 - sum(strip.cell_length for strip in labels)
    while first > 0 and (left := left - (strip := label(first - 1)).cell_length) >= 0:
        labels, first = [strip, *labels], first - 1
    while last < len(tabs) and (left := left - (strip := label(last)).cell_length) >= 0:
        labels, last = [*labels, strip], last + 1
    before = line((" ‹" if first else "", DIM + clickable("ctrl+pageup")))
    after = line(("› " if last < len(tabs) else "", DIM + clickable("ctrl+pagedown")))
    return Strip.join([before, *labels, after, line((" + ", DIM + clickable("open tab", NEW)))])


def elsewhere(tasks: Iterable[Task], active: str) -> Strip:
    """Counts what a hidden sidebar would show."""
    others = [task for task in tasks if task.id != active and not task.is_auxiliary]
    news = [task for task in others if wording.is_news(task) and not task.parent]
    counts = (
        ("running", sum(wording.state_of(task) in ("running", "busy") for task in others)),
        ("needs input", sum(bool(task.request) for task in others)),
        ("failed", sum(map(wording.has_fault, news))),
        ("done, not yet seen", sum(not wording.has_fault(task) for task in news)),
    )
    parts = [(f" {MARKS[mark][0]} {count}", MARKS[mark][1]) for mark, count in counts if count]
    return line(*parts, (" ^s tasks ", DIM)).apply_style(clickable("ctrl+s"))
