"""Carries out `sup run` and `sup rerun` once they are parsed. It needs no typer, which is slow to import."""

import os
import re
import stat
import sys
from collections.abc import Callable

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import INPUT_LIMIT, CallerInput
from sup.protocol.messages.submit import Submitted
from sup.protocol.task import Status, Task
from sup.protocol.units import format_size
from sup.supervisor.cli.terminal.streams import complain, print_json
from sup.supervisor.cli.terminal.transfer import transfer_bar
from sup.supervisor.cli.waiting import give_up
from sup.supervisor.client import submit
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import names_program

Start = Callable[[Connection, CallerInput | None], Submitted]

_SHELL_SYNTAX = r"[\s|&;<>()$`\\\"'*?\[\]{}#~!=]"
_OWN_DESCRIPTOR = r"(?<![^\s=])/(?:dev|proc/self)/fd/[0-9]{1,9}(?!\S)"


def run_without_options(words: list[str]) -> None:
    announce(
        lambda connection, _: submit.start(connection, as_command(words, None, None, None), {}),
        follow=False,
        json=False,
    )


def announce(start: Start, follow: bool, json: bool) -> None:
    """Starts a task, and then prints its id or its record, or follows it to its end."""
    connection = Connection()
    connection.progress = transfer_bar
    if follow:
        _follow(connection, start)
        return
    try:
        task = _with_notices(start(connection, None))
    except SupError as error:
        if json and error.task:
            print_json(error.task)
        raise
    if json:
        print_json(task)
    else:
        print(task.id)


def _follow(connection: Connection, start: Start) -> None:
    from sup.supervisor.cli.caller_input import InputOffer
    from sup.supervisor.cli.commands.attach import follow_to_end

    connection.is_patient = True
    with InputOffer(connection) as offer:
        try:
            submitted = start(connection, offer.open())
        except SupError as error:
            if error.code not in (Code.START_FAILED, Code.INVALID):
                give_up(error)
            raise
        task = _with_notices(submitted)
        print(task.id, file=sys.stderr, flush=True)
        offer.serve(submitted)
        follow_to_end(connection, task)


def _with_notices(submitted: Submitted) -> Task:
    task = submitted.task
    if task.status == Status.QUEUED and not task.started_at:
        complain(f"{task.id} is {task.detail}")
    for warning in submitted.warnings:
        complain(warning)
    return task


def read_input() -> bytes:
    """Reads stdin, and refuses more than may be sent without reading it all."""
    if sys.__stdin__ is None:
        raise SupError(Code.INVALID, "- reads stdin, which is closed; give the text as an argument instead")
    data = sys.stdin.buffer.read(INPUT_LIMIT + 1)
    if len(data) > INPUT_LIMIT:
        raise SupError(
            Code.TOO_LARGE,
            f"at most {format_size(INPUT_LIMIT)} can be sent at once; send it in parts, or name a file in it",
        )
    return data


def as_command(words: list[str], shell: bool | None, cwd: str | None, path: str | None) -> str | list[str]:
    """Gives a string for a line for the shell, and a list for an argv."""
    _check_no_substitution(words)
    if shell is None:
        shell = (
            len(words) == 1
            and bool(re.search(_SHELL_SYNTAX, words[0]))
            and not names_program(words[0], cwd, path)
        )
    return " ".join(words) if shell else words


def _check_no_substitution(words: list[str]) -> None:
    """Refuses the path that a shell has made of `<(...)`, which means a pipe of this process alone."""
    for path in re.findall(_OWN_DESCRIPTOR, " ".join(words)):
        if int(os.path.basename(path)) > 2 and os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode):
            cause = f"{path} is a pipe of your shell, as `<(...)` makes, and a task cannot reach it"
            raise SupError(Code.INVALID, f"{cause}; quote the whole command, as in 'diff <(sort a) b'")
