"""Implements `sup restart`."""

from typing import Annotated

import typer

from sup.protocol.text import counted
from sup.supervisor.cli.parameters import GroupFilter, StatusFilter, TasksArgument, chosen_ids
from sup.supervisor.cli.terminal.streams import fail_on, going_on_after_interrupt, say, say_each
from sup.supervisor.client import control
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.wording import left_queued_words, restarted_words


def restart(
    ids: TasksArgument = None,
    group: GroupFilter = None,
    status: StatusFilter = None,
    update_env: Annotated[
        bool, typer.Option("--update-env", help="Take your environment as it is now.")
    ] = False,
) -> None:
    """Run tasks again under the same ids, stopping live ones first.

    \b
    Example:
      sup restart web --update-env
      sup restart -g sweep --status failed
    """
    connection = Connection()
    chosen = chosen_ids(connection, ids, group, status, "restart")
    with going_on_after_interrupt("restart"):
        result = control.restart_many(connection, chosen, update_env)
    say_each(
        list(map(restarted_words, result.restarted)), f"Restarted {counted(len(result.restarted), 'task')}."
    )
    say_each(
        [left_queued_words(task, update_env, f"`sup resume {task.id}`") for task in result.left_alone],
        f"Left {counted(len(result.left_alone), 'queued task')} alone.",
    )
    if not (result.restarted or result.left_alone or result.errors):
        say("Nothing to restart.")
    fail_on(result.errors)
