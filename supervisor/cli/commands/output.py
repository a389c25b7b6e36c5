"""Implements `sup output`, for one task and for a set."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from json import dumps
from typing import Annotated, NamedTuple

import typer

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.messages.queries import GetMany
from sup.protocol.task import Status, Task
from sup.supervisor.cli.parameters import (
    GroupFilter,
    JsonOption,
    StatusFilter,
    TasksArgument,
    chosen_ids,
    refuse_together,
    statuses_of,
)
from sup.supervisor.cli.terminal.printer import PrefixPrinter, Printer
from sup.supervisor.cli.terminal.streams import complain, fail_on, is_terminal, print_answer
from sup.supervisor.cli.waiting import detachable, tell_unfinished
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.following import latest_event
from sup.supervisor.client.log import task_log
from sup.supervisor.client.log.attempts import AttemptChoice, parse_attempt, present_attempt
from sup.supervisor.client.log.in_order import ends_in_order
from sup.supervisor.client.log.output import Chunk, OutputReader, remark
from sup.supervisor.client.log.set_follower import Newcomers, SetFollower
from sup.supervisor.client.log.task_log import TaskLog, death_words, open_log


def output(
    ids: TasksArgument = None,
    group: GroupFilter = None,
    status: StatusFilter = None,
    stdout: Annotated[bool, typer.Option("--stdout", help="Only what it printed on stdout.")] = False,
    stderr: Annotated[bool, typer.Option("--stderr", help="Only what it printed on stderr.")] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", metavar="N", min=0, help="The last N lines.")
    ] = None,
    cursor: Annotated[
        str | None,
        typer.Option("--cursor", metavar="CURSOR", help="Only what came after a cursor of --json."),
    ] = None,
    attempt: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="Its Nth attempt, or all. Default: a command's latest."),
    ] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Start each line with its time.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the task ends.")] = False,
    result: Annotated[bool, typer.Option("--result", help="Only an agent's last answer.")] = False,
    no_prefix: Annotated[
        bool, typer.Option("--no-prefix", help="Each task's bytes alone, in order, for a pipe.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Print the output or conversation of tasks (also: logs).

    \b
    Example:
      sup output tests --tail 20 -f
      sup output -g sweep --status failed -n 3
      sup output -g sweep --no-prefix --stdout > results.csv
      sup output 7 --stdout > result.bin
    """
    refuse_together(result=result, json=json)
    refuse_together(result=result, follow=follow)
    refuse_together(json=json, timestamps=timestamps)
    refuse_together(json=json, no_prefix=no_prefix)
    stream, choice = None, parse_attempt(attempt)
    if stdout != stderr:
        stream = "stdout" if stdout else "stderr"
    connection = Connection()
    if follow:
        connection.is_patient = True
    if not ids or len(ids) > 1 or group is not None or status or no_prefix:
        if cursor is not None or isinstance(choice, int):
            raise SupError(Code.INVALID, "--cursor and --attempt N are for one task; give its id alone")
        refuse_together(json=json, follow=follow)
        several = SetOutput(connection, ChosenTasks(ids, group, status), stream, tail, choice)
        if no_prefix:
            several.print_bare(timestamps, follow, result)
        elif result:
            several.print_answers()
        elif json:
            several.print_json()
        elif follow:
            several.follow(timestamps)
        else:
            several.print_lines(timestamps)
        return
    task = queries.get(connection, ids[0])
    refuse_together(json=json and task.type == "shell", follow=follow)
    if result:
        print_answer(task_log.result(connection, task))
    elif json and follow:
        with detachable(connection, [task.id]):
            _print_events(open_log(connection, task, choice), cursor, tail)
    elif json:
        from sup.supervisor.cli.terminal.json_output import JsonPrinter

        log, printer = open_log(connection, task, choice), JsonPrinter(is_list=False)
        printer.print(log.task, _open_reader(log, stream, cursor, tail))
        printer.finish()
    else:
        with detachable(connection, [task.id]):
            log = open_log(connection, task, choice)
            reader = _open_reader(log, stream, cursor, tail, timestamps)
            is_redrawn = tail is not None and task.type == "shell" and is_terminal()
            rest = () if is_redrawn and not follow else log.chunks(reader, follow)
            Printer(timestamps).print(rest, promptly=follow, tail=reader.more() if is_redrawn else None)
            if follow and task.live and (words := death_words(log.task)):
                complain(words)
    if is_terminal():
        queries.mark_seen(connection, task)
    queries.note_read(connection, task)


def _open_reader(
    log: TaskLog, stream: str | None, cursor: str | None, tail: int | None, is_timed: bool = False
) -> OutputReader:
    reader = log.read(stream, cursor, tail, is_timed=is_timed)
    if words := log.choice_words():
        complain(words)
    return reader


def _print_events(log: TaskLog, cursor: str | None, tail: int | None) -> None:
    from sup.supervisor.client.log.conversation import NarratedReader

    reader = log.read(None, cursor, tail)
    assert isinstance(reader, NarratedReader)
    was_live = log.task.live
    for _ in log.changes():
        for event, _ in reader.events():
            print(dumps(event), flush=True)
        log.check_readable()
    if was_live and (words := death_words(log.task)):
        complain(words)


class ChosenTasks(NamedTuple):
    """Holds the arguments that say which tasks are meant."""

    ids: list[str] | None
    group: str | None
    status: list[str] | None


class SetOutput:
    """Prints what it can of each task, and reports the others' errors at the end."""

    def __init__(
        self,
        connection: Connection,
        choice: ChosenTasks,
        stream: str | None,
        tail: int | None,
        attempt: AttemptChoice,
    ) -> None:
        self._connection, self._choice, self._stream, self._tail = connection, choice, stream, tail
        self._attempt = attempt
        self._errors: list[Fault] = []
        self._shown: dict[str, Task] = {}

    def print_json(self) -> None:
        from sup.supervisor.cli.terminal.json_output import JsonPrinter

        notices: list[str | None] = []  # On a terminal these would land in the middle of the list.
        printer = JsonPrinter(is_list=True)
        for task in self._tasks():
            with self._showing(task):
                log = TaskLog(self._connection, task, self._attempt)
                printer.print(task, log.read(self._stream, None, self._tail))
                notices.append(log.choice_words())
        printer.finish()
        for words in filter(None, notices):
            complain(words)
        self._finish()

    def print_answers(self) -> None:
        """Prints each agent's last answer. A shell task is an error only if it was named."""
        self._print(self._agents(), False, lambda task: [Chunk("stdout", None, self._answer(task))])

    def print_lines(self, timestamps: bool) -> None:
        self._print(self._tasks(), timestamps, lambda task: self._chunks(task, timestamps))

    def print_bare(self, timestamps: bool, follow: bool, answers: bool) -> None:
        """Prints task after task, and then says which have not completed, since no prefix shows what is missing."""
        seq = latest_event(self._connection, StartPolicy.AT_FIRST) if follow else None
        tasks, printer = self._agents() if answers else self._tasks(), Printer(timestamps)
        # Only a whole group's listing can stand for the next one.
        is_whole = not (answers or self._choice.status)
        for task in self._in_turn(tasks, seq if is_whole else None) if follow else tasks:
            with self._showing(task):
                if answers:
                    print_answer(TaskLog(self._connection, task).answer())
                else:
                    printer.print_among_many(self._chunks(task, timestamps))
            if follow:
                sys.stdout.flush()
        shown = list(self._shown.values())
        tell_unfinished([task for task in shown if task.status != Status.COMPLETED], shown)
        self._finish()

    def _in_turn(self, chosen: list[Task], listed_at: int | None) -> Iterator[Task]:
        """Yields a task only once it has ended, since a pipe cannot take back an attempt that fails."""
        connection, (_, group, status) = self._connection, self._choice
        ids, statuses = {task.id for task in chosen}, {word.lower() for word in statuses_of(status) or ()}
        latest = chosen

        def members() -> list[Task]:
            nonlocal latest, listed_at
            # Without a new event, no member has come, gone or been restarted.
            if group is not None and (seq := latest_event(connection)) != listed_at:
                latest, listed_at = self._matching(group, None), seq
            return latest

        def note_removal(task: Task) -> None:
            self._errors.append(Fault.of(SupError(Code.NOT_FOUND, f"{task.id} was removed before its turn")))

        with detachable(connection, [task.id for task in chosen] if group is None else None, group):
            for task in ends_in_order(connection, members, note_removal):
                if task.id in ids or not statuses or task.status in statuses:
                    yield task
        for task in latest:
            if (shown := self._shown.get(task.id)) and present_attempt(task) > shown.attempt:
                complain(f"{task.id} was restarted after its output was printed; run this again for the new")

    def _chunks(self, task: Task, is_timed: bool) -> Iterator[Chunk]:
        log = TaskLog(self._connection, task, self._attempt)
        if words := log.choice_words():
            yield remark(words)
        yield from log.chunks(log.read(self._stream, None, self._tail, is_timed=is_timed))

    def follow(self, timestamps: bool) -> None:
        connection, (_, group, status) = self._connection, self._choice
        newcomers = None if group is None else Newcomers(group, statuses_of(status))
        follower = SetFollower(connection, self._stream, self._tail, self._attempt, newcomers, timestamps)
        tasks = self._tasks()
        printer = PrefixPrinter(tasks, timestamps)
        with detachable(connection, [task.id for task in tasks] if group is None else None, group):
            try:
                for task, chunks in follower.follow(tasks):
                    with self._showing(task):
                        printer.print(task, chunks, more_follows=True)
            finally:
                printer.finish()
        self._finish()

    @contextlib.contextmanager
    def _showing(self, task: Task) -> Iterator[None]:
        try:
            yield
            self._shown[task.id] = task
        except SupError as error:
            self._errors.append(Fault.of(error))

    def _tasks(self) -> list[Task]:
        connection, (ids, group, status) = self._connection, self._choice
        if not ids:
            return self._matching(group, status)
        chosen = chosen_ids(connection, ids, group, status)
        return list({task.id: task for task in connection.call(GetMany(chosen))}.values())

    def _agents(self) -> list[Task]:
        return [task for task in self._tasks() if task.agent or self._choice.ids]

    def _matching(self, group: str | None, status: list[str] | None) -> list[Task]:
        connection = self._connection
        chosen = chosen_ids(connection, None, group, status)
        records = {
            task.id: task for task in queries.tasks(connection, group=group, status=statuses_of(status))
        }
        return [records[id] for id in chosen if id in records]

    def _answer(self, task: Task) -> bytes:
        return TaskLog(self._connection, task).answer().encode(errors="replace")

    def _print(self, tasks: list[Task], timestamps: bool, chunks: Callable[[Task], Iterable[Chunk]]) -> None:
        printer = PrefixPrinter(tasks, timestamps)
        for task in tasks:
            with self._showing(task):
                printer.print(task, chunks(task), more_follows=False)
        printer.finish()
        self._finish()

    def _finish(self) -> None:
        if is_terminal():
            queries.mark_seen(self._connection, *(task for task in self._shown.values() if not task.seen))
        for task in self._shown.values():
            queries.note_read(self._connection, task)
        fail_on(self._errors)
