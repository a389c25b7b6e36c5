"""What the operations on several tasks return."""

import os
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.task import Task


class Listing(NamedTuple):
    tasks: list[Task]
    more: int  # matches that the limit left out
    warning: str | None  # a fault in the settings


class Stopped(NamedTuple):
    task: Task
    was_live: bool
    leftovers: int  # how many it had before
    survivors: list[str]


class KillResult(NamedTuple):
    stopped: list[Stopped]
    errors: list[SupError]


class Removal(NamedTuple):
    removed: list[str]
    errors: list[SupError]
    kept: dict[str, int]  # how many, by the reason
    worktrees: dict[str, str | None]  # by path: why it was kept, or None if it was removed


def errors_in(reply: Json) -> list[SupError]:
    return [SupError(**error) for error in reply["errors"]]


def removal_in(reply: Json) -> Removal:
    """Also removes the worktrees that nothing needs any more."""
    worktrees = {}
    for path, user in reply["worktrees"].items():
        from sup.supervisor.client.worktrees import remove_if_spare

        if os.path.exists(path):
            worktrees[path] = f"{user} uses it" if user else remove_if_spare(path)
    return Removal(reply["removed"], errors_in(reply), reply.get("kept", {}), worktrees)
