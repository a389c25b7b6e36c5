"""Runs one attempt inside a Slurm job, and sees to what differs from a worker on the supervisor's machine.

It takes no lock, it ends leftovers, and it writes the exit record last of all. Above all it must not be misled when
Slurm ends the job: Slurm sends SIGCONT and then SIGTERM to every process, and the task may exit with 0 before the
worker has its own SIGTERM.
"""

import math
import os
import signal
import time
from dataclasses import replace
from functools import partial
from typing import assert_never

from sup.protocol.files import Directory
from sup.protocol.lifecycle import Reason
from sup.protocol.messages import orders, reports
from sup.protocol.messages.reports import Report
from sup.worker.attempt import Attempt, WorkerProcess
from sup.worker.channel import Outcome
from sup.worker.claim import Claim
from sup.worker.fitness import Fitness
from sup.worker.slurm.link import MailboxLink
from sup.worker.slurm.steps import StepWatch
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.tree import Tree

_HEARTBEAT = 20.0
_OUTPUT_DELAY = 0.25
# For this long after a SIGCONT, the end of the task may be Slurm's doing.
_WARNING_LASTS = 30.0
_SIGTERM_PATIENCE = 2.0
# This much of the time between Slurm's SIGTERM and its SIGKILL is kept for ending the tree and writing the record.
_TIME_TO_FINISH = 3.0
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_ENDED_BY_SLURM = Outcome(Reason.REQUESTED, "killed by Slurm")


class _JobClaim(Claim):
    """Relies on the start mark alone, since a lock may not reach other hosts. It holds the exit record back."""

    record: Report | None = None

    def _lock_task(self) -> bool:
        return True

    def write_record(self, report: Report) -> None:
        self.record = report if self.may_record else None

    def publish(self, record: Report) -> None:
        self.directory.hold()
        self.may_record = True
        super().write_record(record)


class SlurmWorker:
    """Stands between an attempt and the mailbox. `kill_wait` is the time between Slurm's SIGTERM and its SIGKILL."""

    def __init__(self, loop: Loop, order: orders.Start, kill_wait: float) -> None:
        self._loop = loop
        self._grace = min(order.spec.grace_period, max(kill_wait - _TIME_TO_FINISH, 0))
        self._signalled_at = -math.inf
        self._is_terminated = False
        self._is_end_in_doubt: bool | None = None
        self._latest: Report | None = None
        self._claim = _JobClaim(order)
        home = os.path.dirname(os.path.dirname(order.directory))
        process = WorkerProcess(home, Identity.of(os.getpid()), linux.become_subreaper(), Fitness())
        self._attempt = Attempt(loop, self, process, self._claim, self._done)
        self._link = MailboxLink(loop, Directory(order.directory), order.attempt, self._attempt.receive)
        self._steps = StepWatch(loop, Tree(home, order.token, process.identity))
        self._next_report = Timer(loop, self._attempt.report_now)
        self._leaving = Timer(loop, self._leave)
        loop.on_fault = self._attempt.fail
        loop.on_signal(signal.SIGCHLD, self._attempt.check_child)
        loop.on_signal(signal.SIGTERM, self._terminate)
        for number in _PASSED_ON:
            loop.on_signal(number, partial(self._pass_on, number))
        # These do not go through the loop, which may tell of the task's end first.
        signal.signal(signal.SIGCONT, self._note_signal)
        signal.signal(signal.SIGTERM, self._note_signal)

    def start(self) -> None:
        self._attempt.start()

    def send(self, message: reports.WorkerMessage) -> None:
        """Takes what the attempt has to tell the supervisor."""
        match message:
            case reports.StateChanged(report):
                self._take_report(report)
            case reports.OrderAnswered(_, order_id, answer):
                self._link.post_answer(order_id, answer)
                self._next_report.set_within(0)
            case reports.LogGrew():
                self._next_report.set_within(_OUTPUT_DELAY)
            case reports.SpareReady():
                pass
            case _:
                assert_never(message)

    def _take_report(self, report: Report) -> None:
        self._latest = report
        if not report.ending:
            self._link.post_report(report)
            self._next_report.set(_HEARTBEAT)
            self._attempt.receive(orders.Watch(report.log_end or 0))
            return
        if self._is_end_in_doubt is None:
            is_warned = self._is_terminated or time.monotonic() - self._signalled_at < _WARNING_LASTS
            # Slurm may have ended the job's steps on another node, and not have reached this one yet.
            self._is_end_in_doubt = is_warned or self._steps.has_steps
        if report.final:
            self._done()
        else:
            # Leftovers would keep the allocation. The attempt has its outcome already, so this one is not used.
            self._loop.later(0, partial(self._attempt.stop, _ENDED_BY_SLURM))

    def _pass_on(self, number: int) -> None:
        """Gives the task a signal that was meant for the batch script, as by `--signal=B:USR1@60`."""
        if self._latest and self._latest.main and not self._latest.ending:
            Identity(*self._latest.main).send(number)

    def _note_signal(self, number: int, _: object) -> None:
        self._signalled_at = time.monotonic()
        self._is_terminated |= number == signal.SIGTERM

    def _terminate(self) -> None:
        self._attempt.stop(_ENDED_BY_SLURM, self._grace)
        if self._leaving.deadline is not None:
            self._leave()

    def _done(self) -> None:
        self._attempt.close()
        self._next_report.cancel()
        self._leaving.set_within(
            _SIGTERM_PATIENCE if self._is_end_in_doubt and not self._is_terminated else 0
        )

    def _leave(self) -> None:
        """Writes the exit record, unless another job had the attempt, and exits much as the task did."""
        code = 1
        try:
            if (record := self._claim.record) and record.ending:
                self._publish(record)
                code = record.ending.exit_code or int(record.ending.reason != Reason.EXIT)
        finally:
            os._exit(code)

    def _publish(self, record: Report) -> None:
        last = self._latest if self._latest and self._latest.final else record
        record = self._link.with_synced_log(
            replace(last, answers=record.answers, final=True, is_reusable=False)
        )
        assert record.slurm
        record.slurm.was_ended_by_slurm = self._is_terminated and self._is_end_in_doubt is not False
        record.slurm.has_steps = self._steps.has_steps
        self._claim.publish(record)
