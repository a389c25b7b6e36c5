"""Says why a queued task waits, or will never start."""

from collections.abc import Sequence

from sup.protocol.task import Status, task_id
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.dependents import FEW
from sup.supervisor.daemon.model.gpus import capacity_for, waiting_for_gpus
from sup.supervisor.daemon.model.groups import Group
from sup.supervisor.daemon.model.row import Row


def naming(numbers: Sequence[int], cause: Cause) -> Why:
    return Why(cause, tuple(map(task_id, numbers)))


def waiting_for(row: Row, numbers: Sequence[int]) -> Why:
    """Names only a few tasks, since a longer list would change with the end of each."""
    if len(numbers) > FEW:
        return Why(Cause.DEPENDENCIES, numbers=(max(len(row.spec.after), len(numbers)),))
    return naming(numbers, Cause.DEPENDENCIES)


def failure_of(number: int, other: Row | None) -> facts.DependencyFailed | None:
    """Says what became of a task that others come after, if it will never let them start."""
    if other is None:
        return facts.DependencyFailed(number, "was removed")
    if other.is_live or other.lets_others_start:
        return None
    fate = "without having been ready" if other.status == Status.COMPLETED else f"as {other.status}"
    return facts.DependencyFailed(number, "(the setup of its worktree) " * other.is_setup + f"ended {fate}")


def likely_wait(row: Row, group: Group) -> Why | None:
    """Foresees what a review will say of a new task at the end of a long queue."""
    if awaits := row.awaits:
        return waiting_for(row, awaits)
    if row.spec.at:
        return Why(Cause.TIME, quote=row.spec.at.words)
    if group.is_paused or _is_bound_by_gpus(row, group):
        return why_waiting(row, group)
    return Why(Cause.SLOT, quote=group.name) if group.parallel else None


def _is_bound_by_gpus(row: Row, group: Group) -> bool:
    wish = row.spec.gpu_wish
    return wish is not None and not wish.is_shared and not 0 < group.parallel < capacity_for(wish)


def why_waiting(row: Row, group: Group) -> Why:
    if group.is_paused:
        return Why(Cause.PAUSED_GROUP, quote=group.name)
    if row.spec.gpu_wish and (group.has_room or _is_bound_by_gpus(row, group)):
        return waiting_for_gpus(row.spec.gpu_wish)
    if group.has_room:
        return Why(Cause.MAX_RUNNING)
    return Why(Cause.SLOT, quote=group.name)
