"""Finds a task by what the window calls it."""

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task, task_number
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.wording import title_of


def find_task(connection: Connection, reference: str) -> Task:
    """Finds a task by its id or name, or else by its label, which may be its worktree or its description.

    Among several with one label, a live task goes first, then an agent, and then the latest.
    """
    try:
        return queries.get(connection, reference)
    except SupError as error:
        if error.code != Code.NOT_FOUND:
            raise
        labelled = [
            task
            for task in queries.tasks(connection, search=reference)
            if reference in (task.worktree, title_of(task))
        ]
        if not labelled:
            raise
    return max(labelled, key=lambda task: (task.live, bool(task.agent), task_number(task.id) or 0))
