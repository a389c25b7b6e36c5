"""Draws the tool calls, in the conversation and in the tool pane, and finds the call that started a sub-agent."""

from collections.abc import Callable, Sequence

from textual.strip import Strip

from sup.protocol.agent.items import ToolCall
from sup.protocol.agent.toolcall import OPEN, command_of, diff_of, output_of, plan_of, title_of, what_is_asked
from sup.protocol.jsonvalues import as_object
from sup.protocol.screen import plain
from sup.protocol.task import Task
from sup.supervisor.display import wording
from sup.supervisor.ui.change_counts import count_parts
from sup.supervisor.ui.document import Block
from sup.supervisor.ui.markdown import markdown_blocks
from sup.supervisor.ui.marks import mark_of, spins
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
    diff_lines,
    line,
    spread,
    wrapped,
)

_MARKS = {
    "completed": ("✓", GOOD),
    "failed": ("✗", BAD),
    "cancelled": ("⊘", WARN),
    "in_progress": ("▶", BUSY),
}
_GLIMPSE = {"diff": 24, "output": 6}
_MOST_LINES = 2000
_LONGEST_LINE = 1000
_CHILD_LINES = 3


class ToolCallBlock(Block):
    """Draws one tool call: folded, with a glimpse of its result, or in full."""

    def __init__(self, item: ToolCall, began: str, task: Callable[[], Task]) -> None:
        super().__init__()
        self.item, self.began = item, began
        self.ended: str | None = None
        self._task = task
        self.is_recent = True
        self.is_unfolded: bool | None = None  # This is the user's choice, once there is one.
        self.children: dict[str, tuple[Task, str]] = {}
        self._is_cut = False

    @property
    def status(self) -> str:
        status = str(self.item.call["status"])
        return "cancelled" if status in OPEN and not self._task().live else status

    @property
    def _is_open(self) -> bool:
        if self.is_unfolded is not None:
            return self.is_unfolded
        return self.is_recent or self.status in OPEN

    def click(self) -> None:
        self.is_unfolded = not self._is_open or (self._is_cut and self.is_unfolded is None)
        self.changed()

    def draw(self, width: int) -> list[Strip]:
        glyph, style = _MARKS.get(self.status, ("◌", DIM))
        title, diff = title_of(self.item.call), diff_of(self.item.call)
        if not command_of(self.item.call):
            title = title.replace(f" {self._task().cwd}/", " ")
        changes = [text for text in diff[2:] if not text.startswith("@@")]
        added, removed = (sum(text.startswith(sign) for text in changes) for sign in "+-")
        right: list[Part] = count_parts(added, removed) if diff else []
        if self.status in ("cancelled", "failed"):
            right = [(f" {self.status}", style)]
        mark = (f"{glyph} ", style)
        if not self._is_open:
            return [
                spread([mark, (" ".join(title[:_LONGEST_LINE].split()), DIM)], right, width),
                *self._draw_children(width),
            ]
        ending = line(*right)
        head, *rest = wrapped(title[:_LONGEST_LINE], PLAIN, width - ending.cell_length, mark)
        head = head.adjust_cell_length(width - ending.cell_length, PLAIN) + ending
        body = [line(("  ", PLAIN)) + strip for strip in self._draw_body(diff[2:], width - 2)]
        return [head, *(rest if self.is_unfolded else rest[:2]), *body, *self._draw_children(width)]

    def _draw_body(self, diff: list[str], width: int) -> list[Strip]:
        if self.children and not self.is_unfolded:
            return []
        if self.is_unfolded and (plan := plan_of(self.item.call)):
            return [strip for block in markdown_blocks(plan) for strip in block.lines(width)]
        lines = diff or plain(output_of(self.item.call)).strip("\n").splitlines()
        if self.is_unfolded and not lines and not command_of(self.item.call):
            lines = what_is_asked(self.item.call)
        room = _MOST_LINES if self.is_unfolded else _GLIMPSE["diff" if diff else "output"]
        self._is_cut = len(lines) > room
        more = [line((f"… {len(lines) - room} more lines", FAINT))] if self._is_cut else []
        if diff:
            return diff_lines([text[:_LONGEST_LINE] for text in lines[:room]], width) + more
        if self.is_unfolded:
            return more + [
                strip for text in lines[-room:] for strip in wrapped(text[:_LONGEST_LINE], DIM, width)
            ]
        return more + [spread([(text, DIM)], [], width) for text in lines[-room:]]

    def _draw_children(self, width: int) -> list[Strip]:
        lines = []
        for task, text in self.children.values():
            said = wrapped(text.strip(), DIM, width, ("    ", PLAIN))[-_CHILD_LINES:] if text.strip() else []
            link = clickable("open tab", task.id)
            lines += [strip.apply_style(link) for strip in (spread(_name_of(task), [], width), *said)]
        return lines


class ToolCallLine(ToolCallBlock):
    """Draws a tool call in the conversation: as one line, or in full."""

    def __init__(self, twin: ToolCallBlock, is_spaced: bool) -> None:
        super().__init__(twin.item, twin.began, twin._task)
        self.children = twin.children
        self._is_spaced = is_spaced

    @property
    def _is_open(self) -> bool:
        return bool(self.is_unfolded)

    def click(self) -> None:
        self.is_unfolded = not self.is_unfolded
        self.changed()

    def draw(self, width: int) -> list[Strip]:
        return [BLANK] * self._is_spaced + super().draw(width)

    def _draw_children(self, width: int) -> list[Strip]:
        if self.is_unfolded:
            return super()._draw_children(width)
        return [
            spread([*_name_of(task), (" " + text.strip().rpartition("\n")[2], DIM)], [], width).apply_style(
                clickable("open tab", task.id)
            )
            for task, text in self.children.values()
        ]


def _name_of(child: Task) -> list[Part]:
    glyph, style = ("▶", BUSY) if spins(child) else mark_of(child)
    return [("  ↳ ", FAINT), (f"{glyph} ", style), (wording.title_of(child), ACCENT)]


def starter_of(child: Task, calls: Sequence[ToolCallBlock]) -> ToolCallBlock | None:
    """Guesses which call started a sub-agent.

    A call names it only on returning, so until then the call's words and its time must tell.
    """

    def evidence(call: ToolCallBlock) -> tuple[bool, bool, bool]:
        said = output_of(call.item.call).replace(":", " ").replace(",", " ").replace(".", " ").split()
        given = as_object(call.item.call.get("rawInput")).values()
        was_open = call.began <= child.created_at <= (call.ended or child.created_at)
        return was_open and child.id in said, child.description in given, was_open or child.id in said

    near = [call for call in calls if (call.ended or child.created_at) >= child.created_at]
    best = max(near, key=lambda call: (evidence(call), not call.children), default=None)
    return best if best and any(evidence(best)) else None
