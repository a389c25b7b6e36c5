"""Declares what sup knows of another machine."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TypedDict


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Says how to reach a host, as the user gave it."""

    address: str  # This is anything that `ssh` takes as its destination.
    python: str | None = None


@dataclass(frozen=True, kw_only=True)
class Installation:
    """Says where sup is on a host. The paths are absolute ones of that host."""

    build: str  # This changes whenever sup's code does.
    python: str  # This interpreter imports that build, and has a program named `sup` beside it.
    home: str


class HostState(StrEnum):
    CONNECTED = "connected"
    CONNECTING = "connecting"
    INSTALLING = "installing"
    UNREACHABLE = "unreachable"
    NEEDS_LOGIN = "needs_login"


class HostStatus(TypedDict):
    """Describes a host, as `sup host --json` prints it."""

    name: str
    destination: str
    state: str
    detail: str | None
    unreachable_since: str | None
    home: str
    live_tasks: int
