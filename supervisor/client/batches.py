"""Queues a batch: one command for many lines."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Unpack

from sup.protocol.errors import after_taking_effect
from sup.protocol.job_checks import check_range, invalid
from sup.protocol.jobspec import RunOptions
from sup.protocol.messages.submit import BatchQueued, ListBatch, SubmitBatch
from sup.protocol.task import Status, Task, task_id, task_number
from sup.protocol.template import BatchLine, Template
from sup.supervisor.client.arrays import array_of, check_own_script
from sup.supervisor.client.batch_lines import Grid, Item, Source
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.following import Follower
from sup.supervisor.client.paths import absolute, as_sent
from sup.supervisor.client.places import leave_out_if_no_work, with_places
from sup.supervisor.client.submit import Command, environment_for, with_ids, with_snapshot
from sup.supervisor.client.template import template_of

_WATCHED_AT_ONCE = 16


def run_each(
    connection: Connection,
    lines: Iterable[Item] | None,
    command: Command = None,
    *,
    parallel: int | None = None,
    grid: Grid | None = None,
    **options: Unpack[RunOptions],
) -> list[Task]:
    """Queues a task for each line that is not blank and each point of the grid, or none, and returns their records."""
    connection.check_open()
    if lines is None and not grid and (array := array_of(connection, command, options)):
        plan, parallel = array.plan(command, options), array.parallel(connection, parallel, options)
    else:
        plan = plan_batch(Source(lines, grid), command, options)
    queued = queue_batch(connection, *plan, parallel, options)
    return batch_records(connection, queued) if queued else []


def plan_batch(source: Source, command: Command, options: RunOptions) -> tuple[Template, list[BatchLine]]:
    template = template_of(command, options, source)
    lines = source.lines(are_commands=command is None and not template.job.agent)
    template.check_size(lines)
    return template, lines


def queue_batch(
    connection: Connection,
    template: Template,
    lines: list[BatchLine],
    parallel: int | None,
    options: RunOptions,
) -> BatchQueued | None:
    """Only names the batch. Without lines there is none."""
    check_range("parallel", parallel)
    if not lines:
        return None
    template = replace(template, job=with_ids(connection, template.job))
    cwd = options.get("cwd")
    if options.get("sync"):
        if template.placeholders.find(as_sent(cwd or "")):
            raise invalid("a batch with --sync has one --cwd; put a `cd` in its command")
        check_own_script(connection, template.job, absolute(cwd))
        template = replace(template, job=with_snapshot(connection, template.job, options))
        cwd = template.job.cwd
    job, places = with_places(connection, template, cwd, lines)
    queued = connection.call(
        SubmitBatch(replace(template, job=job), lines, places, parallel, environment_for(job))
    )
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
