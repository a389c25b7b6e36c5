"""Orders tasks so that children stand under their parent."""

from collections import defaultdict
from collections.abc import Iterator

from sup.protocol.task import Task


def nested(tasks: list[Task]) -> Iterator[tuple[int, Task]]:
    """Yields each task with its depth, children under their parent. A family stands where its first member did."""
    by_id = {task.id: task for task in tasks}
    children = defaultdict(list)
    roots: dict[str, Task] = {}
    for task in tasks:
        children[task.parent].append(task)
        while task.parent in by_id:
            task = by_id[task.parent]
        roots.setdefault(task.id, task)
    stack = [(0, task) for task in reversed(roots.values())]
    while stack:
        depth, task = stack.pop()
        yield depth, task
        stack += [(depth + 1, child) for child in reversed(children[task.id])]
