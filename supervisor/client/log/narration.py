"""An agent's log as its readers want it: as text, as its last answer, or as its present state."""

from collections.abc import Iterator

from sup.protocol.agent.log import checkpoint_before, current_state, is_event, last_place, read_events
from sup.protocol.agent.toolcall import title_of, what_is_asked
from sup.protocol.agent.transcript import Item, Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.log.reader import LogReader, Place
from sup.protocol.task import Task
from sup.protocol.text import one_line, shortened, visible

_PLAN_MARKS = {"completed": "x", "in_progress": ">"}
_ASKED_LINES = 40


def plan_lines(entries: list[Json]) -> list[str]:
    return [f"[{_PLAN_MARKS.get(entry['status'], ' ')}] {one_line(entry['content'])}" for entry in entries]


def answer_line(answer: Json) -> str:
    by = "" if answer["outcome"] == "cancelled" else f" by {answer['by']}"
    return f"{answer['outcome']}{by}: {answer['title']}"


def end_line(end: Json) -> str | None:
    return (
        f"failed: {end['error']}"
        if end["error"]
        else "interrupted"
        if end["stop_reason"] == "cancelled"
        else None
    )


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
        # Only something told shows whether a line is unfinished, so go back, twice as far each time, until then.
        start, position = reader.place, reader.place.position
        while start.position and self._last is None:
            start = checkpoint_before(reader.directory, position=2 * start.position - position)
            self._transcript = Transcript()
            for event in read_events(LogReader(reader.directory, start, position)):
                self._tell(event)

    def read(self) -> Iterator[tuple[Json, str]]:
        """Each event, with the text that it adds."""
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
            added = "\n" * (is_new and not self._at_line_start) + added
            self._last, self._at_line_start = item, added.endswith("\n") if added else self._at_line_start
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
                lines = [""] * (self._transcript.state["turns"] > 1) + [f"> {line}" for line in said]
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
                more = [f"… {len(asked) - _ASKED_LINES} more lines"] * (len(asked) > _ASKED_LINES)
                lines = [f"[permission {data['id']}] {shortened(title_of(data['call']), 300)}"]
                lines += [
                    f"  {shortened(line, 500)}"
                    for line in asked[:_ASKED_LINES] + more
                    if line not in lines[0]
                ]
            case "answer":
                lines = [f"[permission {data['request']}] {answer_line(data)}"]
            case "end":
                lines = [f"[{ending}]"] if (ending := end_line(data)) else []
            case "note":
                lines = [f"[{item.text}]"]
        return "".join(one_line(line) + "\n" for line in lines)


def seconds_of(event: Json) -> float | None:
    from datetime import datetime  # here, so that a tool server without agents is smaller

    return datetime.fromisoformat(event["time"]).timestamp() if "time" in event else None


def narrate_tail(directory: str, lines: int, not_before: Place) -> tuple[Narrator, list[tuple[Json, str]]]:
    """The events that tell the last lines, and a narrator for what follows them."""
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


def answer_to(directory: str, prompt_id: str | None) -> str:
    """The last message of one turn; of the latest turn if none is named."""
    marker = b'"id":"%s"' % prompt_id.encode() if prompt_id else b""
    start = last_place(directory, lambda _, frame: is_event(frame, "prompt") and marker in frame.data[:100])
    transcript = Transcript()
    answer: Item | None = None
    for event in read_events(LogReader(directory, start)):
        if event["type"] == "turn_end" and start.position and prompt_id in (None, event["id"]):
            break
        for item in transcript.apply(event):
            if item.kind == "message" and item.parts[-1].strip():
                answer = item
        transcript.items.clear()
    return answer.text if answer else ""


def present_state(directory: str, task: Task) -> Json:
    transcript = current_state(directory)
    if not task.live:
        transcript.close()
    state = transcript.state
    requests = [
        {
            "id": request["id"],
            "title": title_of(transcript.call_of(request)),
            "asked": what_is_asked(transcript.call_of(request)),
            "options": [{"name": option["name"], "kind": option["kind"]} for option in request["options"]],
        }
        for request in state["requests"]
    ]
    return {
        "plan": state["plan"],
        "pending_tools": [
            {"title": title_of(call), "status": call["status"]} for call in transcript.open_calls()
        ],
        "queued_prompts": [entry["text"] for entry in state["queue"]],
        "requests": requests,
        **{key: state[key] for key in ("turns", "mode", "tools_used", "denials", "tokens", "cost")},
    }
