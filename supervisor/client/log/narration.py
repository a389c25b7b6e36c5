"""Tells an agent's conversation as plain text, which stands in for its stdout."""

from collections.abc import Iterator
from datetime import datetime

from sup.protocol.agent.log import checkpoint_before, read_events
from sup.protocol.agent.toolcall import title_of, what_is_asked
from sup.protocol.agent.transcript import Item, Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.reader import LogReader, Place
from sup.protocol.text import one_line, shortened, visible
from sup.supervisor.display.conversation import answer_line, end_line, plan_lines

_ASKED_LINES = 40


def _tool_line(call: Json) -> str:
    return f"[tool] {shortened(title_of(call), 300)} ({call['status']})"


class Narrator:
    """Tells the conversation as text that only ever grows, from any place in the log."""

    def __init__(self, reader: LogReader) -> None:
        self.reader = reader
        self._transcript = Transcript()
        self._told: dict[str, str] = {}
        self._last: Item | None = None
        self._at_line_start = True
        # Only earlier text shows whether a line is unfinished, so look back, twice as far each time, for some.
        start, position = reader.place, reader.place.position
        while start.position and self._last is None:
            start = checkpoint_before(reader.directory, position=2 * start.position - position)
            self._transcript = Transcript()
            for event in read_events(LogReader(reader.directory, start, position)):
                self._tell(event)

    def read(self) -> Iterator[tuple[Json, str]]:
        """Yields each event with the text that it adds."""
        for event in read_events(self.reader):
            text = self._tell(event)
            if event["type"] != "checkpoint":
                yield event, text

    def _tell(self, event: Json) -> str:
        text = ""
        for item in self._transcript.apply(event):
            if item.kind == "message":
                added = visible(item.parts.pop().replace("\r\n", "\n"))
                is_new = item is not self._last
            elif item.kind == "thought" or ((added := self._lines(item)) == "" and item.kind != "end"):
                continue
            else:
                is_new = True
            if is_new and not self._at_line_start:
                added = "\n" + added
            if added:
                self._at_line_start = added.endswith("\n")
            self._last = item
            text += added
        self._transcript.items.clear()
        if event["type"] == "checkpoint":
            self._told = {key: _tool_line(call) for key, call in event["state"]["tools"].items()} | self._told
        return text

    def _lines(self, item: Item) -> str:
        data, lines = item.data, []
        match item.kind:
            case "prompt":
                said = [*item.text.splitlines(), *(f"[attached {uri}]" for uri in data["files"])]
                lines = [f"> {line}" for line in said]
                if self._transcript.state["turns"] > 1:
                    lines.insert(0, "")
                self._told.clear()
            case "tool":
                line = _tool_line(data)
                if self._told.get(data["toolCallId"]) != line:
                    self._told[data["toolCallId"]] = line
                    lines = [line]
            case "plan":
                lines = ["[plan]", *(f"  {line}" for line in plan_lines(data["entries"]))]
            case "permission":
                asked = what_is_asked(data["call"])
                if len(asked) > _ASKED_LINES:
                    asked = [*asked[:_ASKED_LINES], f"… {len(asked) - _ASKED_LINES} more lines"]
                lines = [f"[permission {data['id']}] {shortened(title_of(data['call']), 300)}"]
                lines += [f"  {shortened(line, 500)}" for line in asked if line not in lines[0]]
            case "answer":
                lines = [f"[permission {data['request']}] {answer_line(data)}"]
            case "end":
                lines = [f"[{ending}]"] if (ending := end_line(data)) else []
            case "note":
                lines = [f"[{item.text}]"]
        return "".join(one_line(line) + "\n" for line in lines)


def seconds_of(event: Json) -> float | None:
    return datetime.fromisoformat(event["time"]).timestamp() if "time" in event else None


def narrate_tail(directory: str, lines: int, not_before: Place) -> tuple[Narrator, list[tuple[Json, str]]]:
    """Gives a narrator for what is yet to come, and the events that tell the last lines so far."""
    events = lines + 1
    while True:
        start = max(checkpoint_before(directory, events), not_before)
        narrator = Narrator(LogReader(directory, start))
        told = list(narrator.read())
        kept: list[tuple[Json, str]] = []
        wanted, is_newest = lines, True
        for event, text in reversed(told if lines else []):
            inner = text.removesuffix("\n") if is_newest else text
            is_newest = is_newest and not text
            if inner.count("\n") >= wanted:
                return narrator, [(event, text[len(inner.rsplit("\n", wanted)[0]) + 1 :]), *reversed(kept)]
            wanted -= inner.count("\n")
            kept.append((event, text))
        if start == not_before or not lines:
            return narrator, kept[::-1]
        events = 4 * max(events, len(told))
