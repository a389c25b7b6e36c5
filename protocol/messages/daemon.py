"""Declares the requests about the supervisor itself.

An upgrade must be able to see and stop a supervisor of any release, so these two never change.
"""

from typing import NotRequired, TypedDict

from sup.protocol.messages import Request


class DaemonStatus(TypedDict):
    """Describes the supervisor, and what tasks inherit from it. Every release must be able to read this."""

    pid: int
    version: str
    host: str
    pid_namespace: str
    started_at: str
    home: str
    socket: str
    fork_server_pid: int | None
    live_tasks: int
    niceness: int
    groups: list[int]
    hard_limits: dict[str, int | None]
    sandbox: dict[str, str]
    warnings: NotRequired[list[str]]  # These tell of failures that no request was waiting to hear of.


class GetDaemonStatus(Request[DaemonStatus], op="daemon.status", reads_only=True):
    """Asks about the supervisor."""


class StopDaemon(Request[DaemonStatus], op="daemon.stop"):
    """Makes the supervisor exit after this reply. Tasks run on."""
