"""Keeps a turn open while its agent waits for a rate limit to end, and then has the agent go on."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from sup.protocol.agent import events
from sup.protocol.definition import AgentDefinition
from sup.protocol.messages.reports import RateLimited
from sup.protocol.text import one_line, shortened
from sup.protocol.why import Cause, Why
from sup.worker.agent.connection import AgentConnection
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.prompts import PendingPrompt
from sup.worker.agent.reset_times import clock_words, reset_time
from sup.worker.system.loop import Callback, Countdown, Loop

# This is the stop reason of a turn whose limit lasts too long to wait for.
GIVEN_UP = "rate_limit"
_LONGEST_WAIT = 86400.0
_FIRST_DELAY, _LONGEST_DELAY = 5.0, 600.0
_MARGIN = 1.0  # The provider's clock may be behind.
# The steady clock stands still while the machine sleeps, so the wait looks at the wall clock this often.
_WALL_CLOCK_INTERVAL = 30.0
_LONGEST_ERROR = 10_000
_WORD = re.compile(r"[\w./-]+")
_SIGN_OF_PATH = re.compile(r"/|\w\.[a-z][a-z0-9]{0,4}\.?$")  # That is a slash, or a file's extension.
_GO_ON = "A rate limit stopped you, and it is over now. Go on with the last request from where you stopped."

Done = Callable[[str, str | None, object], None]


def is_rate_limit(definition: AgentDefinition, error: str) -> bool:
    paths = [word for word in _WORD.finditer(error) if _SIGN_OF_PATH.search(word[0])]
    in_paths = {at for path in paths for at in range(*path.span())}

    def matches(patterns: list[str]) -> bool:
        # A match that reaches beyond a path counts, as in "rate limit/quota exceeded".
        return any(
            not {found.start(), found.end() - 1} <= in_paths
            for pattern in patterns
            for found in re.finditer(pattern, error, re.IGNORECASE)
        )

    return matches(definition.rate_limited_when) and not matches(definition.rate_limited_unless)


@dataclass(frozen=True)
class Wait:
    """Describes a wait, which is one of a series unless the agent has got further since the last."""

    since: float  # The series began then.
    delay: float
    until: float
    is_named: bool


def next_wait(last: Wait | None, reset: float | None, now: float) -> Wait:
    """Waits until the reset. The delay grows for an error that names none, or whose reset did not hold."""
    delay = min(2 * last.delay, _LONGEST_DELAY) if last else _FIRST_DELAY
    is_named = reset is not None and reset >= (now + delay if last else now)
    until = reset + _MARGIN if reset is not None and is_named else now + delay
    return Wait(last.since if last else now, delay, until, is_named)


class RateLimits:
    """Sends the prompt of a turn, and sends another in the same turn for as long as a rate limit ends it."""

    def __init__(
        self,
        loop: Loop,
        definition: AgentDefinition,
        zone: str | None,
        event_log: EventLog,
        announcements: Announcements,
        changed: Callback,
    ) -> None:
        self._definition = definition
        self._zone = zone
        self._event_log = event_log
        self._announcements = announcements
        self._changed = changed
        self._alarm = Countdown(loop, self._look_at_clock)
        self._wait: Wait | None = None
        self._until_words = ""
        self._calls = 0  # The agent had made so many tool calls when the agent last met the limit.
        self._go_on: Callback | None = None  # This is set while the agent waits.
        self._give_up: Callback | None = None
        self._answered: Done | None = None

    @property
    def why(self) -> Why | None:
        """Says that the agent waits, or that it has yet to show that its new try works."""
        if self._go_on:
            return Why(Cause.RATE_LIMIT, quote=self._until_words)
        return Why(Cause.RATE_LIMIT) if self._wait and self._calls == self._count_calls() else None

    @property
    def has_waited(self) -> bool:
        return self._wait is not None

    def _count_calls(self) -> int:
        return self._event_log.state.steps

    def prompt(
        self, connection: AgentConnection, prompt: PendingPrompt, done: Done, may_wait: Callable[[], bool]
    ) -> None:
        before = self._count_calls()

        def answered(stop_reason: str, error: str | None, usage: object) -> None:
            said = f"{connection.last_error} {error}"[:_LONGEST_ERROR]
            if not (error and may_wait() and is_rate_limit(self._definition, said)):
                finish(stop_reason, error, usage)
            elif fault := self._begin_wait(error, said):
                finish(GIVEN_UP, fault, usage)
            else:
                self._go_on, self._give_up = go_on, lambda: finish("cancelled", None, usage)
                self._changed()

        def go_on() -> None:
            # Some agents forget a prompt whose first request has failed.
            again = replace(prompt, text=_GO_ON, attachments=[]) if self._count_calls() > before else prompt
            connection.prompt(again, answered)

        def finish(stop_reason: str, error: str | None, usage: object) -> None:
            self.forget()
            done(stop_reason, error, usage)

        self._answered = answered
        connection.prompt(prompt, answered)

    def take_late_error(self, error: str) -> None:
        """Treats an error that came after the reply to the last prompt as if it had been that reply."""
        assert self._answered
        self._answered("error", error, None)

    def _begin_wait(self, error: str, said: str) -> str | None:
        """Gives the turn's error instead if the wait would last too long."""
        now, last = time.time(), self._wait if self._calls == self._count_calls() else None
        wait = next_wait(last, reset_time(said, now, self._zone), now)
        words, error = clock_words(wait.until, now, self._zone), shortened(one_line(error), 300)
        if wait.until - wait.since > _LONGEST_WAIT + _MARGIN:
            return (
                f"its rate limit {f'lasts until {words}' if wait.is_named else 'has lasted a day'}: {error}"
            )
        self._wait, self._until_words, self._calls = wait, words, self._count_calls()
        self._event_log.record(events.Note(text=f"waiting until {words} for a rate limit: {error}"))
        if not last or (wait.is_named and wait.until > last.until + _LONGEST_DELAY):
            self._announcements.add(RateLimited(self._announcements.next_number, words))
        self._alarm.start(min(wait.until - now, _WALL_CLOCK_INTERVAL))
        return None

    def _look_at_clock(self) -> None:
        if self._wait and (left := self._wait.until - time.time()) > 0:
            self._alarm.start(min(left, _WALL_CLOCK_INTERVAL))
        else:
            self.try_now()
            self._changed()

    def try_now(self) -> None:
        if go_on := self._go_on:
            self._alarm.cancel()
            self._go_on = self._give_up = None
            go_on()

    def cancel(self) -> None:
        """Ends a turn that waits, in which the agent itself has nothing to cancel."""
        if self._give_up:
            self._give_up()

    def forget(self) -> None:
        self._alarm.cancel()
        self._wait = self._go_on = self._give_up = None

    def set_paused(self, paused: bool) -> None:
        self._alarm.set_paused(paused)
