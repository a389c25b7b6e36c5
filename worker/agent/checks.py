"""Decides when an agent's check is due, and what follows from its result."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from sup.protocol import codec
from sup.protocol.agent import events
from sup.protocol.checks import Look, Tally
from sup.protocol.files import Directory
from sup.protocol.jobspec import AgentSpec
from sup.protocol.messages.orders import CheckEnded
from sup.protocol.messages.reports import CheckUnwanted, CheckWanted, TurnEnded, WentQuiet
from sup.protocol.task import CheckOutcome, Reason
from sup.protocol.text import counted
from sup.protocol.why import Cause, Why, detail_of
from sup.protocol.wire import new_id
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.looks import Looks
from sup.worker.agent.prompts import PendingPrompt
from sup.worker.channel import Outcome
from sup.worker.system.loop import Callback

_FILE = "checked"


@dataclass(frozen=True, kw_only=True)
class Checked:
    """Holds what one attempt leaves for the next."""

    # Files with this fingerprint need no check: the agent found them so, or a check has judged them.
    fingerprint: str | None = None
    # A kept agent's last check, which had this line, has failed. The feedback goes with the user's next prompt.
    failure: Why | None = None
    line: str | None = None
    feedback: str | None = None
    passed_line: str | None = None  # The files with the fingerprint have passed this check.


class Checks:
    """Keeps a one-shot agent from completing, and a kept agent's turn from counting as done, until it is checked."""

    def __init__(
        self,
        spec: AgentSpec,
        has_worktree: bool,
        directory: Directory,
        event_log: EventLog,
        announcements: Announcements,
        looks: Looks,
        changed: Callback,
    ) -> None:
        self._spec = spec
        self._has_worktree = has_worktree
        self._directory = directory
        self._event_log = event_log
        self._announcements = announcements
        self._looks = looks
        self._changed = changed
        self._given = self._line = spec.check[-1] if spec.check else None
        stored = self._load()
        self._checked = stored or Checked()
        if not spec.keep and self._checked.failure:
            self._checked = Checked()  # An agent that was kept has been restarted.
        # An earlier attempt that left no fingerprint may have changed files, which a restart must not pass over.
        self._needs_first_look = stored is None and (spec.keep or not event_log.state.turns)
        self._look: Look | None = None  # The agent has done nothing since this look.
        self._failures = 0
        self._has_passed = self._has_failed = False
        self._counted: Look | None = None  # No work has followed this look, not even between turns.
        self._spells_of_work = 0
        self._needs_count = True
        self._is_due = self._has_worked_since = False
        self._held: TurnEnded | WentQuiet | None = None  # This waits for the outcome of a kept agent's check.
        self.awaited: str | None = None  # This is the id of the check that is under way.

    @property
    def is_under_way(self) -> bool:
        return bool(self.awaited or self._looks.is_under_way or self._is_due)

    @property
    def progress(self) -> Why | None:
        numbers = () if self._spec.keep else (self._failures + 1, self._spec.check_limit)
        return Why(Cause.CHECKING, numbers=numbers) if self.awaited else None

    @property
    def failure(self) -> Why | None:
        return self._checked.failure

    @property
    def tally(self) -> Tally:
        look = self._counted or Look()
        return Tally(changes=look.changes, check=self._outcome_for(look), fingerprint=look.fingerprint)

    def _outcome_for(self, look: Look) -> CheckOutcome | None:
        if self._has_failed or self.failure or look.fault:
            return CheckOutcome.FAILED
        if not self._line:
            return CheckOutcome.NONE if look.knows_check or not self._has_worktree else None
        if self._has_passed or (self._checked.passed_line == self._line and self._is_unchanged(look)):
            return CheckOutcome.PASSED
        return CheckOutcome.UNCHECKED

    @property
    def _may_have_one(self) -> bool:
        return bool(self._has_worktree or self._given)

    def begin(self) -> None:
        """Notes how the agent finds its files. Its first turn waits for that."""

        def note(look: Look) -> None:
            self._line = look.check if look.knows_check else self._line
            self._store(Checked(fingerprint=look.fingerprint))
            self._changed()

        if self._needs_first_look and self._may_have_one:
            self._looks.take(self._given, note, brings_check=self._spec.brings_check, counts=False)
        self._needs_first_look = False

    def set_line(self, line: str | None) -> None:
        """Changes the check. One that is under way gives way to the new one."""
        if not line and self.failure:
            self._store(Checked())
        if self._has_worktree:
            self._needs_count = True
            return  # The next look reads the line from the worktree.
        self._given = self._line = line
        self._has_passed = False
        if self.awaited:
            self._call_off()
            self._is_due = self._spec.keep

    def note_work(self) -> None:
        """Takes note of work between turns, which a check under way may have missed."""
        self._has_worked_since = True
        self._forget_count()

    def with_feedback(self, prompt: PendingPrompt) -> PendingPrompt:
        """Begins a turn. A slash command must stay as it is, so the feedback then waits for another prompt."""
        self._look, self._has_passed, feedback = None, False, self._checked.feedback
        self._has_failed = False
        self._forget_count()
        if prompt.is_from_merge and self.failure:
            # The merge tells the agent of its own check. The failure is shown until a check has passed.
            self._store(Checked(failure=self.failure))
        elif feedback and prompt.by != "sup" and not prompt.text.startswith("/"):
            self._store(replace(self._checked, feedback=None))
            return replace(prompt, text=f"{prompt.text}\n\n{feedback}".lstrip("\n"))
        return prompt

    # A one-shot agent

    def outcome_if_done(self, policy: str) -> Outcome | None:
        """Gives the outcome of an agent that has nothing left to do, or else takes the next step toward it."""
        done = Outcome(Reason.EXIT, None)
        if self._has_passed or not self._may_have_one:
            return done
        if (look := self._look if self._has_worktree else Look()) is None:
            self._look_again()
            return None
        if not self._given and (policy == "deny" or (not self._failures and self._is_unchanged(look))):
            return done
        if look.fault:
            return Outcome(Reason.CHECK, f"its check was not run: {look.fault}")
        if not self._line:
            return done
        if policy == "deny":
            return Outcome(Reason.CHECK, "its check was not run, since its permissions were changed to deny")
        self._ask_for(self._line)
        return None

    def count_before_end(self) -> bool:
        """Counts the work of an agent that is about to fail, and says whether it must still wait for that."""
        if self._has_worktree and self._needs_count and not (self._counted or self._looks.is_under_way):
            self._look_again()
        return self._looks.is_under_way

    def take_result(self, result: CheckEnded) -> PendingPrompt | Outcome | None:
        """Gives the prompt or the outcome that a one-shot agent's failure leads to."""
        if result.check_id != self.awaited:
            return None
        self.awaited = None
        has_passed = result.has_verdict and not result.fault
        self._note(
            f"the check passed: {result.task}"
            if has_passed
            else f"the check failed: {result.task} {result.fault}"
        )
        unfinished = Why(Cause.CHECK_FAILED, (result.task,), f"did not finish: {result.fault}")
        if self._spec.keep:
            failed = Why(Cause.CHECK_FAILED, (result.task,), f"failed: it {result.fault}")
            self._take_kept_result(
                result, None if has_passed else failed if result.has_verdict else unfinished
            )
            return None
        if has_passed:
            self._has_passed = True
            self._store(
                Checked(fingerprint=self._look.fingerprint if self._look else None, passed_line=self._line)
            )
            if self._has_worktree:
                self._look_again()  # The check may have changed files, as a formatter does.
            return None
        self._failures += 1
        self._has_failed = True
        self._store(Checked())
        if not result.has_verdict:
            return Outcome(Reason.CHECK, unfinished)
        if self._failures >= self._spec.check_limit:
            times = f"failed {counted(self._failures, 'time')}"
            return Outcome(Reason.CHECK, Why(Cause.CHECK_FAILED, (result.task,), times))
        feedback = (
            f"Your work is not done until this check passes, and it {result.fault}:\n\n{self._line}\n\n"
            f"Fix the cause. The check runs again when your turn ends. {_printed(result)}"
        )
        return PendingPrompt(new_id(), feedback, attachments=[], by="sup")

    # A kept agent

    def announce_when_checked(self, news: TurnEnded | WentQuiet, needs_check: bool) -> None:
        """Holds back the news that a kept agent has stopped working, so that it can have the check's outcome."""
        self._needs_count = True
        if not (needs_check and self._spec.keep and self._may_have_one):
            self._announcements.add(news)
            return
        self._held, self._is_due, self._look = self._held or news, True, None

    def advance(self, policy: str, has_prompt: bool) -> None:
        """Takes the next step toward a kept agent's check. A prompt that waits comes first."""
        if self._looks.is_under_way:
            return
        if has_prompt and self.is_under_way:
            self._call_off()
            self._release(is_quiet=bool(self._line))
        if self.awaited or not self._is_due:
            if not (self.awaited or has_prompt):
                self._count_aside()
            return
        if (look := self._look) is None and (policy != "deny" or self._has_worktree):
            self._look_again()
            return
        self._is_due = False
        if look is None or policy == "deny":
            self._release()
        elif look.fault:
            self._store(Checked(failure=Why(Cause.CHECK_FAILED, quote=f"was not run: {look.fault}")))
            self._release(detail_of(self.failure))
        elif self._line and not (self._is_unchanged(look) and self._checked.line in (None, self._line)):
            self._ask_for(self._line)
        else:
            if not self._line and self.failure:
                self._store(Checked())
            self._release()

    def _count_aside(self) -> None:
        """Counts for a kept agent that has come to rest with no check due, as after an interrupt or a resume."""

        def note(look: Look) -> None:
            if look is self._counted and look.knows_check:
                self._line = look.check
            self._changed()

        if self._needs_count and self._spec.keep and self._has_worktree:
            self._look_and_count(note, is_aside=True)

    def _take_kept_result(self, result: CheckEnded, failure: Why | None) -> None:
        def note(look: Look) -> None:
            # What the check itself has written is no change, unless the agent was writing too.
            is_judged = result.has_verdict and not self._has_worked_since
            self._store(replace(self._checked, fingerprint=look.fingerprint if is_judged else None))
            if not self._is_due:
                self._release(_error_of(failure))
            self._changed()

        feedback = (
            f"After your last changes, this check {result.fault}:\n\n{self._line}\n\n"
            f"It runs again when a turn of yours has changed files. {_printed(result)}"
        )
        self._store(
            Checked(failure=failure, line=self._line, feedback=feedback if result.has_verdict else None)
            if failure
            else Checked(passed_line=self._line)
        )
        if isinstance(self._held, TurnEnded) and not self._is_due:
            self._held = replace(self._held, error=self._held.error or _error_of(failure))
        self._look_and_count(note)

    def give_up(self) -> None:
        """Leaves the changes unchecked, for an interrupt or the attempt's end. The supervisor stops the check."""
        if isinstance(self._held, TurnEnded) and self.awaited:
            self._held = replace(self._held, stop_reason="cancelled")
        is_quiet = bool(self._line and self.is_under_way)
        self.awaited, self._is_due = None, False
        self._release(is_quiet=is_quiet)

    def _release(self, error: str | None = None, is_quiet: bool = False) -> None:
        news, self._held, number = self._held, None, self._announcements.next_number
        if isinstance(news, TurnEnded):
            error = news.error or error
            self._announcements.add(replace(news, number=number, error=error, is_last=is_quiet and not error))
        elif news and not is_quiet:
            self._announcements.add(WentQuiet(number, error))

    # Both kinds

    def _look_again(self) -> None:
        def note(look: Look) -> None:
            self._look = look
            if look.knows_check:
                self._line = look.check
            elif self._has_worktree and not (look.fault or self._line):
                self._note("no check was run, since git did not say whether the worktree has one")
            self._changed()

        self._look_and_count(note)

    def _look_and_count(self, then: Callable[[Look], None], is_aside: bool = False) -> None:
        spells, self._needs_count = self._spells_of_work, False

        def note(look: Look) -> None:
            self._counted = look if spells == self._spells_of_work else None
            then(look)

        self._looks.take(self._given, note, is_aside=is_aside)

    def _forget_count(self) -> None:
        self._counted = None
        self._spells_of_work += 1

    def _is_unchanged(self, look: Look) -> bool:
        return look.fingerprint is not None and look.fingerprint == self._checked.fingerprint

    def _ask_for(self, line: str) -> None:
        self.awaited, self._has_worked_since = new_id(), False
        self._announcements.add(CheckWanted(self._announcements.next_number, self.awaited, line))

    def _call_off(self) -> None:
        if self.awaited:
            self._note("the check was cancelled")
            self._announcements.add(CheckUnwanted(self._announcements.next_number))
        self.awaited, self._is_due = None, False

    def _note(self, text: str) -> None:
        self._event_log.record(events.Note(text=text))

    def _load(self) -> Checked | None:
        try:
            with self._directory.open(_FILE, "rb") as file:
                return codec.decode(Checked, json.load(file))
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            return Checked()

    def _store(self, checked: Checked) -> None:
        """A file that is cut short only costs the next attempt a check."""
        self._checked = checked
        with contextlib.suppress(OSError), self._directory.open(_FILE, "wb") as file:
            file.write(codec.encode(checked).encode("ascii"))


def _error_of(failure: Why | None) -> str | None:
    """Names no task, since the words may be passed on to a machine that knows the check by another id."""
    return detail_of(replace(failure, tasks=())) if failure else None


def _printed(result: CheckEnded) -> str:
    return f"The end of its output:\n\n{result.output}" if result.output.strip() else "It printed nothing."
