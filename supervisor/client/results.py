"""What the operations on several tasks return."""

from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.shapes import Json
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


class Killing(NamedTuple):
    stopped: list[Stopped]
    errors: list[SupError]


class Removal(NamedTuple):
    removed: list[str]
    errors: list[SupError]
    kept: dict[str, int]  # how many, by the reason


def errors_in(reply: Json) -> list[SupError]:
    return [SupError(**error) for error in reply["errors"]]


def removal_in(reply: Json) -> Removal:
    return Removal(reply["removed"], errors_in(reply), reply.get("kept", {}))
