"""Tells an agent what becomes of its children. News goes to its worker as stored orders, so that none is lost."""

from sup.protocol.labels import Labels, is_own_command
from sup.protocol.messages import orders
from sup.protocol.text import one_line, shortened
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table


def tell_parent(table: Table, child: Row, is_read: bool = False) -> None:
    """Says whether to stay for the child, and how it ended. `is_read` takes back news that the agent has."""
    parent = table.get(child.state.parent)
    if not (parent and _is_listening(parent)):
        return
    news = None if is_read else _news(child, parent)
    if news or is_read or child.is_agent:
        table.apply(parent, facts.Ordered(orders.ChildUpdate(new_id(), child.id, child.is_awaited, news)))


def tell_parent_of_batch(table: Table, last: Row, summary: str) -> None:
    """Gives one piece of news for a batch of commands, under the id of the last to end."""
    parent, stop = table.get(last.state.parent), last.state.stop
    if parent and _is_listening(parent) and not last.is_agent and not (stop and stop.by == parent.id):
        table.apply(parent, facts.Ordered(orders.ChildUpdate(new_id(), last.id, False, summary)))


def _is_listening(parent: Row) -> bool:
    return parent.is_agent and parent.is_live and not parent.state.stop


def is_being_told(parent: Row, child: Row) -> bool:
    return parent.has_worker and any(
        isinstance(order, orders.ChildUpdate) and order.child == child.id for order in parent.state.orders
    )


def _news(child: Row, parent: Row) -> str | None:
    stop = child.state.stop
    if child.is_live or child.state.is_foreground or (stop and stop.by == parent.id):
        return None
    if child.spec.batch and not child.is_agent:
        return None
    task = child.task
    what = shortened(one_line(task.description or task.command[-1]), 80)
    if task.values and not is_own_command(task):
        what = f"{Labels([task]).of(task, 60)}: {what}"
    return f"{task.id} ({what}) {task.status}" + (f": {shortened(task.detail, 300)}" if task.detail else "")
