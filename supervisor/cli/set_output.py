"""Implements `sup output` for a set of tasks."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.task import Task
from sup.supervisor import Chunk, Client
from sup.supervisor.cli.prefixes import PrefixPrinter
from sup.supervisor.cli.selection import chosen_ids, statuses_of
from sup.supervisor.cli.terminal import fail_on, is_terminal, print_json
from sup.supervisor.cli.waiting import detachable
from sup.supervisor.client.log.set_follower import Newcomers


class Choice(NamedTuple):
    """Holds the arguments that say which tasks are meant."""

    ids: list[str] | None
    group: str | None
    status: list[str] | None


class SetOutput:
    """Prints what it can of each task, and reports the others' errors at the end."""

    def __init__(self, client: Client, choice: Choice, stream: str | None, tail: int | None) -> None:
        self._client, self._choice, self._stream, self._tail = client, choice, stream, tail
        self._errors: list[SupError] = []
        self._shown: dict[str, Task] = {}

    def print_json(self) -> None:
        client, outputs = self._client, []
        for task in self._tasks():
            try:
                outputs.append(client.log_of(task).text(self._stream, None, self._tail, None))
                self._shown[task.id] = task
            except SupError as error:
                self._errors.append(error)
        print_json(outputs)
        self._finish()

    def print_answers(self) -> None:
        """Prints each agent's last answer. A shell task is an error only if it was named."""
        tasks = [task for task in self._tasks() if task.agent or self._choice.ids]
        self._print(tasks, False, lambda task: [Chunk("stdout", None, self._answer(task))])

    def print_lines(self, timestamps: bool) -> None:
        def chunks(task: Task) -> Iterator[Chunk]:
            return self._client.log_of(task).chunks(self._stream, None, self._tail, None, follow=False)

        self._print(self._tasks(), timestamps, chunks)

    def follow(self, timestamps: bool) -> None:
        client, (_, group, status) = self._client, self._choice
        newcomers = None if group is None else Newcomers(group, statuses_of(status))
        follower = client.set_follower(self._stream, self._tail, newcomers)
        tasks = self._tasks()
        printer = PrefixPrinter(tasks, timestamps)
        with detachable(client, [task.id for task in tasks] if group is None else None, group):
            try:
                for task, chunks in follower.follow(tasks):
                    try:
                        printer.print(task, chunks, more_follows=True)
                        self._shown[task.id] = task
                    except SupError as error:
                        self._errors.append(error)
            finally:
                printer.finish()
        self._finish()

    def _tasks(self) -> list[Task]:
        client, (ids, group, status) = self._client, self._choice
        chosen = chosen_ids(client, ids, group, status)
        if ids:
            return list({task.id: task for task in map(client.get, chosen)}.values())
        records = {task.id: task for task in client.tasks(group=group, status=statuses_of(status))}
        return [records[id] for id in chosen if id in records]

    def _answer(self, task: Task) -> bytes:
        return self._client.log_of(task).answer().encode(errors="replace")

    def _print(self, tasks: list[Task], timestamps: bool, chunks: Callable[[Task], Iterable[Chunk]]) -> None:
        printer = PrefixPrinter(tasks, timestamps)
        for task in tasks:
            try:
                printer.print(task, chunks(task), more_follows=False)
                self._shown[task.id] = task
            except SupError as error:
                self._errors.append(error)
        printer.finish()
        self._finish()

    def _finish(self) -> None:
        if is_terminal():
            self._client.mark_all_seen(list(self._shown.values()))
        for task in self._shown.values():
            self._client.note_read(task)
        fail_on(self._errors)
