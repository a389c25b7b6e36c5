"""Prints results and errors to stdout and stderr, in the ways that all commands share."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.task import Task
from sup.protocol.text import cell_width, one_line, shortened, visible

_reports_json = False
_exits_as_task = False
_MOST_LINES = 30


def complain(message: str) -> None:
    _print_on_stderr(f"sup: {visible(message)}")


def _print_on_stderr(line: str) -> None:
    with contextlib.suppress(OSError):  # There is nowhere left to say that this failed.
        print(line, file=sys.stderr, flush=True)


def note_exit_as_task(is_wanted: bool) -> None:
    """Notes whether the command's exit code is to be a task's, so that a fault in sup gets another."""
    global _exits_as_task
    _exits_as_task = is_wanted


def exit_code_of_fault() -> int:
    return 125 if _exits_as_task else 1


def note_json(is_wanted: bool) -> bool:
    """Takes note of `--json` as it is parsed, for `report`."""
    global _reports_json
    _reports_json = is_wanted
    return is_wanted


def report(error: SupError) -> None:
    """Prints an error. Under `--json` a line of JSON follows, on stderr too, since stdout is for results."""
    complain(error.message)
    if _reports_json:
        facts = {"code": error.code, "message": error.message, "may_take_effect": error.may_take_effect}
        _print_on_stderr(json.dumps({"error": facts}))


def report_fault(fault: BaseException | None) -> None:
    """Reports an exception that nothing foresaw, in one sentence."""
    import traceback

    report(fault_error(shortened(repr(fault), 200), "".join(traceback.format_exception(fault))))


def fault_error(summary: str, details: str) -> SupError:
    """Keeps a fault's details in a private file, outside the home because they may hold a task's text."""
    message = f"unexpected fault: {summary}"
    with contextlib.suppress(OSError, ImportError):
        import tempfile

        descriptor, path = tempfile.mkstemp(prefix="sup-fault-", suffix=".txt")
        with open(descriptor, "wb") as file:
            file.write(details.encode("utf-8", "backslashreplace"))
        message += f"; {path} has the details"
    return error_of_unknown_effect(Code.INTERNAL, message)


def error_of_unknown_effect(code: Code, cause: str) -> SupError:
    warning = "What the command had asked for may still take effect, so check before you repeat it"
    return SupError(code, f"{cause}. {warning}", may_take_effect=True)


def say(line: str) -> None:
    print(one_line(line))


@contextlib.contextmanager
def going_on_after_interrupt(work: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        complain(f"interrupted; the {work} may go on all the same, which `sup tasks` would show")
        raise


def say_each(lines: list[str], summary: str) -> None:
    """Prints a line for each task, or the summary where those would fill the screen."""
    for line in lines if len(lines) <= _MOST_LINES else [summary]:
        say(line)


def print_answer(answer: str) -> None:
    if answer:
        print((visible(answer) if is_terminal() else answer).removesuffix("\n"))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if is_terminal() else None, default=_as_object))


def _as_object(value: Any) -> dict[str, object]:
    return value.to_dict() if isinstance(value, Task) else dataclasses.asdict(value)


def is_terminal() -> bool:
    return os.isatty(1)


def wants_colour() -> bool:
    return is_terminal() and allows_colour()


def allows_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def fail_on(errors: Iterable[Fault]) -> None:
    """Reports what went wrong with some of several tasks, after the others were handled."""
    errors = list(errors)
    sys.stdout.flush()
    for error in errors:
        report(error.as_error())
    if errors:
        sys.exit(1)


def print_section(title: str, lines: list[str]) -> None:
    if lines:
        print(f"\n{title}:")
        for line in lines:
            say("  " + line)


def print_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        if value is not None:
            say(f"{name.replace('_', ' '):<14}{value}")


def print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(cell_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (cell + " " * (width - cell_width(cell)) for cell, width in zip(row, widths, strict=True))
        say("  ".join(padded).rstrip())
