"""Decides when a one-shot agent's check must run, and what its result leads to. The supervisor runs it."""

from sup.protocol.agent import events
from sup.protocol.jobspec import AgentSpec
from sup.protocol.lifecycle import Reason
from sup.protocol.messages.orders import CheckEnded
from sup.protocol.messages.reports import CheckWanted
from sup.protocol.text import counted
from sup.protocol.why import Cause, Why
from sup.protocol.wire import new_id
from sup.worker.agent.announcements import Announcements
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.prompts import PendingPrompt
from sup.worker.channel import Outcome


class Checks:
    """Keeps an agent from completing until a check has passed after its last turn."""

    def __init__(self, spec: AgentSpec, event_log: EventLog, announcements: Announcements) -> None:
        self._spec = spec
        self._event_log = event_log
        self._announcements = announcements
        self._failures = 0
        self._passed_after_turn: int | None = None
        self.awaited: str | None = None  # This is the id of the check that is under way.

    @property
    def progress(self) -> Why:
        return Why(Cause.CHECKING, numbers=(self._failures + 1, self._spec.check_limit))

    def outcome_if_done(self, policy: str) -> Outcome | None:
        """Gives the outcome of an agent that has nothing left to do, or else asks for its check."""
        if not self._spec.check or self._passed_after_turn == self._event_log.state.turns:
            return Outcome(Reason.EXIT, None)
        if policy == "deny":
            return Outcome(Reason.CHECK, "its check was not run, since its permissions were changed to deny")
        self.awaited = new_id()
        self._announcements.add(CheckWanted(self._announcements.next_number, self.awaited))
        return None

    def take_result(self, result: CheckEnded) -> PendingPrompt | Outcome | None:
        """Gives the prompt or the outcome that a failure leads to."""
        if result.check_id != self.awaited:
            return None
        self.awaited = None
        if result.has_verdict and not result.fault:
            self._passed_after_turn = self._event_log.state.turns
            self._event_log.record(events.Note(text=f"the check passed: {result.task}"))
            return None
        self._failures += 1
        self._event_log.record(events.Note(text=f"the check failed: {result.task} {result.fault}"))
        if not result.has_verdict:
            return Outcome(
                Reason.CHECK, Why(Cause.CHECK_FAILED, (result.task,), f"did not finish: {result.fault}")
            )
        if self._failures >= self._spec.check_limit:
            failed = f"failed {counted(self._failures, 'time')}"
            return Outcome(Reason.CHECK, Why(Cause.CHECK_FAILED, (result.task,), failed))
        return PendingPrompt(new_id(), self._feedback(result), attachments=[], by="sup")

    def _feedback(self, result: CheckEnded) -> str:
        assert self._spec.check
        printed = (
            f"The end of its output:\n\n{result.output}" if result.output.strip() else "It printed nothing."
        )
        return (
            f"Your work is not done until this check passes, and it {result.fault}:\n\n{self._spec.check[-1]}\n\n"
            f"Fix the cause. The check runs again when your turn ends. {printed}"
        )
