"""Finds an agent's answers and its present state in its log."""

import itertools
import json

from sup.protocol.agent import events
from sup.protocol.agent.content import text_of
from sup.protocol.agent.items import Message
from sup.protocol.agent.log import current_transcript, decode_event, is_event, last_place, read_events
from sup.protocol.agent.summary import ConversationSummary, summarize
from sup.protocol.agent.transcript import Transcript
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, frames_backwards
from sup.protocol.task import Task

_RECENT_EVENTS = 150


def latest_text(directory: str, length: int) -> str:
    """Gives the end of what an agent said last."""
    text = ""
    for _, frame in itertools.islice(frames_backwards(directory, [Stream.AGENT]), _RECENT_EVENTS):
        is_boundary = False
        match decode_event(json.loads(frame.data)):
            case events.Update(update={"sessionUpdate": "agent_message_chunk"} as update):
                text = text_of(update.get("content")) + text
            case events.Prompt() | events.Update(update={"sessionUpdate": "tool_call"}):
                is_boundary = True
        if len(text) >= length or (is_boundary and text.strip()):
            break
    return text[-length:]


def answer_to(directory: str, prompt_id: str | None) -> str:
    """Gives the last message of one turn, or of the latest turn if none is named."""
    marker = b'"id":"%s"' % prompt_id.encode() if prompt_id else b""
    start = last_place(
        directory, lambda _, frame: is_event(frame, events.Prompt) and marker in frame.data[:100]
    )
    transcript = Transcript()
    answer: Message | None = None
    for event, _ in read_events(LogReader(directory, start)):
        if isinstance(event, events.TurnEnd) and start.position and prompt_id in (None, event.id):
            break
        for item in transcript.apply(event):
            if isinstance(item, Message) and item.chunks[-1].strip():
                answer = item
    return "".join(answer.chunks) if answer else ""


def present_state(directory: str, task: Task) -> ConversationSummary:
    """Sums up the conversation. Nothing is pending once the task has ended, even in the middle of a turn."""
    transcript = current_transcript(directory)
    if not task.live:
        transcript.close_turn()
    return summarize(transcript)
