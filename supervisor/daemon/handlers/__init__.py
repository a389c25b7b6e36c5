"""Has one function for each request. Importing a module here registers its handlers."""

from sup.supervisor.daemon.handlers import (  # noqa: F401
    agents,
    batch,
    control,
    deliveries,
    groups,
    hosts,
    kill,
    queries,
    relayed,
    removal,
    restart,
    set_values,
    submit,
    tools,
    waiting,
)
from sup.supervisor.daemon.handlers.routing import HANDLERS, dispatch

__all__ = ["HANDLERS", "dispatch"]
