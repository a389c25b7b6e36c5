"""Declares the requests about groups."""

from typing import NotRequired, TypedDict

from sup.protocol.messages import Request


class GroupSettings(TypedDict):
    name: str
    parallel: int | None
    paused: bool


class GroupStatus(GroupSettings):
    host: NotRequired[str]  # Only the group of another host has this.
    batch: NotRequired[bool]  # Only a group that was made for one batch has this.
    running: int
    queued: int
    completed: int
    failed: int
    killed: int


class ListGroups(Request[list[GroupStatus]], op="groups", reads_only=True):
    """Asks for every group."""


class ChangeGroup(Request[GroupStatus], op="group"):
    """Makes or changes a group. With neither change it only asks for the group."""

    name: str
    parallel: int | None = None
    paused: bool | None = None
    host: str | None = None


class RemoveGroup(Request[None], op="group.remove"):
    """Deletes a group that has no live task."""

    name: str
    host: str | None = None
