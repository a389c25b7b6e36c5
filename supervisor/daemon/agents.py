"""What an agent's worker is told at its start, beyond what a shell task's is."""

from sup.protocol.spec import Spec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table


def is_one_shot(row: Row) -> bool:
    return "agent" in row.spec and not row.spec["agent"]["keep"] and not row.is_resumed


def is_awaited(row: Row) -> bool:
    """Whether a one-shot parent stays for this child. A kept agent might never end."""
    return row.task.live and is_one_shot(row)


def awaited_children(table: Table, row: Row) -> list[str]:
    return (
        [child.task.id for child in table.children(row) if is_awaited(child)] if "agent" in row.spec else []
    )


def spec_for_attempt(row: Row) -> Spec:
    if not row.is_resumed:
        return row.spec
    agent = row.spec["agent"].copy()
    agent["keep"] = True
    if "turns" in row.agent:  # otherwise it never ran, and has yet to get its prompt
        agent["prompt"] = None
    if row.agent.get("turns"):
        agent["session"] = row.task.session_id  # the log has it too, unless a power cut took that
    return row.spec | {"agent": agent}
