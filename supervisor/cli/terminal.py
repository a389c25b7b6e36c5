"""Reads stdin and prints to stdout and stderr, in the ways that all commands share."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterable

from sup.protocol.errors import SupError
from sup.protocol.jobspec import INPUT_LIMIT
from sup.protocol.task import Task
from sup.protocol.text import one_line, visible
from sup.supervisor import Output


def complain(message: str) -> None:
    print(f"sup: {visible(message)}", file=sys.stderr, flush=True)


def say(line: str) -> None:
    print(one_line(line))


def print_answer(answer: str) -> None:
    if answer:
        print((visible(answer) if is_terminal() else answer).removesuffix("\n"))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if is_terminal() else None, default=_as_object))


def _as_object(value: Task | Output) -> dict[str, object]:
    return value.to_dict() if isinstance(value, Task) else dataclasses.asdict(value)


def read_input() -> bytes:
    """Reads one byte more than may be sent, so that too much is refused without reading it all."""
    return sys.stdin.buffer.read(INPUT_LIMIT + 1)


def is_terminal() -> bool:
    return os.isatty(1)


def wants_colour() -> bool:
    return is_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def fail_on(errors: Iterable[SupError]) -> None:
    """Reports what went wrong with some of several tasks, after the others were handled."""
    messages = [error.message for error in errors]
    sys.stdout.flush()
    for message in messages:
        complain(message)
    if messages:
        sys.exit(1)
