"""Follows a new task to its end, for `sup run -f` and `sup rerun -f`."""

import contextlib
import os

from sup.protocol.task import Task
from sup.supervisor.cli.keyboard import Keyboard
from sup.supervisor.cli.printer import Printer
from sup.supervisor.cli.terminal import complain, is_terminal
from sup.supervisor.cli.waiting import exit_as, speaking_for
from sup.supervisor.client import queries, waiting
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log import task_log


def follow_to_end(connection: Connection, task: Task) -> None:
    def warn(error: Exception) -> None:
        complain(f"what was typed may not have reached {task.id}: {error}")

    with speaking_for(connection, [task.id]):
        with contextlib.ExitStack() as terminal:
            details = queries.details(connection, task) if os.isatty(0) else None
            if details and details.has_terminal and details.sbatch is None:
                terminal.enter_context(Keyboard(connection, task, warn))
            printer = Printer(timestamps=False, keeps_streams_apart=True)
            printer.print(task_log.stream(connection, task, follow=True), promptly=True)
        task = waiting.wait(connection, task)
        if is_terminal():
            queries.mark_seen(connection, task)
    exit_as([task])
