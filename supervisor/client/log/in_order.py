"""Waits for the tasks of a set one after the other, for a reader that must keep their order."""

from collections.abc import Callable, Iterator

from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.following import Follower


def ends_in_order(
    connection: Connection, members: Callable[[], list[Task]], on_removal: Callable[[Task], None]
) -> Iterator[Task]:
    """Yields each member once, when it and all before it have ended. It asks for the members until none is new."""
    follower, taken = Follower(connection, since=None), set[str]()
    while waiting := [task for task in members() if task.id not in taken]:
        has_waited = False
        for task in waiting:
            taken.add(task.id)
            # After a wait, even a task that had ended may have been restarted.
            has_waited = has_waited or task.live
            if ended := _at_its_end(follower, task) if has_waited else task:
                yield ended
            else:
                on_removal(task)


def _at_its_end(follower: Follower, task: Task) -> Task | None:
    """Gives the record of a task once it has ended, or None if it is removed."""
    while True:
        if changes := follower.next([(task, None)], wait=task.live):
            if changes.removed:
                return None
            task = changes.tasks[0] if changes.tasks else task
            if not task.live:
                return task
