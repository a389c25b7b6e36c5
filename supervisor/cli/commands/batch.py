"""Carries out `sup run --each` once it is parsed, and with `-f` prints each task's output as it ends."""

import contextlib
import io
import os
import shlex
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn, TextIO, cast

from sup.protocol.errors import Code, SupError
from sup.protocol.events import BatchEnded
from sup.protocol.jobspec import RunOptions
from sup.protocol.messages.submit import BatchQueued
from sup.protocol.task import Status, Task, exit_status, task_id
from sup.protocol.template import BatchLine
from sup.protocol.text import counted
from sup.protocol.units import format_duration
from sup.supervisor.cli.batch_files import name_of, read_grid, read_lines
from sup.supervisor.cli.caller_input import check_none_for_batch
from sup.supervisor.cli.terminal.printer import Printer
from sup.supervisor.cli.terminal.streams import complain, is_terminal, print_json, report
from sup.supervisor.cli.terminal.transfer import transfer_bar
from sup.supervisor.cli.waiting import (
    FAILURES_LISTED,
    announce_permission_request,
    announce_requests_meanwhile,
    give_up,
    parting_with,
)
from sup.supervisor.client import batches, queries
from sup.supervisor.client.arrays import Array
from sup.supervisor.client.batch_lines import Source
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.client.submit import Command
from sup.supervisor.client.waiting import note_reported
from sup.supervisor.display.wording import between_attempts_words, ending_of, seconds_of

if TYPE_CHECKING:
    from rich.live import Live

_IDS_ON_TERMINAL = 20
_WIDEST_BAR = 30
_HIDE_CURSOR = "\x1b[?25l"


def run_batch(
    file: str | None,
    grid: list[str],
    command: Command,
    parallel: int | None,
    options: RunOptions,
    follow: bool,
    json: bool,
    array: Array | None = None,
) -> None:
    connection, points = Connection(), read_grid(grid)
    connection.progress = transfer_bar
    if follow:
        connection.is_patient = True
        check_none_for_batch(file or os.devnull)
    source = None if array else Source(None if file is None else read_lines(file), points)
    queued, template, lines = None, None, list[BatchLine]()
    try:
        if array:
            template, lines = array.plan(command, options)
            parallel = array.parallel(connection, parallel, options)
        elif source and not source.has_no_header:
            template, lines = batches.plan_batch(source, command, options)
        if template:
            queued = batches.queue_batch(connection, template, lines, parallel, options)
    except SupError as error:
        if follow and error.code not in (Code.INVALID, Code.START_FAILED):
            give_up(error)
        raise
    except KeyboardInterrupt:
        complain("interrupted; the batch may be queued all the same, which `sup group` would show")
        raise
    is_long = queued and len(lines) > _IDS_ON_TERMINAL and is_terminal()
    if not (queued and template):
        complain(f"{name_of(file or '')} has no lines, so nothing was queued")
    else:
        if follow or is_long or options.get("group") is None:
            complain(_description(queued))
        texts = (
            text for line in lines for text in (line.text, *(line.cells[index] for index in template.used))
        )
        if padded := next((text for text in texts if text and text[-1].isspace()), None):
            complain(f"spaces at the end of a value are kept, as in {padded[-60:]!r}")
        for warning in queued.warnings:
            complain(warning)
    if json:
        print_json(batches.batch_records(connection, queued) if queued else [])
    elif queued and template and follow:
        follow_batch(connection, queued, list(map(template.label, lines)))
    elif queued and not is_long:
        print("\n".join(map(task_id, queued.batch.numbers)))


def _description(queued: BatchQueued) -> str:
    first, last = map(task_id, queued.batch)
    ids = first if first == last else f"{first} to {last}"
    return f"queued {counted(len(queued.batch.numbers), 'task')} ({ids}) in the group {queued.group}"


def follow_batch(connection: Connection, queued: BatchQueued, lines: list[str]) -> NoReturn:
    follower = _BatchFollower(connection, queued, lines)
    group = shlex.quote(queued.group)
    detached = (
        f"detached; the batch goes on. `sup kill -g {group}` stops every task of its group, "
        f"and `sup wait -g {group}` waits for them"
    )
    try:
        with parting_with(
            detached, lambda: any(task.live for task in batches.batch_records(connection, queued))
        ):
            follower.follow()
    except KeyboardInterrupt:
        complain(detached)
        sys.exit(130)
    except SupError as error:
        give_up(error)
    follower.exit()


class _BatchFollower:
    """Keeps the last record of each task that has ended."""

    def __init__(self, connection: Connection, queued: BatchQueued, lines: list[str]) -> None:
        self._connection = connection
        self._queued = queued
        self._lines = dict(zip(map(task_id, queued.batch.numbers), lines, strict=True))
        self._ended: dict[str, Task] = {}
        self._counts = Counter[str]()
        self._first_start, self._last_end = float("inf"), 0.0
        self._is_output_lost = False
        self._bar = BatchBar(len(lines))

    def follow(self) -> None:
        with self._bar.shown():
            announce_requests_meanwhile(self._connection, self._lines, self._announce)
            last: list[Task] = []
            for last, live in batches.follow_ends(self._connection, self._queued, self._tell_retry):
                with self._bar.hidden():
                    for task in last:
                        self._take(task)
                    self._bar.update(len(self._lines) - live, self._counts[Status.FAILED], self._worked)
                if is_terminal():
                    queries.mark_seen(self._connection, *last)
            if last:
                queries.note_read(self._connection, last[-1])

    def _announce(self, task: Task) -> None:
        with self._bar.hidden():
            announce_permission_request(task)

    def _tell_retry(self, task: Task) -> None:
        with self._bar.hidden():
            complain(between_attempts_words(task))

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
        # A task that was killed between two attempts has output, and no start.
        if task.started_at or (task.log_end and not earlier):
            self._print_output(task, task.attempt if earlier and task.type == "agent" else None)
        if task.type == "agent":
            queries.note_read(self._connection, task)

    def _print_output(self, task: Task, attempt: int | None) -> None:
        try:
            log = TaskLog(self._connection, task, attempt)
            if words := log.choice_words():
                complain(words)
            Printer(timestamps=False, keeps_streams_apart=True).print(log.chunks(log.read()), promptly=False)
        except SupError as error:
            # The other tasks' output is still wanted.
            self._is_output_lost = True
            report(error)

    def exit(self) -> NoReturn:
        """Counts the outcomes, lists the failures, and exits as the first that failed or else was killed."""
        tasks = [self._ended[id] for id in self._lines if id in self._ended]
        failures = [task for task in tasks if task.status != Status.COMPLETED]
        note_reported(self._connection, tasks)
        # With --fail-fast, the killed ones only follow from a failure.
        failures.sort(key=lambda task: task.status == Status.KILLED)
        counts, group = self._counts, shlex.quote(self._queued.group)
        outcome = BatchEnded(counts[Status.COMPLETED], counts[Status.FAILED], counts[Status.KILLED])
        complain(f"{outcome.counts}, in {format_duration(self._worked)}")
        for task in failures[:FAILURES_LISTED]:
            complain(f"{ending_of(task)} ({self._lines[task.id]})")
        if len(failures) > FAILURES_LISTED:
            complain(f"and {len(failures) - FAILURES_LISTED} more, which `sup tasks -g {group} --all` lists")
        if outcome.failed:
            complain(
                f"`sup restart -g {group} --status failed{',killed' * bool(outcome.killed)}` runs those again"
            )
        if removed := len(self._lines) - len(tasks):
            give_up(
                SupError(
                    Code.NOT_FOUND, f"{counted(removed, 'task')} had been removed, with outcome and output"
                )
            )
        sys.exit(exit_status(failures[0]) if failures else 125 if self._is_output_lost else 0)


class BatchBar:
    """Keeps rich's progress bar on the last line of stderr, if that is a terminal."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.update(0, 0, 0)
        self._turn = threading.Lock()
        self._live: Live | None = None

    def update(self, done: int, failed: int, worked: float) -> None:
        """`worked` runs from the first start to the latest end, so that time spent in a queue does not count."""
        self._done, self._failed = done, failed
        self._ends_at = time.monotonic() + (worked / done * (self._total - done) if done else 0)

    def words(self) -> str:
        words = f"{self._done}/{self._total} done, {self._failed} failed"
        left = self._ends_at - time.monotonic()
        return words + (f", about {format_duration(left)} left" if left > 0 else "")

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        if os.isatty(2):
            self._live = self._new_display()
            self._draw()
        try:
            yield
        finally:
            live, self._live = self._live, None
            if live:
                live.stop()

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Gives the terminal to one writer, who must leave it on a fresh line."""
        with self._turn:
            if self._live:
                self._live.stop()
            yield
            self._draw()

    def _draw(self) -> None:
        if self._live:
            with contextlib.suppress(RuntimeError):  # Without a thread, the bar moves only when a task ends.
                self._live.start(refresh=True)

    def _new_display(self) -> "Live":
        # Only a terminal needs rich, which is slow to import.
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        def line() -> Table:
            grid = Table.grid(Column(max_width=_WIDEST_BAR), Column(no_wrap=True), padding=(0, 1))
            grid.add_row(ProgressBar(self._total, self._done), self.words())
            return grid

        return Live(
            console=Console(file=cast(TextIO, _Foreground())),
            get_renderable=line,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )


class _Foreground(io.TextIOBase):
    """Writes to stderr only in the foreground, since in the background the last line is the shell's."""

    encoding = sys.stderr.encoding

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):  # A terminal that does not control this job has no background.
            if os.tcgetpgrp(2) != os.getpgrp():
                return len(text)
        with contextlib.suppress(OSError):
            # Ctrl-Z or a signal would leave the cursor hidden.
            print(text.replace(_HIDE_CURSOR, ""), end="", file=sys.stderr, flush=True)
        return len(text)
