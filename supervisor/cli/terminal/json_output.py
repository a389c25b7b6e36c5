"""Prints tasks' output as `print_json` would, but while it is read, so that memory does not grow with the logs."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.cli.terminal.streams import is_terminal
from sup.supervisor.client.log.output import Output, OutputReader, Piece, empty_output

_FIELDS = [field.name for field in dataclasses.fields(Output)]
_BEFORE_STDOUT, _AFTER_EVENTS = _FIELDS[: _FIELDS.index("stdout")], _FIELDS[_FIELDS.index("events") + 1 :]
_MOST_IN_MEMORY = 4 * 1024 * 1024
_BLOCK = 1024 * 1024


class JsonPrinter:
    """Prints stdout at once. Stderr and events come later in the object, and wait in a temporary file if large.

    Reading the log again for them would not do, since its writer may drop a part of it in between.
    """

    def __init__(self) -> None:
        self._indent = 2 if is_terminal() else None
        self._encode = json.JSONEncoder(indent=self._indent).encode

    def print_one(self, task: Task, reader: OutputReader) -> None:
        self._print_object(task, reader, 0)
        print()

    def print_list(self, readers: Iterable[tuple[Task, OutputReader]]) -> None:
        count = 0
        for count, (task, reader) in enumerate(readers, 1):
            sys.stdout.write(self._before_item(count, 1))
            self._print_object(task, reader, 1)
        print(self._list_end(count, 0))

    def _print_object(self, task: Task, reader: OutputReader, depth: int) -> None:
        output, write, inner = empty_output(task), sys.stdout.write, depth + 1
        comma = self._comma(inner)

        def fields(names: list[str]) -> str:
            text = self._value({name: getattr(output, name) for name in names}, depth)
            return text[1:-1].strip()

        with contextlib.ExitStack() as files:
            waiting: dict[str, IO[bytes]] = {}
            write(f'{{{self._break(inner)}{fields(_BEFORE_STDOUT)}{comma}"stdout": "')
            events = 0
            for field, text in self._encoded(reader.pieces(output, task, None), inner + 1):
                if field == "stdout":
                    write(text)
                    continue
                if field == "events":
                    text = self._before_item(events := events + 1, inner + 1) + text
                if field not in waiting:
                    waiting[field] = files.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY))
                _put_aside(waiting[field], text)
            write(f'"{comma}"stderr": "')
            _copy(waiting.get("stderr"))
            write(f'"{comma}"dropped_bytes": {output.dropped_bytes}{comma}"events": ')
            _copy(waiting.get("events"))
            write("null" if output.events is None else self._list_end(events, inner))
            write(f"{comma}{fields(_AFTER_EVENTS)}{self._break(depth)}}}")

    def _encoded(self, pieces: Iterable[Piece], depth: int) -> Iterator[tuple[str, str]]:
        for field, value in pieces:
            if value:
                yield (
                    field,
                    self._encode(value)[1:-1] if isinstance(value, str) else self._value(value, depth),
                )

    def _value(self, value: object, depth: int) -> str:
        return self._encode(value).replace("\n", self._break(depth))

    def _break(self, depth: int) -> str:
        return "\n" + " " * (self._indent * depth) if self._indent else ""

    def _comma(self, depth: int) -> str:
        return "," + (self._break(depth) or " ")

    def _before_item(self, number: int, depth: int) -> str:
        return "[" + self._break(depth) if number == 1 else self._comma(depth)

    def _list_end(self, count: int, depth: int) -> str:
        return self._break(depth) + "]" if count else "[]"


def _put_aside(file: IO[bytes], text: str) -> None:
    try:
        file.write(text.encode())
    except OSError as error:
        cause = f"cannot write a temporary file: {error.strerror}"
        raise SupError(Code.STORAGE, f"{cause}; set TMPDIR to a directory with more room") from error


def _copy(file: IO[bytes] | None) -> None:
    if file:
        file.seek(0)
        while block := file.read(_BLOCK):
            sys.stdout.write(block.decode())
