"""Decides which of Slurm's commands is called next. A cluster's controller is shared, so sup calls it sparingly."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from sup.supervisor.daemon.runners.slurm import commands
from sup.supervisor.daemon.runners.slurm.commands import Config, Entry, SlurmCall, SlurmReply
from sup.worker.system.loop import Loop, Timer

# A cluster gets one call at a time. The gap follows the end of each, so no second can hold three.
_GAP = 0.5
_QUICKEST_QUERY = 2.0
_SLOWEST_QUERY = 60.0
_QUERY_AMID_SUBMISSIONS = 10.0
_CONFIG_TRIES = 3
_SHORTEST_HOLD = 2.0
_LONGEST_HOLD = 60.0

Caller = Callable[[SlurmCall, Callable[[SlurmReply], None]], object]


class Tracked(Protocol):
    """Is what the controller needs of a job."""

    name: str
    kind: tuple[str, ...]  # What Slurm will not take of one job, it will not take of another of its kind.

    def submission(self, config: Config) -> SlurmCall: ...

    def hear_submitted(self, outcome: SlurmReply) -> None: ...

    def hear_deferred(self, words: str) -> None:
        """Is called when the job has to wait for its submission, which the controller will make by itself."""

    def hear_queue(self, entries: list[Entry], config: Config) -> None: ...

    def hear_trouble(self, words: str) -> None: ...

    def hear_cancelled(self) -> None:
        """Is called once `scancel` has been tried, or has proved needless."""


@dataclass
class Pace:
    """Spaces the calls of all controllers, since two of them may reach one cluster by different paths."""

    next_call_at: float = -math.inf


@dataclass
class _Hold:
    """Keeps jobs of one kind from being submitted, after a refusal that will pass."""

    words: str = ""
    length: float = _SHORTEST_HOLD / 2
    until: float = math.inf
    jobs: dict[Tracked, None] = field(default_factory=dict)


class Controller:
    """Stands for one cluster. One `squeue` serves all jobs, and without jobs nothing is called."""

    def __init__(self, loop: Loop, call: Caller, pace: Pace) -> None:
        self._call = call
        self._pace = pace
        self._timer = Timer(loop, self._make_next_call)
        self._jobs: dict[str, Tracked] = {}
        self._unsubmitted: dict[Tracked, None] = {}
        self._holds: dict[tuple[str, ...], _Hold] = {}
        # Jobs with these names are to be cancelled. That is done by id, so a fresh listing comes first.
        self._unwanted: set[str] = set()
        self._to_cancel: dict[str, str] = {}
        self._config: Config | None = None
        self._config_tries = 0
        self._is_calling = self._is_listing_wanted = False
        self.listed_at = -math.inf  # The latest listing was asked for then.
        self._called_at = self._queried_at = -math.inf
        self._query_at = math.inf
        self._interval = _QUICKEST_QUERY
        self.trouble: str | None = None  # This says why the last query failed.

    @property
    def backlog(self) -> int:
        return len(self._unsubmitted)

    def track(self, job: Tracked) -> None:
        self._jobs[job.name] = job

    def forget(self, job: Tracked) -> None:
        self._jobs.pop(job.name, None)
        self.withhold(job)
        # The end of a job may have made room for another.
        for hold in self._holds.values():
            if hold.jobs:
                hold.until = min(hold.until, time.monotonic() + _SHORTEST_HOLD)
        self._plan()

    def submit(self, job: Tracked) -> None:
        if (hold := self._holds.get(job.kind)) and hold.jobs:
            hold.jobs[job] = None
            job.hear_deferred(hold.words)
        else:
            self._unsubmitted[job] = None
        self._plan()

    def withhold(self, job: Tracked) -> None:
        self._unsubmitted.pop(job, None)
        if hold := self._holds.get(job.kind):
            hold.jobs.pop(job, None)
            if not hold.jobs:
                del self._holds[job.kind]

    def cancel(self, name: str) -> None:
        self._unwanted.add(name)
        self.ask_soon()

    def ask_soon(self) -> None:
        """Has the queue listed as soon as may be, and then again after ever longer pauses."""
        self._ask_at(self._queried_at + _QUICKEST_QUERY / 2)

    def ask_when_free(self) -> None:
        """Does as `ask_soon` does, but lets the submissions that are waiting go first."""
        self._is_listing_wanted = True
        self._plan()

    def _ask_at(self, moment: float) -> None:
        self._interval = _QUICKEST_QUERY
        self._query_at = min(self._query_at, moment)
        self._plan()

    def _plan(self) -> None:
        if not (self._jobs or self._unwanted):
            self._timer.cancel()
            self._query_at, self.trouble, self._is_listing_wanted = math.inf, None, False
        elif not self._is_calling:
            has_work = self._to_cancel or (self._unsubmitted and not self.trouble)
            if self._is_listing_wanted and not has_work:
                self._query_at = min(self._query_at, self._queried_at + _GAP)
            holds = [] if self.trouble else [hold.until for hold in self._holds.values() if hold.jobs]
            wanted_at = -math.inf if has_work else min([self._query_at, *holds])
            due = max(self._called_at + _GAP, self._pace.next_call_at, wanted_at)
            self._timer.set(min(max(due - time.monotonic(), 0), _SLOWEST_QUERY))

    def _make_next_call(self) -> None:
        self._lift_holds()
        if time.monotonic() < self._pace.next_call_at:
            self._plan()
        elif self._to_cancel:
            self._make(
                SlurmCall(commands.scancel(os.getuid(), list(self._to_cancel))), self._take_cancellation
            )
        elif not (self._config or self.trouble):
            self._make(SlurmCall(commands.SHOW_CONFIG), self._take_config)
        elif self._unsubmitted and self._config and not self.trouble and time.monotonic() < self._query_at:
            del self._unsubmitted[job := next(iter(self._unsubmitted))]
            self._make(job.submission(self._config), partial(self._take_submission, job))
        else:
            # A wish that comes during the call gets another, since this listing may be older than its cause.
            self._query_at, self._is_listing_wanted = math.inf, False
            self._make(SlurmCall(commands.squeue(os.getuid())), partial(self._take_queue, time.monotonic()))

    def _lift_holds(self) -> None:
        for hold in self._holds.values():
            if hold.jobs and hold.until <= time.monotonic():
                self._unsubmitted, hold.jobs = hold.jobs | self._unsubmitted, {}

    def _hold(self, refused: Tracked, words: str) -> None:
        hold = self._holds.setdefault(refused.kind, _Hold())
        hold.words, hold.length = words, min(2 * hold.length, _LONGEST_HOLD)
        hold.until = time.monotonic() + hold.length
        alike = [job for job in self._unsubmitted if job.kind == refused.kind]
        for job in [refused, *alike] if self._jobs.get(refused.name) is refused else alike:
            self._unsubmitted.pop(job, None)
            hold.jobs[job] = None
        # A job that was killed meanwhile leaves the hold, and would delete one that is still empty.
        for job in list(hold.jobs):
            job.hear_deferred(words)

    def _make(self, command: SlurmCall, take: Callable[[SlurmReply], None]) -> None:
        def done(outcome: SlurmReply) -> None:
            self._called_at = time.monotonic()
            try:
                take(outcome)
            finally:
                self._is_calling = False
                self._plan()

        self._is_calling = True
        # This counts from the start, so that a cluster that does not answer holds up no other.
        self._pace.next_call_at = time.monotonic() + _GAP
        self._call(command, done)

    def _take_config(self, outcome: SlurmReply) -> None:
        self._config_tries += 1
        if not outcome.exit_code or outcome.is_refusal or self._config_tries >= _CONFIG_TRIES:
            self._config = commands.read_config(outcome.output)
        elif outcome.exit_code > 0:
            self._note_trouble(outcome)
            self.ask_soon()

    def _take_submission(self, job: Tracked, outcome: SlurmReply) -> None:
        if outcome.is_deferral:
            job.hear_submitted(outcome)
            self._hold(job, outcome.words)
            return
        if commands.read_job_id(outcome):
            self._holds.pop(job.kind, None)
            self._ask_at(time.monotonic() + (_QUERY_AMID_SUBMISSIONS if self.backlog else _QUICKEST_QUERY))
        else:
            # Slurm may have the job all the same.
            self._query_at = min(self._query_at, self._queried_at + self._interval / 2)
        job.hear_submitted(outcome)

    def _take_queue(self, asked_at: float, outcome: SlurmReply) -> None:
        self._queried_at = time.monotonic()
        # A query takes the turn of a submission, so it is made less often while those are waiting.
        is_submitting = self.backlog and not outcome.exit_code
        pause = max(self._interval, _QUERY_AMID_SUBMISSIONS) if is_submitting else self._interval
        self._query_at = min(self._query_at, self._queried_at + pause)
        self._interval = min(2 * self._interval, _SLOWEST_QUERY)
        if outcome.exit_code:
            self._note_trouble(outcome)
            return
        self.listed_at = asked_at
        self.trouble, queue = None, commands.read_queue(outcome.output)
        self._to_cancel = {
            entry.id: name for name in self._unwanted for entry in queue.get(name, []) if not entry.is_over
        }
        self._give_up_cancelling(self._unwanted - set(self._to_cancel.values()))
        for job in list(self._jobs.values()):
            job.hear_queue(queue.get(job.name, []), self._config or Config())

    def _take_cancellation(self, outcome: SlurmReply) -> None:
        names, self._to_cancel = set(self._to_cancel.values()), {}
        interval, query_at = self._interval, self._query_at
        self._give_up_cancelling(names)
        if outcome.exit_code:
            # The next listing shows which are left. It is not hastened, or a lasting failure would never back off.
            self._unwanted |= names
            self._interval, self._query_at = interval, query_at

    def _give_up_cancelling(self, names: set[str]) -> None:
        self._unwanted -= names
        for job in filter(None, map(self._jobs.get, names)):
            job.hear_cancelled()

    def _note_trouble(self, outcome: SlurmReply) -> None:
        self.trouble = outcome.words or f"its command exited with code {outcome.exit_code}"
        for job in list(self._jobs.values()):
            job.hear_trouble(self.trouble)
