"""Carries out `sup run` and `sup rerun` once they are parsed. It needs no typer, which is slow to import."""

import contextlib
import os
import sys
from collections.abc import Callable

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Reason, Status
from sup.protocol.replies import TaskDetails
from sup.protocol.task import Task
from sup.supervisor import Client
from sup.supervisor.cli.argv import as_command
from sup.supervisor.cli.printer import Printer
from sup.supervisor.cli.terminal import complain, is_terminal, print_json
from sup.supervisor.cli.waiting import exit_as, give_up, speaking_for


def run_without_options(words: list[str]) -> None:
    announce(lambda client: client.run(as_command(words, None, None, None)), follow=False, json=False)


def announce(start: Callable[[Client], Task], follow: bool, json: bool) -> None:
    """Starts a task, and then prints its id or its record, or follows it to its end."""
    client = Client()
    if follow:
        client.be_patient()
    try:
        task = start(client)
    except SupError as error:
        if json and error.task:
            print_json(error.task)
        if follow and error.code not in (Code.START_FAILED, Code.INVALID):
            give_up(error)
        raise
    if (task.status == Status.QUEUED and not task.started_at) or task.reason == Reason.DEPENDENCY:
        complain(f"{task.id} is {task.detail}")
    details = pass_on_warnings(client, task.id, task.id)
    if follow:
        print(task.id, file=sys.stderr, flush=True)
        takes_keys = bool(details and details.has_terminal and details.sbatch is None and os.isatty(0))
        _follow_to_end(client, task, takes_keys)
    elif json:
        print_json(task)
    else:
        print(task.id)


def pass_on_warnings(client: Client, id: str, subject: str) -> TaskDetails | None:
    """Prints what the supervisor has to warn of, and what the new task cannot be given."""
    with contextlib.suppress(SupError):  # The task has started, whatever has become of the supervisor since.
        for warning in client.daemon_status().get("warnings", []):
            complain(warning)
    details = _details_of(client, id)
    if details and details.shortfalls:
        complain(
            f"{subject} gets {', and '.join(details.shortfalls)}, since the supervisor was started so; "
            "after `sup daemon stop` (tasks run on), the next command starts one with yours"
        )
    return details


def _details_of(client: Client, id: str) -> TaskDetails | None:
    try:
        return client.details(id)
    except SupError:
        return None  # The task has been started, so its id must be printed whatever happens here.


def _follow_to_end(client: Client, task: Task, takes_keys: bool) -> None:
    with speaking_for(client, [task.id]):
        with contextlib.ExitStack() as terminal:
            if takes_keys:
                from sup.supervisor.cli.keyboard import Keyboard

                terminal.enter_context(Keyboard(client, task))
            printer = Printer(timestamps=False, keeps_streams_apart=True)
            printer.print(client.stream(task, follow=True), promptly=True)
        task = client.wait(task)
        if is_terminal():
            client.mark_seen(task)
    exit_as([task])
