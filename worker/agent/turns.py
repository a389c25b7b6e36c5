"""An agent's turns: which prompt is next, what a turn's end means, and when a one-shot agent is done."""

from collections.abc import Callable

from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Reason
from sup.protocol.spec import AgentSpec
from sup.protocol.text import shortened
from sup.protocol.wire import new_id
from sup.worker.agent.children import Children
from sup.worker.agent.connection import AgentConnection
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.permissions import Permissions
from sup.worker.agent.prompts import Prompts, uri_of
from sup.worker.channel import Outcome

_FAULTS = {
    "refusal": "the agent refused",
    "max_tokens": "the agent reached its token limit",
    "max_turn_requests": "the agent reached its limit of steps in one turn",
    "cancelled": "the agent cancelled its own turn",
}


class Turns:
    def __init__(
        self, spec: AgentSpec, event_log: EventLog, permissions: Permissions, children: Children
    ) -> None:
        self._spec = spec
        self._event_log = event_log
        self._permissions = permissions
        self.children = children
        self.prompts = Prompts(event_log)
        self.is_held = False
        self.interrupted_by: str | None = None
        self.fault: str | None = None  # of the last turn
        self.outcome: Outcome | None = None  # set when a one-shot agent's work is over

    @property
    def current(self) -> str | None:
        turn = self._event_log.state["turn"]
        return str(turn["id"]) if turn else None

    @property
    def has_work(self) -> bool:
        return bool(self.prompts or self.children.news)

    def advance(self, connection: AgentConnection, changed: Callable[[], None]) -> None:
        def ended(stop_reason: str, error: str | None, usage: object) -> None:
            self.end(stop_reason, error, usage)
            connection.refuses_requests = False
            changed()

        while not self.current and not self.outcome and not self.is_held and self.has_work:
            prompt = self.prompts.take() if self.prompts else self.children.take_news(new_id())
            files = [uri_of(attachment) for attachment in prompt.get("attachments", [])]
            self.fault = None
            self._event_log.record(
                "prompt", id=prompt["id"], text=prompt["text"], files=files, by=prompt.get("by")
            )
            if prompt.get("lost"):
                self.end("error", "the prompt was lost in a crash; send it again")
            else:
                connection.prompt(prompt, ended)
        self._check_done()

    def _check_done(self) -> None:
        if not (self._spec["keep"] or self.outcome or self.current or self.has_work or self.children.awaited):
            self.outcome = Outcome(Reason.EXIT, None)

    def interrupt(self, by: str, goes_on: bool) -> None:
        """`goes_on`: another prompt follows, so nothing is held and a one-shot agent lives."""
        self.is_held = self.has_work and not goes_on
        if self.current:
            self.interrupted_by = by
        if not goes_on and not self._spec["keep"]:
            self.outcome = self.outcome or Outcome(Reason.REQUESTED, f"interrupted by {by}")

    def end(self, stop_reason: str, error: str | None = None, usage: object = None) -> None:
        turn = self._event_log.state["turn"]
        if not turn:
            return
        self._permissions.cancel()
        if self.interrupted_by:
            stop_reason, error = "cancelled", None
        elif stop_reason == "cancelled" and turn["denied"]:
            stop_reason = "end_turn"  # how some agents stop after a denial
        if not self.interrupted_by and stop_reason != "end_turn":
            self.fault = shortened(
                error or _FAULTS.get(stop_reason, f"the agent stopped: {stop_reason}"), 1000
            )
        self.interrupted_by = None
        facts: Json = {
            "id": turn["id"],
            "stop_reason": stop_reason[:50],
            "error": self.fault,
            "tools": turn["tools"],
        }
        is_total = self._spec["definition"].get("usage_is_total", False)
        self._event_log.record("turn_end", **facts, usage=usage, usage_is_total=is_total)
        if self.fault and not self._spec["keep"]:
            reason = Reason.REFUSAL if stop_reason == "refusal" else Reason.AGENT_ERROR
            self.outcome = self.outcome or Outcome(reason, self.fault)
        self._check_done()
        self._event_log.announce("turn_ended", **facts, is_last=bool(self.outcome))
