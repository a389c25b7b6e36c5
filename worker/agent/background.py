"""Follows the commands that an agent runs in the background with its own tools."""

import re
from typing import assert_never

from sup.protocol.agent.toolcall import OPEN, kind_of, title_of
from sup.protocol.codec import Json, as_object, as_objects, as_text, at_path
from sup.protocol.definition import AgentDefinition, BackgroundSign
from sup.protocol.text import one_line, shortened
from sup.protocol.why import Cause, Why
from sup.worker.agent.event_log import EventLog
from sup.worker.system.loop import Callback, Countdown, Loop

# An agent takes up the result of a command within moments, if it does at all.
_FOLLOW_UP_PATIENCE = 3.0


def listed(titles: list[str]) -> str:
    return shortened(one_line(", ".join(dict.fromkeys(titles))), 300)


def fits(message: Json, when: dict[str, str]) -> bool:
    """Says whether a message has these values at these paths. A flag is written `true` or `false`."""
    found = [at_path(message, path) for path in when]
    return [str(each).lower() if isinstance(each, bool) else each for each in found] == list(when.values())


class Background:
    """Knows what an agent has reported to be under way, by the signs in its definition, and bounds the wait for it."""

    def __init__(
        self, loop: Loop, definition: AgentDefinition, event_log: EventLog, changed: Callback
    ) -> None:
        self._definition = definition
        self._event_log = event_log
        self._changed = changed
        self.running: dict[str, str] = {}  # These are titles by id.
        self.is_following_up = False
        self.failure: str | None = None  # The agent's last work of its own has ended in this error.
        self._is_cancelled = False
        self._owes_follow_up = False
        self._is_waiting = False
        self._has_given_up = False
        self._follow_up_deadline = Countdown(loop, self._had_no_follow_up)
        self._deadline = Countdown(loop, self._timed_out)

    @property
    def is_awaited(self) -> bool:
        return not self._has_given_up and bool(self.running or self.is_following_up or self._owes_follow_up)

    @property
    def why(self) -> Why | None:
        if not (self._is_waiting and self.running):
            return None
        patience = (self._definition.background_timeout,)
        return Why(Cause.BACKGROUND, quote=listed(list(self.running.values())), numbers=patience)

    def hear(self, method: str, params: Json) -> bool:
        """Reads a message of the agent for signs, and says whether it held one."""
        before, message = set(self.running), {"method": method, "params": params}
        signs = [sign for sign in self._definition.background_signs if fits(message, sign.when)]
        for sign in signs:
            self._take(sign, message)
        update = as_object(params.get("update"))
        call_id = as_text(update.get("toolCallId"))
        if self._definition.open_calls_run_on and update.get("status") not in (None, *OPEN):
            self.running.pop(call_id, None)
        if has_ended := bool(before - set(self.running)):
            self._owes_follow_up = any(each.means == "busy" for each in self._definition.background_signs)
            if self._is_waiting:
                self._follow_up_deadline.start(_FOLLOW_UP_PATIENCE)
        return bool(signs) or has_ended

    def _take(self, sign: BackgroundSign, message: Json) -> None:
        value = at_path(message, sign.at)
        match sign.means:
            case "running":
                self.running = {
                    str(at_path(each, sign.id)): as_text(at_path(each, sign.title)) or "a command"
                    for each in as_objects(value)
                }
            case "started":
                if found := re.match(sign.id, as_text(value)):
                    call = self._event_log.state.calls.get(str(at_path(message, "params.update.toolCallId")))
                    self.running[found[found.lastindex or 0]] = title_of(call) if call else "a command"
            case "ended":
                self.running.pop(as_text(value), None)
            case "busy":
                self.is_following_up, self._owes_follow_up, self._is_cancelled = True, False, False
            case "idle":
                self.is_following_up = False
            case "failed":
                if not self._is_cancelled:
                    self.failure = shortened(as_text(value).strip(), 1000) or "the agent reported an error"
            case "succeeded":
                self.failure, self._is_cancelled = None, False
            case _:
                assert_never(sign.means)

    def begin_wait(self) -> None:
        """Takes note that the agent has answered its prompt."""
        if self._definition.open_calls_run_on:
            for call in self._event_log.transcript.open_calls():
                if kind_of(call) == "execute":
                    self.running[call["toolCallId"]] = title_of(call)
        self._is_waiting, self._has_given_up = True, False
        self._deadline.start(self._definition.background_timeout)
        self._follow_up_deadline.start(_FOLLOW_UP_PATIENCE)

    def note_work(self, update: Json) -> None:
        """Begins the wait anew, unless the update is only the output of a command that is waited for."""
        if self._is_waiting and as_text(update.get("toolCallId")) not in self.running:
            self._deadline.start(self._definition.background_timeout)

    def take_failure(self) -> str | None:
        failure, self.failure = self.failure, None
        return failure

    def note_cancel(self) -> None:
        """Takes note of a cancel, since an agent reports the work that it stops as failed."""
        self.failure, self._is_cancelled = None, True

    def give_up(self) -> None:
        self._has_given_up = True

    def end_wait(self) -> None:
        self._is_waiting = False
        self._deadline.cancel()
        self._follow_up_deadline.cancel()

    def forget(self) -> None:
        """Drops what the agent's last process has reported."""
        self.running, self.is_following_up, self._owes_follow_up = {}, False, False
        self.failure = None

    def set_paused(self, paused: bool) -> None:
        self._deadline.set_paused(paused)
        self._follow_up_deadline.set_paused(paused)

    def _had_no_follow_up(self) -> None:
        self._owes_follow_up = False
        self._changed()

    def _timed_out(self) -> None:
        if self._event_log.state.permission_requests:
            self._deadline.start(self._definition.background_timeout)  # It is the person who is awaited.
        else:
            self.give_up()
            self._changed()
