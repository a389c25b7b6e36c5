"""Shows an agent's log as two documents: the conversation, and its tool calls alone."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from textual.strip import Strip

from sup.protocol.agent import transcript
from sup.protocol.agent.events import (
    AgentUpdate,
    Checkpoint,
    Note,
    Prompted,
    QuestionAsked,
    RequestAnswered,
    TurnEnd,
)
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.toolcall import (
    OPEN,
    command_of,
    diff_of,
    output_of,
    plan_of,
    summarize_tools,
    title_of,
    what_is_asked,
)
from sup.protocol.agent.transcript import ToolCall, Transcript
from sup.protocol.codec import as_object
from sup.protocol.screen import plain
from sup.protocol.task import Task
from sup.protocol.text import shortened
from sup.supervisor.client.log.scrollback import EventReader, conversation_tail
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.display import wording
from sup.supervisor.display.conversation import answer_line, end_line
from sup.supervisor.ui.drawing.document import Block, Document, Drawn
from sup.supervisor.ui.drawing.markdown import StreamedMessage, markdown_blocks
from sup.supervisor.ui.drawing.theme import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    BUSY,
    DIM,
    FAINT,
    GOOD,
    PLAIN,
    WARN,
    Part,
    clickable,
    count_parts,
    diff_lines,
    line,
    mark_of,
    spins,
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
_FIRST_EVENTS = 120
_EVENTS_AT_ONCE = 1000
_FAR_BEHIND = 512 * 1024
_MOST_EVENTS = 50_000
_RECENT_CALLS = 3
_LONGEST_PROMPT = 20_000
_CHILD_TEXT = 400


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


def _draw_prompt(prompt: Prompted, width: int) -> list[Strip]:
    sender = prompt.by
    bar = ("▌ ", DIM if sender == "sup" else ACCENT)
    lines = wrapped(
        shortened(prompt.text, _LONGEST_PROMPT), DIM if sender == "sup" else BOLD, width, bar, bar
    )
    notes = [f"attached {os.path.basename(unquote(uri))}" for uri in prompt.files]
    if str(sender).startswith("task_"):
        notes.append(f"from {sender}")
    return [BLANK, *lines, *(strip for note in notes for strip in wrapped(note, DIM, width, bar, bar))]


def _draw_remark(item: QuestionAsked | RequestAnswered | TurnEnd | Note, width: int) -> list[Strip]:
    match item:
        case QuestionAsked():
            text, style = f"asks: {shortened(item.message, _LONGEST_PROMPT)}", DIM
        case RequestAnswered():
            text, style = answer_line(item), DIM if item.outcome in ("allowed", "answered") else WARN
        case TurnEnd() if ending := end_line(item):
            text, style = ending, BAD if item.error else WARN
        case TurnEnd():
            text, style = f"done · {summarize_tools(item.tools_used)}" if item.tools_used else "done", DIM
        case Note():
            text, style = item.text, WARN if item.dropped_bytes else DIM
    return [BLANK, *wrapped(text, style, width, ("─ ", style))]


def _key_of(call: ToolCallLine) -> tuple[str, str]:
    """Names a call in a way that outlasts a new reading of the log."""
    return call.began, call.item.call["toolCallId"]


class AgentFeed:
    """Keeps both documents up with the log. It reads only the end, and more when the user scrolls up."""

    def __init__(self, log: TaskLog) -> None:
        self.log = log
        self.document, self.tools = Document(), Document()
        self.document.load_earlier = self.tools.load_earlier = self._load_earlier
        self._is_live = True
        self._calls: dict[transcript.ToolCall, ToolCallBlock] = {}
        self._lines: dict[transcript.ToolCall, ToolCallLine] = {}
        self._children: dict[str, ToolCallBlock] = {}
        self._children_read: dict[str, tuple[Task, int | None]] = {}
        self._open(_FIRST_EVENTS)

    @property
    def state(self) -> ConversationState:
        return self.transcript.state

    def pull(self, task: Task) -> bool:
        """Reads some of what is new, and returns whether there is more."""
        self.log.update(task)
        if task.live != self._is_live:
            self._is_live = task.live
            for item in self._calls:
                self._call_changed(item)
        is_far = self.log.end_position() - self._reader.place.position > _FAR_BEHIND
        if (is_far or self._count > _MOST_EVENTS) and not (self.document.top or self.tools.top):
            self._open(_FIRST_EVENTS)
        return self._read(_EVENTS_AT_ONCE) == _EVENTS_AT_ONCE

    def show_child(self, log: TaskLog) -> None:
        """Shows a sub-agent's latest words under the tool call that started it."""
        child = log.task
        if call := self._children.get(child.id) or starter_of(child, list(self._calls.values())):
            self._children[child.id] = call
            end = log.end_position() if child.live else None
            if child.id not in call.children or self._children_read[child.id] != (child, end):
                self._children_read[child.id] = child, end
                call.children[child.id] = child, log.latest_text(_CHILD_TEXT)
                self._call_changed(call.item)

    @property
    def has_unfolded(self) -> bool:
        return any(call.is_unfolded for call in self._lines.values())

    def unfold_calls(self) -> None:
        """Unfolds every call in the conversation, or folds those that are unfolded."""
        choice = not self.has_unfolded
        for call in self._lines.values():
            call.is_unfolded = choice
            call.changed()

    def _open(self, events: int, end: int | None = None) -> None:
        start, self._whole_from = conversation_tail(self.log.stored, events)
        self._reader = EventReader(self.log.stored, start)
        self.transcript = Transcript()
        self._said: list[Block] = []
        self._logged: list[Block] = []
        self._message: tuple[transcript.Item, StreamedMessage] | None = None
        unfolded = {_key_of(call) for call in self._lines.values() if call.is_unfolded}
        self._calls, self._lines, self._children, self._count = {}, {}, {}, 0
        # What cannot be read, or may be another task's, is not shown at all.
        self._loss = self.log.unmeasured_loss()
        self._read(None, end)
        for call in self._lines.values():
            call.is_unfolded = _key_of(call) in unfolded
        if self._loss:
            self._show(Note(text=self._loss))
        self.document.replace(self._said)
        self.tools.replace(self._logged)

    def _load_earlier(self) -> bool:
        if not self._whole_from:
            return False
        unread = sum(1 for _ in EventReader(self.log.stored, self._reader.place).read())
        self._open(unread + 2 * self._count + _FIRST_EVENTS, self._reader.place.position)
        return True

    def _read(self, limit: int | None, end: int | None = None) -> int:
        if self._loss and self.log.unmeasured_loss():
            return 0
        before = self._count
        for event, stored in itertools.islice(self._reader.read(end), limit):
            self._count += 1
            for item in self.transcript.apply(event):
                if isinstance(item, transcript.ToolCall):
                    self._show_call(item, stored["time"])
                elif self._reader.place.position > self._whole_from:
                    self._show(item)
            if isinstance(event, Checkpoint) and self._count == 1:
                self._show_open_calls()
        return self._count - before

    def _show_open_calls(self) -> None:
        """Shows the calls that began before the first event that was read, by repeating each as an update."""
        for call in self.transcript.open_calls():
            for item in self.transcript.apply(
                AgentUpdate(update=call | {"sessionUpdate": "tool_call_update"})
            ):
                assert isinstance(item, transcript.ToolCall)
                self._show_call(item, "")

    def _show(self, item: transcript.Item) -> None:
        match item:
            case transcript.Message() | transcript.Thought():
                if not self._message or self._message[0] is not item:
                    self._message = item, StreamedMessage(self._said, isinstance(item, transcript.Thought))
                self._message[1].add(item.chunks.pop())
            case Prompted():
                self._said.append(Drawn(functools.partial(_draw_prompt, item)))
            case QuestionAsked() | RequestAnswered() | TurnEnd() | Note():
                self._said.append(Drawn(functools.partial(_draw_remark, item)))

    def _show_call(self, item: transcript.ToolCall, time: str) -> None:
        if item not in self._calls:
            self._calls[item] = ToolCallBlock(item, time, lambda: self.log.task)
            self._logged.append(self._calls[item])
            if self._reader.place.position > self._whole_from:
                follows_call = bool(self._said) and isinstance(self._said[-1], ToolCallLine)
                self._lines[item] = ToolCallLine(self._calls[item], is_spaced=not follows_call)
                self._said.append(self._lines[item])
            for older in itertools.islice(reversed(self._calls.values()), _RECENT_CALLS, _RECENT_CALLS + 1):
                older.is_recent = False
                older.changed()
        self._calls[item].ended = None if item.call["status"] in OPEN else time
        self._call_changed(item)

    def _call_changed(self, item: transcript.ToolCall) -> None:
        self._calls[item].changed()
        if item in self._lines:
            self._lines[item].changed()
