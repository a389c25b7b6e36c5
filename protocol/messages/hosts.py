"""Declares the requests that list, add and remove other machines."""

from enum import StrEnum
from typing import NamedTuple, TypedDict

from sup.protocol.hosts import Destination, Installation
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages import Request
from sup.protocol.task import Task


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
    slurm: bool
    state: str
    detail: str | None
    unreachable_since: str | None
    home: str
    live_tasks: int


class ListHosts(Request[list[HostStatus]], op="hosts", reads_only=True):
    """Asks for every host."""


class PrepareHost(Request[str], op="host_prepare", reads_only=True):
    """Checks that a host of this name may be added, and asks for the name of this home's directory there."""

    name: str


class GetDestination(Request[Destination], op="host_destination", reads_only=True):
    """Asks how a host is reached."""

    name: str


class AddHost(Request[HostStatus], op="host_add"):
    """Stores or changes a host on which sup is installed, and then does what `ConnectHost` does."""

    name: str
    destination: Destination
    installation: Installation
    environment: dict[str, str]


class ConnectHost(Request[HostStatus], op="host_connect"):
    """Has `ssh` try a host now, with this environment, and replies once a link is open or has failed."""

    name: str
    environment: dict[str, str]


class Access(NamedTuple):
    address: str
    installation: Installation


class ReachHost(Request[Access], op="host_reach"):
    """Asks how a client starts a program of this build on a host, and replies once a link is open."""

    name: str
    environment: dict[str, str]


class GetSpec(Request[JobSpec], op="spec", reads_only=True):
    """Asks for a task's job as it was given on this machine, where a far task's record is its host's word."""

    id: str


class RemoveHost(Request[list[Task]], op="host_remove"):
    """Forgets a host. With `force` its live tasks become `lost`, and the reply has them."""

    name: str
    force: bool
