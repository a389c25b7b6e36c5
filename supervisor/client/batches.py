"""Queues a batch: one command for many lines."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Unpack

from sup.protocol.errors import Code, SupError, after_taking_effect
from sup.protocol.job_checks import check_range
from sup.protocol.jobspec import RunOptions
from sup.protocol.messages.submit import BatchQueued, ListBatch, SubmitBatch
from sup.protocol.task import Status, Task, task_id, task_number
from sup.protocol.template import BatchLine, check_count
from sup.protocol.text import Word
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.following import Follower
from sup.supervisor.client.paths import as_sent
from sup.supervisor.client.places import leave_out_if_no_work, with_places
from sup.supervisor.client.submit import Command, environment_for, with_ids
from sup.supervisor.client.template import template_of

Item = Word | int | float

_WATCHED_AT_ONCE = 16


def numbered(items: Iterable[Item]) -> list[BatchLine]:
    """Gives the lines that are not blank, without their ends. It stops reading at the first that is too many."""
    if isinstance(items, str | bytes | os.PathLike):
        raise SupError(
            Code.INVALID, "give the lines as a list or an open file, and not as one string or path"
        )
    lines: list[BatchLine] = []
    for number, item in enumerate(items, 1):
        text = as_sent(str(item) if isinstance(item, int | float) else item)
        text = text.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
        if "\0" in text:
            remedy = "save the list as UTF-8 text, with one entry on each line"
            raise SupError(Code.INVALID, f"line {number} has a NUL, as UTF-16 and `-print0` give; {remedy}")
        if text.strip():
            lines.append(BatchLine(number, text))
            check_count(len(lines))
    return lines


def run_each(
    connection: Connection,
    lines: Iterable[Item],
    command: Command = None,
    *,
    parallel: int | None = None,
    **options: Unpack[RunOptions],
) -> list[Task]:
    """Queues a task for each line that is not blank, or none at all, and returns their records."""
    queued = queue_batch(connection, lines, command, parallel, options)
    return batch_records(connection, queued) if queued else []


def queue_batch(
    connection: Connection, items: Iterable[Item], command: Command, parallel: int | None, options: RunOptions
) -> BatchQueued | None:
    """Does what `run_each` does, but only names the batch. Without lines there is none."""

    connection.check_open()
    check_range("parallel", parallel)
    template = template_of(command, options)
    if not (lines := numbered(items)):
        return None
    template.check_size(lines)
    job = with_ids(connection, template.job)
    job, places = with_places(connection, job, options.get("cwd"), lines)
    request = SubmitBatch(replace(template, job=job), lines, places, parallel, environment_for(job))
    queued = connection.call(request)
    leave_out_if_no_work(connection, queued.in_doubt)
    return queued


def batch_records(connection: Connection, queued: BatchQueued) -> list[Task]:
    tasks: list[Task] = []
    after = 0
    with after_taking_effect(f"The batch is queued, in the group {queued.group}"):
        while after < queued.batch.last and (page := connection.call(ListBatch(queued.batch, after))):
            tasks += page
            after = task_number(page[-1].id) or queued.batch.last
    return tasks


def follow_ends(
    connection: Connection, queued: BatchQueued, on_retry: Callable[[Task], None]
) -> Iterator[tuple[list[Task], int]]:
    """Yields the batch's tasks as they end, with the number that are live. One that is restarted comes again."""
    follower = Follower(
        connection, queued.since, ["ended", "restarting", "restarted", "resumed"], with_records=True
    )
    live = {id: Task(id=id, status=Status.QUEUED) for id in map(task_id, queued.batch.numbers)}
    ends: dict[str, str | None] = {}
    # A watched task's end comes even without its event, as on a full disk. Its caller also lends it its slot.
    while watched := [(task, None) for task in itertools.islice(live.values(), _WATCHED_AT_ONCE)]:
        if not (changes := follower.next(watched)):
            continue
        ended = []
        for id in changes.removed:
            del live[id]
        for task in (task for task in changes.tasks if task.id in live or task.id in ends):
            if task.live:
                known, live[task.id] = live.get(task.id), task
                if task.awaits_restart and not (
                    known and known.awaits_restart and known.attempt == task.attempt
                ):
                    on_retry(task)
            elif live.pop(task.id, None) or ends[task.id] != task.ended_at:
                ends[task.id] = task.ended_at
                ended.append(task)
        if ended:
            yield ended, len(live)
