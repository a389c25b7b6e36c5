"""Notices an agent that works while it has no prompt, as some do when a background command of theirs ends."""

from sup.protocol.agent.content import text_of
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.toolcall import OPEN
from sup.protocol.jsonvalues import Json
from sup.worker.system.loop import Callback, Countdown, Loop

# The protocol has no message for the end of such work, so silence must stand for it.
_QUIET = 5.0


def is_work(update: Json, state: ConversationState) -> bool:
    """Says whether an update that is yet to be applied streams text or runs a tool."""
    match update.get("sessionUpdate"):
        case "agent_message_chunk" | "agent_thought_chunk":
            return bool(text_of(update.get("content")))
        case "tool_call":
            return True
        case "tool_call_update":
            # After an interrupt, agents go on to report the ends of the calls that it cancelled.
            known = state.calls.get(str(update.get("toolCallId")))
            return known is None or known["status"] in OPEN
    return False


class WorkBetweenTurns:
    """Counts an agent as busy from an update until it has been quiet for a while, and then calls `went_quiet`."""

    def __init__(self, loop: Loop, went_quiet: Callback) -> None:
        self._countdown = Countdown(loop, self._expire)
        self._went_quiet = went_quiet
        self.is_under_way = False

    def note_update(self) -> None:
        self.is_under_way = True
        self._countdown.start(_QUIET)

    def forget(self) -> None:
        """Ends it without a word, since a turn, an interrupt or the task's end has taken its place."""
        self.is_under_way = False
        self._countdown.cancel()

    def set_paused(self, paused: bool) -> None:
        self._countdown.set_paused(paused)

    def _expire(self) -> None:
        self.is_under_way = False
        self._went_quiet()
