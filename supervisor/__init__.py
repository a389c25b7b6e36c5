"""Exports sup's Python API. The names below are the whole public surface."""

# Every command runs this file, and importing typing would take a tenth of a short one's time.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from sup.protocol.errors import SupError
    from sup.protocol.task import Task
    from sup.supervisor.client.api import Client
    from sup.supervisor.client.log.output import Chunk, Output

__all__ = ["Chunk", "Client", "Output", "SupError", "Task"]

# Python runs this file before any module below it, so a name is loaded only once it is asked for.
_MODULES = {
    "Chunk": "sup.supervisor.client.log.output",
    "Client": "sup.supervisor.client.api",
    "Output": "sup.supervisor.client.log.output",
    "SupError": "sup.protocol.errors",
    "Task": "sup.protocol.task",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        import importlib

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
