"""Declares the requests that concern other hosts, by the rules of `requests`."""

from dataclasses import dataclass
from typing import Literal

from sup.protocol import replies
from sup.protocol.errors import Fault
from sup.protocol.hosts import Destination, HostStatus, Installation
from sup.protocol.jobspec import JobSpec
from sup.protocol.jsonvalues import Json
from sup.protocol.requests import Request
from sup.protocol.task import Task


class ListHosts(Request[list[HostStatus]], op="hosts"):
    """Asks for every host."""


class PrepareHost(Request[str], op="host_prepare"):
    """Checks that a host of this name may be added, and asks for the name of this home's directory there."""

    name: str


class GetDestination(Request[Destination], op="host_destination"):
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


class RemoveHost(Request[list[Task]], op="host_remove"):
    """Forgets a host. With `force` its live tasks become `lost`, and the reply has them."""

    name: str
    force: bool


class Errand(Request[replies.ErrandDone], op="errand"):
    """Has the task's host call a method of `Client` that needs git and the files there."""

    id: str
    method: Literal["diff", "worktree_changes", "files_that_keep_worktree", "merge", "discard_ignored_files"]
    options: Json

    @property
    def only_reads(self) -> bool:
        return self.method not in ("merge", "discard_ignored_files")


# A relay makes these of the supervisor on its own host.


@dataclass
class HandedJob:
    """Holds a job with the number and the token of its row in the mirror."""

    number: int
    token: str
    spec: JobSpec
    is_killed: bool


class HandOver(Request[dict[str, Fault]], op="hand_over"):
    """Stores each job that is not stored yet. The reply says, by their ids, why some were refused."""

    jobs: list[HandedJob]
    environment: dict[str, str]


class DescribeHome(Request[replies.HomeFacts], op="describe_home"):
    """Asks for the home's id, and for what is in it."""


class ReadNews(Request[replies.NewsBatch], op="news"):
    """Asks for the events after number `since` with their tasks, and for the tasks with these numbers."""

    since: int | None
    numbers: list[int]
