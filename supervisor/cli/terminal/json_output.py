"""Prints tasks' output as `print_json` would, without holding the logs in memory."""

import contextlib
import dataclasses
import json
import sys
from tempfile import SpooledTemporaryFile
from typing import IO

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.cli.terminal.streams import is_terminal
from sup.supervisor.client.log.output import Output, OutputReader, empty_output

_FIELDS = [field.name for field in dataclasses.fields(Output)]
_BEFORE_STDOUT, _AFTER_EVENTS = _FIELDS[: _FIELDS.index("stdout")], _FIELDS[_FIELDS.index("events") + 1 :]
_MOST_IN_MEMORY = 4 * 1024 * 1024
_BLOCK = 1024 * 1024


class JsonPrinter:
    """Prints one object, or a list of them.

    It reads a log to its end before it prints anything of it, so that an error leaves no half of an object.
    Meanwhile a large text waits in a temporary file.
    """

    def __init__(self, is_list: bool) -> None:
        self._indent = 2 if is_terminal() else None
        self._encode = json.JSONEncoder(indent=self._indent).encode
        self._depth, self._count = int(is_list), 0

    def print(self, task: Task, reader: OutputReader) -> None:
        output, write, inner = empty_output(task), sys.stdout.write, self._depth + 1
        comma = self._comma(inner)

        def fields(names: list[str]) -> str:
            text = self._value({name: getattr(output, name) for name in names}, self._depth)
            return text[1:-1].strip()

        with contextlib.ExitStack() as files:
            texts: dict[str, IO[bytes]] = {}
            events = 0
            for field, value in reader.pieces(output, task, None):
                if not value:
                    continue
                text = self._value(value, inner + 1)
                if field == "events":
                    text = self._before_item(events := events + 1, inner + 1) + text
                if field not in texts:
                    texts[field] = files.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY))
                _put_aside(texts[field], text if field == "events" else text[1:-1])
            self._count += 1
            write(self._before_item(self._count, 1) if self._depth else "")
            write(f'{{{self._break(inner)}{fields(_BEFORE_STDOUT)}{comma}"stdout": "')
            _copy(texts.get("stdout"))
            write(f'"{comma}"stderr": "')
            _copy(texts.get("stderr"))
            write(f'"{comma}"dropped_bytes": {output.dropped_bytes}{comma}"events": ')
            _copy(texts.get("events"))
            write("null" if output.events is None else self._list_end(events, inner))
            write(f"{comma}{fields(_AFTER_EVENTS)}{self._break(self._depth)}}}")

    def finish(self) -> None:
        print(self._list_end(self._count, 0) if self._depth else "", flush=True)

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
        file.flush()
    except OSError as error:
        with contextlib.suppress(OSError):  # A later close would try the write again, and hide the cause.
            file.close()
        cause = f"cannot write a temporary file: {error.strerror}"
        raise SupError(Code.STORAGE, f"{cause}; set TMPDIR to a directory with more room") from error


def _copy(file: IO[bytes] | None) -> None:
    if file:
        file.seek(0)
        while block := file.read(_BLOCK):
            sys.stdout.write(block.decode())
