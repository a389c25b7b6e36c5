"""Draws the status line and the hints of keys, which share the two lines at the foot of the window."""

import os

from textual.strip import Strip

from sup.protocol.agent.state import State
from sup.protocol.task import Task
from sup.supervisor.display.consent import consent_words
from sup.supervisor.display.conversation import context_share, cost_words
from sup.supervisor.ui.model import NEW
from sup.supervisor.ui.theme import (
    ACCENT,
    BAD,
    BLANK,
    BUSY,
    DIM,
    FAINT,
    GOOD,
    PLAIN,
    WARN,
    Part,
    clickable,
    clipped,
    line,
    spread,
)
from sup.supervisor.ui.workspace import abbreviated

Hint = tuple[str, str, str]  # A hint is a key, its meaning and its action.

_LONGEST_NAME = 24
_NEARLY_FULL_PERCENT = 80
# Facts leave a line that is too long in this order. Those that are kept move to the second line.
_MAKING_WAY = (("context", "cost"), ("branch",), ("directory",), ("agent",), ("model",), ("mode",))
_KEPT = ("model", "mode", "context", "cost")
_ALWAYS_HINTED = [("?", "help", "help"), ("^q", "quit", "app.quit")]
_COLOURS = {"ask": DIM, "edits": GOOD, "allow": WARN, "deny": BAD}
DIFF_HINTS = [
    ("esc", "close", "escape"),
    ("^n", "next file", "step_running(1)"),
    ("^p", "previous", "step_running(-1)"),
    ("pgdn", "scroll", "page(1)"),
    ("/merge", "", "offer('merge')"),
]


def hints_for(task: Task | None, has_unfolded: bool) -> list[Hint]:
    """Lists the keys worth a hint, the most useful first."""
    hints = [("^o", "fold", "unfold_calls")] if has_unfolded else []
    if task and task.agent and task.live:
        hints += [("esc", "interrupt", "escape"), ("⇧tab", "edits", "toggle_edits")]
    if task and task.worktree_path:
        hints.append(("/diff", "", "offer('diff')"))
    return [
        *hints,
        ("^t", "new", f"open('{NEW}')"),
        ("^n", "next", "step_running(1)"),
        ("^f", "search", "search"),
        ("^x", "hide", "hide"),
        ("^g", "needs input", "needs_input"),
        ("F1-9", "tabs", "step_tab(1)"),
    ]


def facts_of(task: Task | None, state: State | None, directory: str, branch: str) -> dict[str, Part]:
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
            "model": (clipped(state.model or "", _LONGEST_NAME), PLAIN + clickable("offer('model')")),
            "mode": (mode or "", PLAIN + clickable("offer('mode')")),
            "consent": (consent_words(task.permissions, state), colour + clickable("rules")),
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


def draw_footer(facts: dict[str, Part], hints: list[Hint], width: int) -> list[Strip]:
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
    ending = _draw_hints(_ALWAYS_HINTED)
    moved = _joined({name: fact for name, fact in facts.items() if name in _KEPT and name not in first})
    if line(*moved).cell_length + ending.cell_length > width:
        ending = BLANK
    start = line(*moved, (" " if moved else "", PLAIN))
    for hint in hints:
        if (longer := start + _draw_hints([hint])).cell_length + ending.cell_length <= width and ending:
            start = longer
    return [
        spread(_joined(first), [], width),
        start.adjust_cell_length(max(width - ending.cell_length, 0), PLAIN) + ending,
    ]


def _joined(facts: dict[str, Part]) -> list[Part]:
    parts = [part for fact in facts.values() for part in ((" · ", FAINT), fact)]
    return [(" ", PLAIN), *parts[1:]] if parts else []


def _draw_hints(hints: list[Hint]) -> Strip:
    return Strip.join(
        line((f" {key} ", BUSY), (meaning and f"{meaning} ", DIM)).apply_style(clickable(action))
        for key, meaning, action in hints
    )
