"""Implements `sup output` for a set of tasks."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sup.protocol.errors import Fault, SupError
from sup.protocol.task import Task
from sup.supervisor.cli.prefixes import PrefixPrinter
from sup.supervisor.cli.selection import chosen_ids, statuses_of
from sup.supervisor.cli.terminal import fail_on, is_terminal, print_json
from sup.supervisor.cli.waiting import detachable
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.output import Chunk
from sup.supervisor.client.log.set_follower import Newcomers, SetFollower
from sup.supervisor.client.log.task_log import TaskLog


class ChosenTasks(NamedTuple):
    """Holds the arguments that say which tasks are meant."""

    ids: list[str] | None
    group: str | None
    status: list[str] | None


class SetOutput:
    """Prints what it can of each task, and reports the others' errors at the end."""

    def __init__(
        self, connection: Connection, choice: ChosenTasks, stream: str | None, tail: int | None
    ) -> None:
        self._connection, self._choice, self._stream, self._tail = connection, choice, stream, tail
        self._errors: list[Fault] = []
        self._shown: dict[str, Task] = {}

    def print_json(self) -> None:
        connection, outputs = self._connection, []
        for task in self._tasks():
            try:
                outputs.append(
                    TaskLog(connection, task).read(self._stream, None, self._tail).text(task, None)
                )
                self._shown[task.id] = task
            except SupError as error:
                self._errors.append(Fault.of(error))
        print_json(outputs)
        self._finish()

    def print_answers(self) -> None:
        """Prints each agent's last answer. A shell task is an error only if it was named."""
        tasks = [task for task in self._tasks() if task.agent or self._choice.ids]
        self._print(tasks, False, lambda task: [Chunk("stdout", None, self._answer(task))])

    def print_lines(self, timestamps: bool) -> None:
        def chunks(task: Task) -> Iterator[Chunk]:
            log = TaskLog(self._connection, task)
            return log.chunks(log.read(self._stream, None, self._tail))

        self._print(self._tasks(), timestamps, chunks)

    def follow(self, timestamps: bool) -> None:
        connection, (_, group, status) = self._connection, self._choice
        newcomers = None if group is None else Newcomers(group, statuses_of(status))
        follower = SetFollower(connection, self._stream, self._tail, newcomers)
        tasks = self._tasks()
        printer = PrefixPrinter(tasks, timestamps)
        with detachable(connection, [task.id for task in tasks] if group is None else None, group):
            try:
                for task, chunks in follower.follow(tasks):
                    try:
                        printer.print(task, chunks, more_follows=True)
                        self._shown[task.id] = task
                    except SupError as error:
                        self._errors.append(Fault.of(error))
            finally:
                printer.finish()
        self._finish()

    def _tasks(self) -> list[Task]:
        connection, (ids, group, status) = self._connection, self._choice
        chosen = chosen_ids(connection, ids, group, status)
        if ids:
            return list({task.id: task for task in (queries.get(connection, id) for id in chosen)}.values())
        records = {
            task.id: task for task in queries.tasks(connection, group=group, status=statuses_of(status))
        }
        return [records[id] for id in chosen if id in records]

    def _answer(self, task: Task) -> bytes:
        return TaskLog(self._connection, task).answer().encode(errors="replace")

    def _print(self, tasks: list[Task], timestamps: bool, chunks: Callable[[Task], Iterable[Chunk]]) -> None:
        printer = PrefixPrinter(tasks, timestamps)
        for task in tasks:
            try:
                printer.print(task, chunks(task), more_follows=False)
                self._shown[task.id] = task
            except SupError as error:
                self._errors.append(Fault.of(error))
        printer.finish()
        self._finish()

    def _finish(self) -> None:
        if is_terminal():
            queries.mark_seen(self._connection, *(task for task in self._shown.values() if not task.seen))
        for task in self._shown.values():
            queries.note_read(self._connection, task)
        fail_on(self._errors)
