"""Holds the part of `Client` that changes a task after its start."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sup.protocol import requests
from sup.protocol.job_checks import PERMISSIONS
from sup.protocol.task import Ref, Task
from sup.supervisor.client.base import ClientBase

if TYPE_CHECKING:
    from sup.protocol.agent.summary import Setting


def _as_text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


class Changes(ClientBase):
    """Lists and sets the keys of `sup set`."""

    def set(self, id: Ref, values: Mapping[str, object] | None = None, /, **more: object) -> Task:
        """Sets the keys of `sup set`, which may be given as a mapping or as keywords."""
        given = {key: _as_text(value) for key, value in {**(values or {}), **more}.items()}
        return self._call(requests.Set(self.id_of(id), given)).task

    def set_permissions(self, id: Ref, permissions: str) -> Task:
        return self._call(requests.SetPermissions(self.id_of(id), permissions)).task

    def options(self, id: Ref) -> "list[Setting]":
        """Lists the keys that `set` takes for this task, each with its value and its choices."""
        # Few commands need the agents' types, which are slow to import.
        from sup.protocol.agent.options import Choice, Option
        from sup.protocol.agent.summary import summarize_option

        task = self.get(id)
        options = [Option("name", task.name or ""), Option("priority", str(task.priority))]
        if task.type == "agent":
            state = self.log_of(task).transcript().state
            rules = "; ".join(rule.scope for rule in state.rules)
            options += [
                Option("permissions", task.permissions or "", [Choice(each, each) for each in PERMISSIONS]),
                Option("always", rules or "none", [Choice("none", "none")]),
                *state.options,
            ]
        return list(map(summarize_option, options))
