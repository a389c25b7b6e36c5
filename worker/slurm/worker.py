"""Runs one attempt inside a Slurm job, and sees to what differs from a worker on the supervisor's machine.

It takes no lock, it ends leftovers, and it writes the exit record last of all. Above all it must not be misled when
Slurm ends the job: Slurm sends SIGCONT and then SIGTERM to every process, and the task may exit with 0 before the
worker has its own SIGTERM.
"""

import contextlib
import math
import os
import re
import signal
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import assert_never

from sup.protocol.files import Directory, sync
from sup.protocol.log.format import is_segment_name
from sup.protocol.messages import orders, reports
from sup.protocol.messages.reports import RECORDED_LINE, Answer, Report, SlurmReport
from sup.protocol.sbatch import Option
from sup.protocol.slurm_request import WARNING_FOR_RANKS, SlurmRequest
from sup.protocol.task import Reason
from sup.protocol.taskfiles import Inbox, Mailbox
from sup.worker.attempt import Attempt, WorkerProcess
from sup.worker.channel import Outcome
from sup.worker.claim import Claim
from sup.worker.fitness import Fitness
from sup.worker.link import UnreadableOrder, UnreadableStart, typed_message
from sup.worker.slurm.steps import Steps, names_srun
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import Process
from sup.worker.system.tree import Tree

_QUICKEST_LOOK = 0.1
_SLOWEST_LOOK = 1.0
# Earlier segments were closed long before the last of these was begun.
_SEGMENTS_IN_REPORT = 16

Receiver = Callable[[orders.Order | orders.Acknowledge | UnreadableOrder], None]
_HEARTBEAT = 20.0
_OUTPUT_DELAY = 0.25
# For this long after a SIGCONT, the end of the task may be Slurm's doing.
_WARNING_LASTS = 30.0
_SIGTERM_PATIENCE = 2.0
# This much of the time between Slurm's SIGTERM and its SIGKILL is kept for ending the tree and writing the record.
_TIME_TO_FINISH = 3.0
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_ENDED_BY_SLURM = Outcome(Reason.REQUESTED, "killed by Slurm")
# These name the job and its devices, so not even `--env` may change them.
_SLURMS_OWN = re.compile(r"SLURM.*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
# Slurm knows a task of an array as an array of one.
_OF_WHOLE_ARRAY = re.compile(r"SLURM_ARRAY_TASK_(COUNT|MIN|MAX|STEP)")
# The shell and the Python that started the worker have set these.
_INCIDENTAL = ("_", "LC_CTYPE", "OLDPWD", "PWD", "SHLVL")


class MailboxLink:
    """Polls for orders, and keeps the latest report in the mailbox, together with the answers that are awaited."""

    def __init__(self, loop: Loop, directory: Directory, attempt: int, on_message: Receiver) -> None:
        self._directory = directory
        self._mailbox = Mailbox(directory, attempt)
        self._on_message = on_message
        self._inbox = Inbox()
        self._answers: dict[str, Answer] = {}
        self._report: Report | None = None
        self._is_unsent = False
        self._synced: dict[str, int] = {}
        self._interval = _QUICKEST_LOOK
        self._looking = Timer(loop, self._look)
        self._sending = Timer(loop, self._send)
        self._looking.set(0)

    def post_report(self, report: Report) -> None:
        self._report, self._is_unsent = report, True
        self._sending.set_within(0)

    def post_answer(self, order_id: str, answer: Answer) -> None:
        """Keeps the answer for the next report."""
        self._answers[order_id] = answer

    def with_synced_log(self, report: Report) -> Report:
        """Sends the log to the file server, and adds the sizes by which another host can tell that it has all of it."""
        sizes = {}
        for name in sorted(filter(is_segment_name, self._directory.names()))[-_SEGMENTS_IN_REPORT:]:
            # Output that cannot be synced is not promised, and readers then find a gap.
            with contextlib.suppress(OSError), self._directory.open(name, "rb") as file:
                if (size := os.fstat(file.fileno()).st_size) != self._synced.get(name):
                    sync(file.fileno())
                sizes[name] = size
        self._synced = sizes
        job = SlurmReport(
            job_id=os.environ.get("SLURM_JOB_ID"),
            node=os.environ.get("SLURMD_NODENAME"),
            segments=sizes,
            restarts=int(os.environ.get("SLURM_RESTART_COUNT", 0)),
        )
        return replace(report, slurm=job)

    def _send(self) -> None:
        # A file server that is away, or full, is tried again at each look.
        with contextlib.suppress(OSError):
            if self._report:
                report = self.with_synced_log(replace(self._report, answers=self._answers))
                self._mailbox.write(self._mailbox.report, report)
            self._is_unsent = False

    def _look(self) -> None:
        self._interval = min(2 * self._interval, _SLOWEST_LOOK)
        self._looking.set(self._interval)
        if self._is_unsent:
            self._sending.set_within(0)
        inbox = None
        with contextlib.suppress(OSError):
            inbox = self._mailbox.read_inbox() if self._mailbox.inbox in self._mailbox.names() else None
        if inbox and inbox != self._inbox:
            self._inbox, self._interval = inbox, _QUICKEST_LOOK
            self._looking.set(_QUICKEST_LOOK)
            self._take(inbox)

    def _take(self, inbox: Inbox) -> None:
        """Passes on every order. One that was carried out before is only answered again."""
        self._answers = {}
        if inbox.acknowledged:
            self._on_message(orders.Acknowledge(inbox.acknowledged))
        for message in map(typed_message, inbox.orders):
            if message and not isinstance(message, orders.Notice | UnreadableStart):
                self._on_message(message)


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
        self._request = SlurmRequest(list(map(Option, order.spec.sbatch or ())))
        self._passed_on_at: dict[int, float] = {}
        self._is_end_in_doubt: bool | None = None
        self._latest: Report | None = None
        self._claim = _JobClaim(order)
        home = os.path.dirname(os.path.dirname(order.directory))
        process = WorkerProcess(
            home, Identity.of(os.getpid()), linux.become_subreaper(), Fitness(), forward=self._forward
        )
        self._attempt = Attempt(loop, self, process, self._claim, self._done)
        self._link = MailboxLink(loop, Directory(order.directory), order.attempt, self._attempt.receive)
        self._steps = Steps(loop, Tree(home, order.token, process.identity))
        self._names_srun = names_srun(order.spec, order.environment)
        self._next_report = Timer(loop, self._attempt.report_now)
        self._leaving = Timer(loop, self._leave)
        loop.on_fault = self._attempt.fail
        loop.on_signal(signal.SIGCHLD, self._attempt.check_child)
        loop.on_signal(signal.SIGTERM, self._terminate)
        for number in _PASSED_ON:
            loop.on_signal(number, partial(self._pass_on, number))
        if warning := self._request.warning_for_ranks:
            loop.on_signal(WARNING_FOR_RANKS, partial(self._warn_ranks, warning))
        # These do not go through the loop, which may tell of the task's end first.
        signal.signal(signal.SIGCONT, self._note_signal)
        signal.signal(signal.SIGTERM, self._note_signal)

    def start(self, refusal: str | None) -> None:
        if refusal:
            self._attempt.refuse(refusal)
        else:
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

    @property
    def _may_have_steps(self) -> bool:
        """An `srun` that began only just before the end has not been seen."""
        return self._steps.has_steps or self._names_srun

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
            self._is_end_in_doubt = is_warned or self._may_have_steps
        if report.final:
            self._done()
        else:
            # Leftovers would keep the allocation. The attempt has its outcome already, so this one is not used.
            self._loop.later(0, partial(self._attempt.stop, _ENDED_BY_SLURM))

    def _pass_on(self, number: int) -> None:
        """Gives the task a signal that was meant for the batch script, as by `--signal=B:USR1@60`."""
        if self._latest and self._latest.main and not self._latest.ending:
            self._passed_on_at[number] = time.monotonic()
            Identity(*self._latest.main).send(number)

    def _warn_ranks(self, number: int) -> None:
        if self._latest and not self._latest.ending and self._steps.warn(number):
            self._passed_on_at[number] = time.monotonic()

    def _forward(self, number: int, processes: list[Process]) -> list[Identity]:
        # A job that Slurm is ending has had its signal everywhere.
        return [] if self._is_terminated else self._steps.stop(number, processes)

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
        record.slurm.was_warned = any(
            self._request.is_warning(number, time.monotonic() - at)
            for number, at in self._passed_on_at.items()
        )
        record.slurm.has_steps = self._may_have_steps
        self._claim.publish(record)
        with contextlib.suppress(OSError):
            os.write(2, f"{RECORDED_LINE}\n".encode())


def job_environment(
    stored: Mapping[str, str], given: Mapping[str, str], node: Mapping[str, str], passed: Collection[str]
) -> dict[str, str]:
    """Gives the task's variables. `given` are those of `--env`, and `passed` names those that sup gave the worker."""
    added = {name: value for name, value in node.items() if name not in passed and name not in _INCIDENTAL}
    if added.get("TMPDIR") == "/tmp" and "TMPDIR" in stored:
        del added["TMPDIR"]  # Slurm has only filled this in because it was not told of the user's own.
    if "SLURM_JOB_ID" in stored:
        # The task was queued from inside another job, whose size `srun` would take for this one's.
        stored = {
            name: value for name, value in stored.items() if name in passed or not _SLURMS_OWN.fullmatch(name)
        }
    kept = {name: value for name, value in added.items() if name not in given or _SLURMS_OWN.fullmatch(name)}
    return {
        **stored,
        **kept,
        **{name: value for name, value in given.items() if _OF_WHOLE_ARRAY.fullmatch(name)},
    }
