"""Asks a running supervisor for what completion offers. It starts none, replaces none, and waits only briefly."""

import time

from sup.protocol import host_requests, requests
from sup.protocol.errors import SupError
from sup.protocol.home import Home
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection, StartPolicy

_PATIENCE = 0.5


def _ask(request: requests.Request[requests.Reply]) -> requests.Reply | None:
    """Gives None for any trouble, since a message would land in the middle of the line being typed."""
    try:
        return Connection(Home()).call(request, StartPolicy.NEVER, time.monotonic() + _PATIENCE)
    except (SupError, OSError):
        return None


def recent_tasks(ended_limit: int) -> list[Task]:
    """Lists the live tasks, and then the latest ended ones."""
    page = _ask(requests.ListTasks(ended_limit=ended_limit))
    return page.live + page.ended if page else []


def group_names() -> list[str]:
    return [group["name"] for group in _ask(requests.ListGroups()) or []]


def host_names() -> list[str]:
    return [host["name"] for host in _ask(host_requests.ListHosts()) or []]


def agent_names() -> list[str]:
    return [preset.name for preset in _ask(requests.ListPresets()) or []]
