"""Follows one attempt from `sbatch` to its end. Its files give the outcome, and Slurm only explains it."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.home import Home
from sup.protocol.launch import python_variables
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Ending, Report
from sup.protocol.slurm_request import SlurmRequest
from sup.protocol.task import Reason
from sup.protocol.taskfiles import Inbox
from sup.protocol.why import Cause, Why, detail_of
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.old_workers import NeedWatch
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import SlurmJob
from sup.supervisor.daemon.runners.slurm import commands, endings
from sup.supervisor.daemon.runners.slurm.commands import Config, Entry, SlurmCall, SlurmReply
from sup.supervisor.daemon.runners.slurm.controller import Controller
from sup.supervisor.daemon.runners.slurm.files import JobFiles
from sup.supervisor.daemon.store.table import Table

_MOST = 5
_ORDERS_IN_FLIGHT = 16
# `sup run` waits for the answer of `sbatch` unless more tasks than this are ahead.
_SHORT_BACKLOG = 2
# This long past the grace period a stop also goes through Slurm, and after the second time it counts as unconfirmed.
_MAILBOX_PATIENCE = 15.0
_STOP_PATIENCE = 45.0


@dataclass
class Submissions:
    """An attempt may be submitted several times, since the start mark makes a double harmless."""

    count: int = 0
    may_be_in_slurm: bool = False
    refusal: str | None = None
    # Slurm knew of the job at this time on the wall clock. A job that is taken over starts with its file's time.
    known_at: float | None = None

    def note_failure(self, outcome: SlurmReply) -> None:
        """Takes a call that gave no job id. It is a refusal if Slurm gave a lasting reason, or keeps giving none."""
        if outcome.is_deferral:
            self.count -= 1
        elif outcome.is_refusal:
            self.refusal = outcome.words
        elif not outcome.words and self.count >= _MOST:
            self.refusal = f"sbatch exited with code {outcome.exit_code}, and gave no job id"

    def is_another_due(self, had_id: bool, now: float, config: Config) -> bool:
        """Says whether a pending job that Slurm does not list is to be submitted again."""
        was_prepared = self.count > 0 or self.known_at is not None
        if self.refusal or not was_prepared:
            return False
        if not had_id:
            return True
        # A job that has ended is listed for some time. If it is missing sooner, a crash of the controller has lost it.
        unseen_for = math.inf if self.known_at is None else now - self.known_at
        return unseen_for < config.min_job_age and self.count < _MOST


class Job:
    """Applies what it learns to the task's row. `on_end` is called once that no longer needs it."""

    def __init__(
        self,
        home: Home,
        table: Table,
        controller: Controller,
        row: Row,
        files: JobFiles,
        request: SlurmRequest,
        variables: dict[str, str],
        on_end: Callable[[], None],
    ) -> None:
        self._home, self._table = home, table
        self._controller = controller
        self._row = row
        self._files = files
        self._variables = variables
        self._on_end = on_end
        self._request = request
        self.name = files.name
        self.kind = tuple(option.word for option in request.options if option.name != "array")
        self._submissions = Submissions()
        self._entry: Entry | None = None  # The last listing said this of the job.
        self._listed_at = -math.inf  # That listing was asked for then.
        self._restarts: int | None = None  # Slurm had requeued the job so often when its worker began.
        self._over_since = math.inf  # Slurm has listed the job as ended, or not at all, since then.
        self._record: Report | None = None
        self._record_at = 0.0  # The wait for Slurm's word on that record began then.
        self._stop: orders.Stop | None = None
        self._stop_due = math.inf
        self._is_barred = False  # A kill has taken the start mark, and only `scancel` is left to do.
        self._is_cancelling = False  # The worker has not obeyed a stop, so Slurm has been asked too.
        self._has_double = False  # A job of this name waits, such as a requeued one, and would run nothing.
        self._is_foreign = False
        self._has_ended = False
        self._disk_trouble: str | None = None
        self._needs = NeedWatch(table, row)
        self._is_worker_known = False
        controller.track(self)

    # Submitting

    def submit(self) -> None:
        self._submissions.may_be_in_slurm = False
        if self._controller.trouble:
            self.hear_trouble(self._controller.trouble)
        elif self._controller.backlog > _SHORT_BACKLOG or self._submissions.count:
            self._show(id=None, why=Why(Cause.SUBMISSION))
        self._controller.submit(self)

    def take_over(self, is_foreign: bool) -> None:
        """Follows a job that an earlier supervisor may have submitted. A foreign one is another home's."""
        self._submissions.may_be_in_slurm, self._is_foreign = True, is_foreign
        with contextlib.suppress(OSError):
            self._submissions.known_at = self._files.prepared_at()
        self._controller.ask_soon()

    def submission(self, config: Config) -> SlurmCall:
        row, own = self._row, python_variables()
        self._submissions.count += 1
        self._submissions.may_be_in_slurm = True
        worker = [sys.executable, "-P", "-X", "utf8", "-m", "sup.worker.slurm", self._files.path]
        worker += [str(row.state.attempt), f"{config.kill_wait:g}", *(own | self._variables)]
        directory = row.spec.working_directory
        return SlurmCall(
            commands.sbatch(
                self._request.with_relayed_warning().words_for(row.spec), self.name, self._files.output_path
            ),
            commands.script(worker, own),
            directory if os.access(f"{directory}/.", os.X_OK) else "/",
            self._variables,
            row.spec,
        )

    def hear_submitted(self, outcome: SlurmReply) -> None:
        # A slow reply can come after the worker's first report, or even once the row is at its next attempt.
        if self._has_ended or not self._row.is_pending:
            return
        if id := commands.read_job_id(outcome):
            self._submissions.known_at = time.time()
            self._show(id=id, why=Why(Cause.SLURM_QUEUE))
            return
        self._submissions.note_failure(outcome)
        if self._submissions.refusal:
            self._controller.ask_soon()
        elif not outcome.is_deferral:
            self.hear_trouble(outcome.words or "sbatch gave no answer")

    def hear_deferred(self, words: str) -> None:
        if self._is_barred or not self._row.is_pending:
            self._controller.withhold(self)  # That happened during the call.
        else:
            self._submissions.may_be_in_slurm = False
            self._show(id=None, why=Why(Cause.SLURM_DEFERS, quote=words))

    def _show(self, **changes: Any) -> None:
        known = self._row.state.job or SlurmJob()
        if self._row.has_processes and (job := replace(known, **changes)) != self._row.state.job:
            self._table.apply(self._row, facts.JobChanged(job))

    # What Slurm says

    def hear_trouble(self, words: str) -> None:
        if self._is_barred:
            self.hear_cancelled()  # It can never run, and the controller goes on trying to cancel it.
        elif self._row.is_pending or self._record:
            self._show(why=Why(Cause.SLURM_SILENT, quote=words))
        if self._record and not self._stop:
            self._record_at = time.monotonic()

    def hear_queue(self, entries: list[Entry], config: Config) -> None:
        if not self._submissions.may_be_in_slurm or self._is_barred:
            return
        if not self.look():
            return
        entry = self._entry = self._own_entry(entries)
        self._listed_at = self._controller.listed_at
        self._has_double = self._files.is_claimed and any(each.is_waiting for each in entries)
        if entry:
            self._submissions.known_at = time.time()
        if entry and self._restarts is not None and entry.restarts > self._restarts:
            self._has_double = True
            # Until then its node is still ending it, and may yet say why.
            if entry.state != "COMPLETING":
                self._over_since = min(self._over_since, time.monotonic())
            self._conclude()
            return
        if entry and entry.has_failed_launch:
            self._has_double = True
        elif entry and not entry.is_over:
            # Slurm also lists some of the jobs that it has refused, but as ended.
            self._over_since, self._submissions.refusal = math.inf, None
            is_suspended = entry.state in ("SUSPENDED", "STOPPED")
            if self._row.is_pending:
                self._show(id=entry.id, why=endings.why_pending(entry))
            else:
                self._show(why=Why(Cause.SUSPENDED) if is_suspended else None)
                self._conclude()
            return
        if not entry and self._is_to_be_submitted_again(config):
            self.submit()
            return
        self._over_since = min(self._over_since, time.monotonic())
        if entry and self._row.is_pending:
            self._show(id=entry.id)
        self._conclude()

    def _own_entry(self, entries: list[Entry]) -> Entry | None:
        """Picks the job that has claimed the attempt, or else one that still can."""
        known = self._row.state.job
        if known and known.node:
            return next((entry for entry in entries if entry.id == known.id), None)
        taken = [entry for entry in entries if not entry.was_refused or (known and entry.id == known.id)]
        return max(taken, key=lambda entry: (not entry.is_over, int(entry.id)), default=None)

    def _is_to_be_submitted_again(self, config: Config) -> bool:
        if not self._row.is_pending or self._files.is_claimed or self._is_foreign:
            return False
        known = self._row.state.job
        return self._submissions.is_another_due(bool(known and known.id), time.time(), config)

    # What the files say

    def look(self) -> bool:
        """Reads the files, and sees to all that is due. Gives False if the job has ended, or they cannot be read."""
        try:
            report = self._files.next_report()
            if report and not self._is_worker_known:
                self._meet_worker(report)
            self._disk_trouble = None
        except (OSError, SupError) as error:
            self._disk_trouble = f"cannot tell what became of {self._row.id}: {error}"
            self._over_since = math.inf
            self._press_stop()
            return False
        if report:
            self._take_report(report)
        if self._row.has_old_worker:
            self._needs.look(time.monotonic())
        self._press_stop()
        return not self._conclude()

    def _meet_worker(self, report: Report) -> None:
        """Keeps from a worker of another release all orders but a stop and a thaw, which are as old as the mailbox."""
        if self._files.has_old_worker():
            self._table.apply(self._row, facts.Claimed(report.worker, report.main, report.started_at))
            self._table.apply(self._row, facts.FoundOld())
        self._is_worker_known = True

    def _take_report(self, report: Report) -> None:
        if report.slurm:
            known = self._row.state.job
            why = known.why if known and known.node else None
            self._submissions.may_be_in_slurm = True
            self._restarts = report.slurm.restarts
            self._controller.withhold(self)
            self._show(id=report.slurm.job_id, node=report.slurm.node, why=why)
        if report.ending:
            self._record, self._record_at = report, time.monotonic()
            if endings.needs_slurms_word(report):
                self._controller.ask_soon()
            elif self._needs_listing(report) and not self._stop:
                self._controller.ask_when_free()
        else:
            self._table.apply(self._row, facts.Reported(report))

    def post_orders(self) -> None:
        stored, doing = self._row.state.orders, self._row.activity
        stops = [order for order in stored if isinstance(order, orders.Stop)]
        # The row keeps a pending job's other orders, so that a prompt can still be taken back.
        others = [] if self._row.is_pending else [order for order in stored if order not in stops]
        if not self._is_foreign:
            # What cannot be written now is tried again at the next look.
            with contextlib.suppress(OSError):
                self._files.post(
                    Inbox([*others[:_ORDERS_IN_FLIGHT], *stops], doing.acknowledged if doing else 0)
                )

    # Stopping

    def _note_stop(self) -> None:
        state = self._row.state
        stops = [order for order in state.orders if isinstance(order, orders.Stop)]
        # The worker may have answered the order already, under an earlier supervisor.
        stops += [orders.Stop("stop", state.stop.by, state.stop.grace)] if state.stop else []
        for stop in stops:
            self._stop = self._stop or stop
            # A second kill may shorten the grace period.
            self._stop_due = min(self._stop_due, time.monotonic() + stop.grace)

    def _press_stop(self) -> None:
        self._note_stop()
        if not self._stop or self._is_barred or self._is_foreign or self._record:
            return
        if self._row.is_pending and self._files.bar():
            self._is_barred = True
            self._controller.withhold(self)
            if self._submissions.may_be_in_slurm:
                self._controller.cancel(self.name)
            if self._controller.trouble or not self._submissions.may_be_in_slurm:
                self.hear_cancelled()
        elif not self._is_cancelling and time.monotonic() > self._stop_due + _MAILBOX_PATIENCE:
            self._is_cancelling = True
            self._controller.cancel(self.name)

    def hear_cancelled(self) -> None:
        if self._is_barred and self._stop:
            self._end(
                facts.NeverStarted(
                    Ending(Reason.REQUESTED, Why(Cause.KILLED, (self._stop.by,), " before it started"))
                )
            )
        elif self._is_cancelling:
            self._controller.ask_soon()

    def obstacle(self) -> SupError | None:
        row = self._row
        if self._is_foreign:
            cause = f"the job of {row.id} was submitted before this home was copied, moved or restored"
            job = self._entry.id if self._entry else f"--name {self.name}"
            remedy = f"use the home that submitted it, or end it with {self._home.advice(f'scancel {job}')}"
            return SupError(Code.FOREIGN_HOME, f"{cause}; {remedy}", row.task)
        if time.monotonic() > self._stop_due + _STOP_PATIENCE:
            cause = self._disk_trouble or self._controller.trouble or "its node does not answer"
            message = f"the kill of {row.id} is not confirmed: {cause}. It is stored, and takes effect later"
            return SupError(Code.HOST, message, row.task, may_take_effect=True)
        if self._disk_trouble:
            return SupError(Code.UNAVAILABLE, self._disk_trouble, row.task)
        is_silent = time.monotonic() - self._files.changed_at > endings.FILE_PATIENCE
        if is_silent and not (row.is_pending or self._record):
            cause = (
                detail_of(row.state.job.why if row.state.job else None) or "its node may be down or cut off"
            )
            return SupError(Code.UNAVAILABLE, f"the worker of {TASK} does not answer; {cause}", row.task)
        return None

    # Ending

    def _conclude(self) -> bool:
        """Ends the attempt if its outcome is certain by now, and says whether it has ended."""
        now, entry = time.monotonic(), self._entry
        killed = Ending(Reason.REQUESTED, Why(Cause.KILLED, (self._stop.by,))) if self._stop else None
        if not self._row.has_processes or self._is_barred:
            return not self._row.has_processes
        if record := self._record:
            return self._conclude_with(record, killed)
        if self._over_since == math.inf or self._files.is_catching_up:
            return False
        if self._row.is_pending and not self._is_foreign and self._files.bar():
            ending = endings.before_start(entry, self._files.slurm_output(), self._files.path)
            refusal = self._submissions.refusal
            self._end(facts.NeverStarted(Ending(Reason.START_FAILED, refusal) if refusal else ending))
        elif now - self._silent_since() > endings.patience(entry, self._files.slurm_output()):
            node = (self._row.state.job and self._row.state.job.node) or (entry and entry.nodes) or None
            stop = orders.Stop("lost", "sup, which had lost touch with it", self._row.spec.grace_period)
            self._end(facts.JobEnded(endings.without_record(entry, node, killed)), last_order=stop)
        else:
            return False
        return True

    def _conclude_with(self, record: Report, killed: Ending | None) -> bool:
        """Waits for as long as Slurm is silent about a record that it may overrule. Only a kill ends that wait."""
        is_open = self._over_since == math.inf
        is_in_doubt = is_open and self._needs_listing(record) and self._listed_at < self._record_at
        patience = endings.patience_for_word(record, self._entry, is_being_stopped=bool(killed))
        if (is_in_doubt and not killed) or (is_open and time.monotonic() - self._record_at < patience):
            return False
        ending = endings.with_record(
            record,
            self._entry,
            self._files.slurm_output(),
            killed,
            wants_requeue=bool(self._request.find("requeue")),
            heeds_warning=bool(self._request.find("signal")),
        )
        if killed and is_in_doubt and self._controller.trouble:
            ending = endings.overruled(ending, killed)
        self._end_with(record, ending)
        return True

    def _needs_listing(self, record: Report) -> bool:
        """A task may also exit just after `scontrol requeue`, before Slurm has sent any signal."""
        may_be_requeued = not self._request.find("no-requeue") and endings.may_follow_requeue(record)
        return may_be_requeued or endings.needs_slurms_word(record)

    def _silent_since(self) -> float:
        """A controller that has crashed may not know a job that runs on, so the worker's reports count for more."""
        return (
            self._over_since
            if endings.is_given_up(self._entry)
            else max(self._over_since, self._files.changed_at)
        )

    def _end_with(self, record: Report, ending: Ending) -> None:
        if ending.reason == Reason.LOST and ending != record.ending:
            self._end(facts.Reported(replace(record, ending=None)), facts.JobEnded(ending))
        else:
            gone = facts.Gone(record.leftovers, tuple(record.survivors))
            self._end(facts.Reported(replace(record, ending=ending)), gone)

    def _end(self, *last_facts: facts.Fact, last_order: orders.Stop | None = None) -> None:
        if (self._has_double or self._submissions.count > 1) and not self._is_barred:
            self._controller.cancel(self.name)  # A double may still be waiting in the queue.
        self._has_ended = True
        self._controller.forget(self)
        self._on_end()
        self._files.clear(last_order)
        for fact in last_facts:
            self._table.apply(self._row, fact)
