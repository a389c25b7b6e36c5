"""Connects the worker of a Slurm job to the supervisor, through the mailbox in the task's directory."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace

from sup.protocol.files import Directory
from sup.protocol.log.format import is_segment_name
from sup.protocol.mailbox import Inbox, Mailbox
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Answer, Report, SlurmReport
from sup.worker.link import UnreadableOrder, UnreadableStart, typed_message
from sup.worker.system.disk import sync
from sup.worker.system.loop import Loop, Timer

_QUICKEST_LOOK = 0.1
_SLOWEST_LOOK = 1.0
# Earlier segments were closed long before the last of these was begun.
_SEGMENTS_IN_REPORT = 16

Receiver = Callable[[orders.Order | orders.Acknowledge | UnreadableOrder], None]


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
            job_id=os.environ.get("SLURM_JOB_ID"), node=os.environ.get("SLURMD_NODENAME"), segments=sizes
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
