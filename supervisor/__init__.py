"""Exports sup's Python API. The names below are the whole public surface."""

from sup.protocol.errors import SupError
from sup.protocol.task import Task
from sup.supervisor.client.api import Client
from sup.supervisor.client.log.output import Chunk, Output

__all__ = ["Chunk", "Client", "Output", "SupError", "Task"]
