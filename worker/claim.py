"""Holds one attempt's lock, and writes its start mark and its exit record."""

import os

from sup.protocol.files import Directory
from sup.protocol.messages.orders import Start
from sup.protocol.messages.reports import Mark, Report
from sup.protocol.taskfiles import History, TaskFiles
from sup.protocol.wire import WIRE_VERSION
from sup.worker.system.identity import BOOT, Identity
from sup.worker.system.loop import warn


class Claim:
    """Stands for a worker's right to run an attempt.

    Once the claim is taken, a file that cannot be written only brings a warning, since each report carries
    the same facts.
    """

    def __init__(self, order: Start) -> None:
        self.directory = Directory(order.directory)
        self.order = order
        self._files = TaskFiles(self.directory, order.attempt)
        self._lock: int | None = None
        self.may_record = False
        self.has_record = False

    def take(self, worker: Identity) -> bool:
        """Takes the task's lock and the start mark. Returns False if another worker has either."""
        try:
            self.directory.hold()
        except FileNotFoundError:
            os.makedirs(self.directory.path, exist_ok=True)
            self.directory.hold()
        history = History(self.directory)
        if not self._lock_task() or history.has_attempt_after(self.order.attempt) or not self._files.claim():
            return False
        self.may_record = True
        if self.order.attempt > 1:
            history.prune()
        # The room comes first, so that a start which fails for lack of it never looks lost.
        self._files.reserve_record()
        mark = Mark(worker=worker, boot=BOOT, wire_version=WIRE_VERSION, directory=self._files.directory_id())
        self._files.add_to_mark(mark)
        return True

    def _lock_task(self) -> bool:
        self._lock = self._files.lock()
        # The lock alone keeps other workers out, so even a failure to make the mark may be recorded.
        self.may_record = self._lock is not None
        return self.may_record

    def add_to_mark(self, mark: Mark) -> None:
        try:
            self._files.add_to_mark(mark)
        except OSError as error:
            warn(f"cannot add to the start mark in {self.directory.path}: {error}")

    def write_record(self, report: Report) -> None:
        if not self.may_record:
            return
        try:
            try:
                self._files.write_record(report)
            except FileNotFoundError:
                self._files.reserve_record()  # The first room has been deleted.
                self._files.write_record(report)
            self.has_record = True
        except OSError as error:
            warn(f"cannot write the exit record in {self.directory.path}: {error}")

    def release(self) -> None:
        lock, self._lock, self.may_record = self._lock, None, False
        if lock is not None:
            os.close(lock)
        self.directory.release()
