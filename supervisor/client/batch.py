"""Holds the part of `Client` that queues a batch and follows it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Unpack

from sup.protocol import replies, requests
from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import check_range
from sup.protocol.jobspec import Batch, RunOptions, Word
from sup.protocol.task import Task, task_id, task_number
from sup.protocol.template import Line, check_count
from sup.supervisor.client.base import ClientBase
from sup.supervisor.client.connection import StartPolicy
from sup.supervisor.client.consequence import after_taking_effect
from sup.supervisor.client.paths import as_sent
from sup.supervisor.client.submit import Command, environment_for, pass_on_far_notices

Item = Word | int | float


def numbered(items: Iterable[Item]) -> list[Line]:
    """Gives the lines that are not blank, without their ends. It stops reading at the first that is too many."""
    if isinstance(items, str | bytes | os.PathLike):
        raise SupError(
            Code.INVALID, "give the lines as a list or an open file, and not as one string or path"
        )
    lines: list[Line] = []
    for number, item in enumerate(items, 1):
        text = as_sent(str(item) if isinstance(item, int | float) else item)
        text = text.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
        if "\0" in text:
            remedy = "save the list as UTF-8 text, with one entry on each line"
            raise SupError(Code.INVALID, f"line {number} has a NUL, as UTF-16 and `-print0` give; {remedy}")
        if text.strip():
            lines.append(Line(number, text))
            check_count(len(lines))
    return lines


class Batches(ClientBase):
    """Runs one command for many lines."""

    def run_each(
        self,
        lines: Iterable[Item],
        command: Command = None,
        *,
        parallel: int | None = None,
        **options: Unpack[RunOptions],
    ) -> list[Task]:
        """Queues a task for each line that is not blank, or none at all, and returns their records."""
        queued = self.queue_batch(lines, command, parallel, options)
        return self.batch_records(queued) if queued else []

    def queue_batch(
        self, items: Iterable[Item], command: Command, parallel: int | None, options: RunOptions
    ) -> replies.BatchQueued | None:
        """Does what `run_each` does, but only names the batch. Without lines there is none."""
        # Few commands need these, and each would pay for the imports.
        from sup.supervisor.client.batch_places import with_places
        from sup.supervisor.client.template import template_of

        self._connection.check_open()
        check_range("parallel", parallel)
        template = template_of(command, options)
        if not (lines := numbered(items)):
            return None
        template.check_size(lines)
        job = replace(template.job, after=[self.id_of(task) for task in template.job.after])
        job, places = with_places(job, options.get("cwd"), lines)
        request = requests.SubmitBatch(
            replace(template, job=job), lines, places, parallel, environment_for(job)
        )
        queued = self._call(request)
        pass_on_far_notices(self._connection, job, task_id(queued.batch.first))
        return queued

    def batch_records(self, queued: replies.BatchQueued) -> list[Task]:
        tasks: list[Task] = []
        after = 0
        with after_taking_effect(f"The batch is queued, in the group {queued.group}"):
            while after < queued.batch.last and (page := self._call(requests.ListBatch(queued.batch, after))):
                tasks += page
                after = task_number(page[-1].id) or queued.batch.last
        return tasks

    def batch_news(self, batch: Batch, marks_seen: bool) -> Iterator[replies.BatchNews]:
        """Yields the batch's tasks as they end, until none is live. One that is restarted comes again."""
        cursor = 0
        while True:
            news = self._call(requests.FollowBatch(batch, cursor, marks_seen), StartPolicy.AFTER_CRASH)
            if not news.ended:
                return
            cursor = news.cursor
            yield news
