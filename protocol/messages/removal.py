"""Declares the requests that delete tasks."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sup.protocol.errors import Fault
from sup.protocol.messages import Request
from sup.protocol.task import Task


class Kept(NamedTuple):
    """Says why a worktree stays, and whether `--discard` would give it up."""

    reason: str
    holds_work: bool = False


@dataclass
class Removed:
    """Lists the tasks that were deleted, and the reasons why others were not."""

    removed: list[str]
    errors: list[Fault]
    # Each worktree that the client is to look at is here by its path, with a task that still uses it, if one does.
    users: dict[str, str | None] = field(default_factory=dict)
    # These worktrees have been looked at. One that was removed has None.
    worktrees: dict[str, Kept | None] = field(default_factory=dict)
    # `sup clean` counts the tasks that it kept, by the reason.
    kept: dict[str, int] = field(default_factory=dict)
    # It would remove these too, once the client has found no work in their worktrees.
    in_doubt: list[Task] = field(default_factory=list)


class Remove(Request[Removed], op="remove"):
    """Deletes ended tasks and their output. With `discard`, an id may also mean a worktree that was kept."""

    ids: list[str]
    discard: bool = False
    # Without this, a task with a snapshot comes back as in doubt, since its results are fetched by its id.
    is_looked_at: bool = False


class Clean(Request[Removed], op="clean"):
    """Deletes the ended tasks that nobody needs any more."""

    all: bool
    older_than: float | None = None
    group: str | None = None
    status: list[str] | None = None
    is_dry_run: bool = False
    spare: list[str] = field(default_factory=list)  # The worktrees of these tasks hold no work.


class CleanWorktrees(Request[Removed], op="clean_worktrees"):
    """Does the part of `Clean` that concerns the worktrees which have outlasted their tasks."""


class ForgetWorktrees(Request[None], op="forget_worktrees"):
    """Says that these worktrees are gone, or are not sup's, so that `sup clean` need not look at them again."""

    paths: list[str]
