"""Follows a batch for `sup run --each -f`: prints each task's output as it ends, and then the outcome."""

import contextlib
import shlex
import sys
import threading
from collections import Counter
from typing import NoReturn

from sup.protocol.errors import Code, SupError
from sup.protocol.events import BatchEnded
from sup.protocol.lifecycle import Status
from sup.protocol.messages.submit import BatchQueued
from sup.protocol.task import Task, exit_status, task_id
from sup.protocol.text import counted, one_line, shortened
from sup.protocol.units import format_duration
from sup.supervisor.cli.printer import Printer
from sup.supervisor.cli.progress import Progress, ProgressBar
from sup.supervisor.cli.terminal import complain, is_terminal, report
from sup.supervisor.cli.waiting import announce_permission_request, give_up
from sup.supervisor.client import batches, queries, waiting
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.display.wording import ending_of, seconds_of

_FAILURES_LISTED = 20


def follow_batch(connection: Connection, queued: BatchQueued, lines: list[str]) -> NoReturn:
    follower = _Follower(connection, queued, lines)
    try:
        follower.follow()
    except KeyboardInterrupt:
        group = shlex.quote(queued.group)
        complain(
            f"detached; the batch goes on. `sup kill -g {group}` stops every task of its group, "
            f"and `sup wait -g {group} --ended` waits for them"
        )
        sys.exit(130)
    except SupError as error:
        give_up(error)
    follower.exit()


class _Follower:
    """Keeps the last record of each task that has ended."""

    def __init__(self, connection: Connection, queued: BatchQueued, lines: list[str]) -> None:
        self._connection = connection
        self._queued = queued
        self._lines = dict(zip(map(task_id, queued.batch.numbers), lines, strict=True))
        self._ended: dict[str, Task] = {}
        self._counts = Counter[str]()
        self._first_start, self._last_end = float("inf"), 0.0
        self._is_output_lost = False
        self._bar = ProgressBar(len(lines))

    def follow(self) -> None:
        with self._bar:
            # A wait that is out of threads can do without these notices.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._announce_permission_requests, daemon=True).start()
            last: list[Task] = []
            for last, live in batches.follow_ends(self._connection, self._queued):
                with self._bar.hidden():
                    for task in last:
                        self._take(task)
                    done, failed = len(self._lines) - live, self._counts[Status.FAILED]
                    self._bar.update(Progress(len(self._lines), done, failed, self._worked))
                if is_terminal():
                    queries.mark_seen(self._connection, *last)
            if last:
                queries.note_read(self._connection, last[-1])

    def _announce_permission_requests(self) -> None:
        with contextlib.suppress(SupError):  # The wait itself reports it.
            for task in waiting.pending_permissions(self._connection, self._lines):
                with self._bar.hidden():
                    announce_permission_request(task)

    @property
    def _worked(self) -> float:
        return max(self._last_end - self._first_start, 0.0)

    def _take(self, task: Task) -> None:
        if earlier := self._ended.get(task.id):
            self._counts[earlier.status] -= 1
        self._ended[task.id] = task
        self._counts[task.status] += 1
        if task.started_at:
            self._first_start = min(self._first_start, seconds_of(task.started_at))
            self._last_end = max(self._last_end, seconds_of(task.ended_at))
            self._print_output(task, task.attempt if earlier else None)
        if task.type == "agent":
            queries.note_read(self._connection, task)

    def _print_output(self, task: Task, attempt: int | None) -> None:
        try:
            log = TaskLog(self._connection, task, attempt)
            Printer(timestamps=False, keeps_streams_apart=True).print(log.chunks(log.read()), promptly=False)
        except SupError as error:
            # The other tasks' output is still wanted.
            self._is_output_lost = True
            report(error)

    def exit(self) -> NoReturn:
        """Counts the outcomes, lists the failures, and exits as the first task that did not complete."""
        tasks = [self._ended[id] for id in self._lines if id in self._ended]
        failures = [task for task in tasks if task.status != Status.COMPLETED]
        counts, group = self._counts, shlex.quote(self._queued.group)
        outcome = BatchEnded(counts[Status.COMPLETED], counts[Status.FAILED], counts[Status.KILLED])
        complain(f"{outcome.counts}, in {format_duration(self._worked)}")
        for task in failures[:_FAILURES_LISTED]:
            complain(f"{ending_of(task)} ({one_line(shortened(self._lines[task.id], 60))})")
        if len(failures) > _FAILURES_LISTED:
            complain(f"and {len(failures) - _FAILURES_LISTED} more, which `sup tasks -g {group} --all` lists")
        if outcome.failed:
            complain(f"`sup restart -g {group} --status failed` runs the failed ones again")
        if removed := len(self._lines) - len(tasks):
            give_up(
                SupError(
                    Code.NOT_FOUND, f"{counted(removed, 'task')} had been removed, with outcome and output"
                )
            )
        sys.exit(exit_status(failures[0]) if failures else 125 if self._is_output_lost else 0)
