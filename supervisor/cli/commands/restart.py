"""Implements `sup restart`."""

from typing import Annotated

import typer

from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.supervisor.cli.parameters import GroupFilter, StatusFilter, TasksArgument, chosen_ids
from sup.supervisor.cli.terminal.streams import fail_on, say
from sup.supervisor.client import control
from sup.supervisor.client.connection import Connection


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
        say(f"{task.id} restarted{_since(task)}")
    for task in result.left_alone:
        fate = "keeps its place, with your environment" if update_env else "was left alone"
        remedy = "Slurm decides when it starts" if task.job_id else f"`sup resume {task.id}` starts it now"
        say(f"{task.id} is queued, and {fate}; {remedy}")
    if not (result.restarted or result.left_alone or result.errors):
        say("Nothing to restart.")
    fail_on(result.errors)


def _since(task: Task) -> str:
    if task.status == Status.QUEUED:
        return f", and is {task.detail or task.status}"
    return f" (attempt {task.attempt})" if task.attempt > 1 else ""
