"""Reads what the worker of a Slurm job has written, as far as this host can see all of it, and leaves it orders."""

import contextlib
import os
import time

from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.log.format import SETTLED_FILE, pack_end
from sup.protocol.log.reader import StoredLog, end_of
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Mark, Report
from sup.protocol.taskfiles import History, Inbox, Mailbox, TaskFiles
from sup.supervisor.daemon.runners.local.directories import is_old
from sup.supervisor.daemon.runners.slurm.endings import FILE_PATIENCE

_OUTPUT_TAIL = 4096
_OUTPUT = "slurm."


class JobFiles:
    """Stands for one attempt's files. A disk that cannot be read proves nothing, and raises OSError."""

    def __init__(self, path: str, attempt: int, name: str) -> None:
        self.path = path
        self.name = name
        self._output = f"{_OUTPUT}{attempt}.{name}"
        self._attempt = attempt
        self._directory = Directory(path)
        self._files = TaskFiles(self._directory, attempt)
        self._mailbox = Mailbox(self._directory, attempt)
        self._posted = Inbox()
        self._count = 0
        # This report is held back until the output that came before it can be seen.
        self._early: Report | None = None
        self._early_since = 0.0
        self.settled = 0
        self.is_claimed = False
        self.changed_at = time.monotonic()  # The worker last showed a sign of life then.

    @property
    def output_path(self) -> str:
        return os.path.join(self.path, self._output)

    @property
    def is_catching_up(self) -> bool:
        return self._early is not None

    def prepare(self, start: orders.Start) -> None:
        """Leaves all that the worker needs, which includes the environment that Slurm is not to see."""
        self._mailbox.delete(*self._outputs(), SETTLED_FILE)
        self._settle(end_of(StoredLog(self.path, start.log_end)).position)
        self._mailbox.write(self._mailbox.start, start)

    def _outputs(self) -> list[str]:
        return [name for name in self._mailbox.names() if name.startswith(_OUTPUT)]

    def prepared(self) -> orders.Start | None:
        """Gives what the job was told. In a copy of the home, that names another directory than this."""
        return self._mailbox.read_start()

    def is_marked(self) -> bool:
        return self._files.read_mark() is not None

    def has_old_worker(self) -> bool:
        return is_old(self._files.read_mark())

    def prepared_at(self) -> float:
        return os.path.getmtime(os.path.join(self.path, self._mailbox.start))

    def post(self, inbox: Inbox) -> None:
        if inbox != self._posted:
            self._mailbox.write(self._mailbox.inbox, inbox)
            self._posted = inbox

    def bar(self) -> bool:
        """Takes the start mark, and says whether it is now certain that the attempt never runs.

        An exclusive create asks the file server, so this holds even while the worker's mark cannot be seen from here.
        """
        with contextlib.suppress(OSError, SupError):
            if self._files.claim():
                with contextlib.suppress(OSError):
                    self._files.add_to_mark(Mark(is_barred=True))
                History(self._directory).prune()
                return True
            self.is_claimed = True
            return bool((mark := self._files.read_mark()) and mark.is_barred)
        return False

    def next_report(self) -> Report | None:
        """Gives the worker's latest report or its exit record, if that is new and the log has caught up with it."""
        try:
            names = self._mailbox.names()
        except FileNotFoundError:
            return None
        self.is_claimed |= f"started.{self._attempt}" in names
        latest = self._files.read_record() if f"exit.{self._attempt}" in names else None
        latest = latest or (self._mailbox.read_report() if self._mailbox.report in names else None)
        if latest and latest.count > self._count:
            self._count, self.changed_at, self.is_claimed = latest.count, time.monotonic(), True
            # A newer report does not displace one that waits, or a steady flood would hold all of them back.
            if not self._early or latest.ending or self._is_visible(latest, latest):
                self._early, self._early_since = latest, time.monotonic()
        if not (report := self._early):
            return None
        if not self._is_visible(report, latest) and time.monotonic() - self._early_since < FILE_PATIENCE:
            return None
        self._early, self._early_since = (
            latest if latest and latest.count > report.count else None,
            time.monotonic(),
        )
        self._settle(report.log_end or 0)
        return report

    def _is_visible(self, report: Report, latest: Report | None) -> bool:
        kept = latest.slurm.segments if latest and latest.slurm else {}
        for name, size in report.slurm.segments.items() if report.slurm else ():
            try:
                # NFS gives a fresh size only for a file that has just been opened.
                with self._directory.open(name, "rb") as file:
                    if os.fstat(file.fileno()).st_size < size:
                        return False
            except FileNotFoundError:
                if name in kept:  # Otherwise the cap has deleted it since.
                    return False
        return True

    def _settle(self, position: int) -> None:
        self.settled = max(self.settled, position)
        # On a full disk readers fall back on the position in the row.
        with contextlib.suppress(OSError):
            descriptor = self._directory.open_descriptor(SETTLED_FILE, os.O_WRONLY | os.O_CREAT)
            try:
                os.pwrite(descriptor, pack_end(self.settled), 0)
            finally:
                os.close(descriptor)

    def slurm_output(self) -> str:
        """Gives the end of what Slurm and the worker have written to the job's own output."""
        # A job of release 0.2 has the second name.
        for name in (self._output, f"{_OUTPUT}{self._attempt}"):
            with contextlib.suppress(OSError), self._directory.open(name, "rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _OUTPUT_TAIL, 0))
                return file.read().decode(errors="replace")
        return ""

    def clear(self, last_order: orders.Stop | None) -> None:
        """Deletes what was needed only while the job ran. A job that may still run is left an order to stop."""
        mailbox = self._mailbox
        mailbox.delete(SETTLED_FILE, mailbox.start, mailbox.report, mailbox.inbox)
        if last_order:
            with contextlib.suppress(OSError):
                mailbox.write(mailbox.inbox, Inbox([last_order]))
