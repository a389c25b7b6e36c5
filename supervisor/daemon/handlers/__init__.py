"""Has one function for each request. Importing a module here registers its handlers."""

from sup.supervisor.daemon.handlers import (  # noqa: F401
    agents,
    batch,
    changes,
    control,
    groups,
    hosts,
    kill,
    queries,
    relayed,
    removal,
    restart,
    submit,
    tools,
    waiting,
)
from sup.supervisor.daemon.handlers.registry import HANDLERS, dispatch

__all__ = ["HANDLERS", "dispatch"]
