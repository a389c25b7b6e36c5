"""Shows an agent's log as two documents: the conversation, and its tool calls alone."""

import functools
import itertools
import os
from urllib.parse import unquote

from textual.strip import Strip

from sup.protocol.agent import items
from sup.protocol.agent.events import Answer, Checkpoint, Note, Prompt, Question, TurnEnd, Update
from sup.protocol.agent.state import State
from sup.protocol.agent.toolcall import OPEN, summarize_tools
from sup.protocol.agent.transcript import Transcript
from sup.protocol.task import Task
from sup.protocol.text import shortened
from sup.supervisor.client.log.scrollback import EventReader, conversation_tail
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.display.conversation import answer_line, end_line
from sup.supervisor.ui.document import Block, Document, Drawn
from sup.supervisor.ui.markdown import StreamedMessage
from sup.supervisor.ui.theme import ACCENT, BAD, BLANK, BOLD, DIM, WARN, wrapped
from sup.supervisor.ui.toollog import ToolCallBlock, ToolCallLine, starter_of

_FIRST_EVENTS = 120
_EVENTS_AT_ONCE = 1000
_FAR_BEHIND = 512 * 1024
_MOST_EVENTS = 50_000
_RECENT_CALLS = 3
_LONGEST_PROMPT = 20_000
_CHILD_TEXT = 400


def _draw_prompt(prompt: Prompt, width: int) -> list[Strip]:
    sender = prompt.by
    bar = ("▌ ", DIM if sender == "sup" else ACCENT)
    lines = wrapped(
        shortened(prompt.text, _LONGEST_PROMPT), DIM if sender == "sup" else BOLD, width, bar, bar
    )
    notes = [f"attached {os.path.basename(unquote(uri))}" for uri in prompt.files]
    if str(sender).startswith("task_"):
        notes.append(f"from {sender}")
    return [BLANK, *lines, *(strip for note in notes for strip in wrapped(note, DIM, width, bar, bar))]


def _draw_remark(item: Question | Answer | TurnEnd | Note, width: int) -> list[Strip]:
    match item:
        case Question():
            text, style = f"asks: {shortened(item.message, _LONGEST_PROMPT)}", DIM
        case Answer():
            text, style = answer_line(item), DIM if item.outcome in ("allowed", "answered") else WARN
        case TurnEnd() if ending := end_line(item):
            text, style = ending, BAD if item.error else WARN
        case TurnEnd():
            text, style = f"done · {summarize_tools(item.tools_used)}" if item.tools_used else "done", DIM
        case Note():
            text, style = item.text, WARN if item.dropped_bytes else DIM
    return [BLANK, *wrapped(text, style, width, ("─ ", style))]


def _key_of(line: ToolCallLine) -> tuple[str, str]:
    """Names a call in a way that outlasts a new reading of the log."""
    return line.began, line.item.call["toolCallId"]


class AgentFeed:
    """Keeps both documents up with the log. It reads only the end, and more when the user scrolls up."""

    def __init__(self, log: TaskLog) -> None:
        self.log = log
        self.document, self.tools = Document(), Document()
        self.document.load_earlier = self.tools.load_earlier = self._load_earlier
        self._is_live = True
        self._calls: dict[items.ToolCall, ToolCallBlock] = {}
        self._lines: dict[items.ToolCall, ToolCallLine] = {}
        self._children: dict[str, ToolCallBlock] = {}
        self._children_read: dict[str, tuple[Task, int | None]] = {}
        self._open(_FIRST_EVENTS)

    @property
    def state(self) -> State:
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
        return any(line.is_unfolded for line in self._lines.values())

    def unfold_calls(self) -> None:
        """Unfolds every call in the conversation, or folds those that are unfolded."""
        choice = not self.has_unfolded
        for line in self._lines.values():
            line.is_unfolded = choice
            line.changed()

    def _open(self, events: int, end: int | None = None) -> None:
        start, self._whole_from = conversation_tail(self.log.stored, events)
        self._reader = EventReader(self.log.stored, start)
        self.transcript = Transcript()
        self._said: list[Block] = []
        self._logged: list[Block] = []
        self._message: tuple[items.Item, StreamedMessage] | None = None
        unfolded = {_key_of(line) for line in self._lines.values() if line.is_unfolded}
        self._calls, self._lines, self._children, self._count = {}, {}, {}, 0
        # What cannot be read, or may be another task's, is not shown at all.
        self._loss = self.log.unmeasured_loss()
        self._read(None, end)
        for line in self._lines.values():
            line.is_unfolded = _key_of(line) in unfolded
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
        for event, plain in itertools.islice(self._reader.read(end), limit):
            self._count += 1
            for item in self.transcript.apply(event):
                if isinstance(item, items.ToolCall):
                    self._show_call(item, plain["time"])
                elif self._reader.place.position > self._whole_from:
                    self._show(item)
            if isinstance(event, Checkpoint) and self._count == 1:
                self._show_open_calls()
        return self._count - before

    def _show_open_calls(self) -> None:
        """Shows the calls that began before the first event that was read, by repeating each as an update."""
        for call in self.transcript.open_calls():
            for item in self.transcript.apply(Update(update=call | {"sessionUpdate": "tool_call_update"})):
                assert isinstance(item, items.ToolCall)
                self._show_call(item, "")

    def _show(self, item: items.Item) -> None:
        match item:
            case items.Message() | items.Thought():
                if not self._message or self._message[0] is not item:
                    self._message = item, StreamedMessage(self._said, isinstance(item, items.Thought))
                self._message[1].add(item.chunks.pop())
            case Prompt():
                self._said.append(Drawn(functools.partial(_draw_prompt, item)))
            case Question() | Answer() | TurnEnd() | Note():
                self._said.append(Drawn(functools.partial(_draw_remark, item)))

    def _show_call(self, item: items.ToolCall, time: str) -> None:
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

    def _call_changed(self, item: items.ToolCall) -> None:
        self._calls[item].changed()
        if item in self._lines:
            self._lines[item].changed()
