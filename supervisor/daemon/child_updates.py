"""Keeps an agent's worker informed of its children, by stored requests, so that no news is lost."""

from sup.protocol.jsonvalues import Json
from sup.protocol.text import one_line, shortened
from sup.protocol.wire import new_id
from sup.supervisor.daemon.agents import is_awaited
from sup.supervisor.daemon.local.host import Crew
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table


def is_telling(parent: Row, child: Row) -> bool:
    return parent.is_attended and any(request.get("child") == child.task.id for request in parent.requests)


class Kinship:
    def __init__(self, table: Table, crew: Crew) -> None:
        self._table = table
        self._crew = crew

    def hear(self, row: Row, event: Json) -> None:
        if event["type"] == "ended":
            self.tell_parent(row)
        elif event["type"] == "turn_ended" and event["stop_reason"] == "cancelled":
            self.stop_foreground(row)  # again: one may have been on its way at the interrupt

    def stop_foreground(self, agent: Row) -> None:
        commands = [
            row for row in self._table.children(agent) if row.is_foreground and row.task.live and not row.stop
        ]
        for row in self._table.families(commands):
            self._crew.stop(row, f"an interrupt of {agent.task.id}", row.spec["grace"])

    def tell_parent(self, child: Row, is_read: bool = False) -> None:
        parent = self._table.get(child.parent_number)
        if not parent or parent.task.type != "agent" or not parent.task.live or parent.stop:
            return
        news = None if is_read else self._news(child, parent)
        if news or is_read or child.task.type == "agent":
            request = {"op": "child", "child": child.task.id, "awaited": is_awaited(child), "news": news}
            self._crew.request(parent, {"id": new_id()} | request)

    @staticmethod
    def _news(child: Row, parent: Row) -> str | None:
        task = child.task
        if task.live or child.is_foreground or (child.stop and child.stop["by"] == parent.task.id):
            return None
        what = shortened(one_line(task.description or task.command[-1]), 80)
        return f"{task.id} ({what}) {task.status}" + (
            f": {shortened(task.detail, 300)}" if task.detail else ""
        )
