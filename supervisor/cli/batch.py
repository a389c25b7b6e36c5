"""Carries out `sup run --each` once it is parsed."""

import os
import sys
from collections.abc import Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions
from sup.protocol.messages.submit import BatchQueued
from sup.protocol.task import task_id
from sup.protocol.text import counted
from sup.protocol.units import format_size
from sup.protocol.wire import REQUEST_LIMIT
from sup.supervisor.cli.batch_follower import follow_batch
from sup.supervisor.cli.terminal import complain, print_json
from sup.supervisor.cli.waiting import give_up
from sup.supervisor.client import batches
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.submit import Command


def run_batch(
    file: str, command: Command, parallel: int | None, options: RunOptions, follow: bool, json: bool
) -> None:
    connection, lines = Connection(), _BatchLines(file)
    if follow:
        connection.is_patient = True
    try:
        queued = batches.queue_batch(connection, lines, command, parallel, options)
    except SupError as error:
        if follow and error.code != Code.INVALID:
            give_up(error)
        raise
    except KeyboardInterrupt:
        if lines.is_read:
            complain("interrupted; the batch may be queued all the same, which `sup group` would show")
        raise
    if queued is None:
        complain(f"{lines.name} has no lines, so nothing was queued")
    else:
        if follow or options.get("group") is None:
            complain(_description(queued))
        if padded := next((text for text in lines.texts if text[-1].isspace()), None):
            complain(f"spaces at the end of a line are kept, as in {padded[-60:]!r}")
        for warning in queued.warnings:
            complain(warning)
    if json:
        print_json(batches.batch_records(connection, queued) if queued else [])
    elif queued and follow:
        follow_batch(connection, queued, lines.texts)
    elif queued:
        print("\n".join(map(task_id, queued.batch.numbers)))


def _description(queued: BatchQueued) -> str:
    first, last = map(task_id, queued.batch)
    ids = first if first == last else f"{first} to {last}"
    return f"queued {counted(len(queued.batch.numbers), 'task')} ({ids}) in the group {queued.group}"


class _BatchLines:
    """Reads the file only when its lines are asked for, which is after the command has been checked."""

    def __init__(self, file: str) -> None:
        self._file = file
        self.name = "stdin" if file == "-" else file
        self.texts: list[str] = []
        self.is_read = False

    def __iter__(self) -> Iterator[bytes]:
        if self._file == "-" and os.isatty(0):
            complain("type one line for each task, and end with Ctrl-D")
        source = sys.stdin.fileno() if self._file == "-" else self._file
        try:
            with open(
                source, encoding="utf-8-sig", errors="surrogateescape", closefd=source is self._file
            ) as file:
                text = file.read(REQUEST_LIMIT + 1)
        except OSError as error:
            remedy = "--each takes a file with one line for each task, or - for stdin"
            raise SupError(Code.INVALID, f"cannot read {self.name}: {error.strerror}; {remedy}") from error
        if len(text) > REQUEST_LIMIT:
            raise SupError(
                Code.TOO_LARGE, f"{self.name} has over {format_size(REQUEST_LIMIT)}; split the list"
            )
        self.is_read = True
        for line in text.split("\n"):
            if line.removeprefix("\ufeff").strip():
                self.texts.append(line)
            yield line.encode("utf-8", "surrogateescape")
