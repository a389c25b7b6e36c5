"""Chooses the glyph and the colour that mark a task's state."""

from sup.protocol.task import Task
from sup.supervisor.display.wording import has_fault, is_news, state_of, state_word
from sup.supervisor.ui.theme import BAD, BOLD, BUSY, DIM, GOOD, WARN, Part

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MARKS: dict[str, Part] = {
    "busy": (SPINNER[0], BUSY),
    "needs input": ("◆", WARN + BOLD),
    "running": ("▶", BUSY),
    "ready": ("●", GOOD),
    "queued": ("◌", DIM),
    "paused": ("‖", WARN),
    "idle": ("○", BUSY),
    "done, not yet seen": ("✓", GOOD + BOLD),
    "completed": ("·", DIM),
    "failed": ("✗", BAD),
    "killed": ("■", DIM),
}


def spins(task: Task) -> bool:
    return state_of(task) == "busy"


def mark_of(task: Task, frame: int = 0) -> Part:
    """Gives the glyph and the colour of the task's state. `frame` turns a busy agent's spinner."""
    if spins(task):
        return SPINNER[frame % len(SPINNER)], BUSY
    if has_fault(task):
        # The row of its task says whether a failed check or setup has mattered.
        return (MARKS["failed"][0], DIM) if task.is_auxiliary else MARKS["failed"]
    if state_word(task) == "ready":
        return MARKS["ready"]
    return MARKS["done, not yet seen" if is_news(task) else state_of(task)]
