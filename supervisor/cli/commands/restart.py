"""Implements `sup restart`."""

from typing import Annotated

import typer

from sup.supervisor.cli.parameters import GroupFilter, StatusFilter, TasksArgument, chosen_ids
from sup.supervisor.cli.terminal.streams import fail_on, say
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
    result = control.restart_many(connection, chosen_ids(connection, ids, group, status), update_env)
    for task in result.restarted:
        say(restarted_words(task))
    for task in result.left_alone:
        say(left_queued_words(task, update_env, f"`sup resume {task.id}`"))
    if not (result.restarted or result.left_alone or result.errors):
        say("Nothing to restart.")
    fail_on(result.errors)
