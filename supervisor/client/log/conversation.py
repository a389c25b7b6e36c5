"""Finds an agent's answers and its present state in its log."""

import itertools
import json

from sup.protocol.agent.log import current_state, is_event, last_place, read_events
from sup.protocol.agent.toolcall import text_of, title_of, what_is_asked
from sup.protocol.agent.transcript import Item, Transcript
from sup.protocol.jsonvalues import Json, at_path
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, frames_backwards
from sup.protocol.task import Task

_RECENT_EVENTS = 150


def latest_text(directory: str, length: int) -> str:
    """Gives the end of what an agent said last."""
    text = ""
    for _, frame in itertools.islice(frames_backwards(directory, [Stream.AGENT]), _RECENT_EVENTS):
        event = json.loads(frame.data)
        kind = at_path(event, "update.sessionUpdate") or event["type"]
        if kind == "agent_message_chunk":
            text = text_of(event["update"].get("content")) + text
        if len(text) >= length or (text.strip() and kind in ("prompt", "tool_call")):
            break
    return text[-length:]


def answer_to(directory: str, prompt_id: str | None) -> str:
    """Gives the last message of one turn, or of the latest turn if none is named."""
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
