"""Declares the requests about the work in a task's worktree."""

from typing import NotRequired, TypedDict, TypeVar

from sup.protocol.messages import Sending, TaskRequest
from sup.protocol.task import Task

_Reply = TypeVar("_Reply")


class Errand(TaskRequest[_Reply]):
    """Needs git and the task's files. So the client carries it out, or for a far task the relay, and no supervisor."""


class FileDiff(TypedDict):
    """Describes the change to one file."""

    path: str
    old_path: str | None  # Only a renamed file has one.
    status: str  # This is added, modified, deleted or renamed.
    binary: bool
    added: int
    removed: int
    patch: str | None  # As in a path, a byte that is not UTF-8 is a lone surrogate.


class Diff(TypedDict):
    """Describes all that a worktree holds beyond its base, as `sup diff --json` prints it."""

    worktree_path: str
    base: str
    base_recorded: bool
    merge_base: str
    added: int
    removed: int
    files: list[FileDiff]
    repositories: list[str]  # These are untracked repositories in the worktree, whose files are left out.
    unreadable: list[str]  # These are folders, whose files are left out too.
    left_out: list[str]  # These new files appeared during a check or a merge.
    ignored: NotRequired[list[str]]  # Git ignores these, and they are no cache, nor a setup's or a check's.


class Fetched(TypedDict):
    """Describes what came of one directory, as `sup get --json` prints it. Names are relative to `directory`."""

    task: str
    directory: str
    files: list[str]
    bytes: int
    unchanged: list[str]  # These were the same here already.
    deleted: list[str]  # The task has deleted these, and they are still here.
    links: list[str]  # These lead out of the task's directory, and were left there.
    refused: dict[str, str]  # Each of these has the cause.


class GetDiff(Errand[Diff], op="diff", reads_only=True):
    """Compares the worktree with its base. With `stat` the reply has counts, but no patches."""

    stat: bool


class DescribeWork(Errand[list[str]], op="describe_work", reads_only=True):
    """Asks for a few lines on the commits and the files that the worktree holds."""

    sending = Sending.GLANCE


class HoldsWork(Errand[bool], op="holds_work", reads_only=True):
    """Asks whether the worktree has edits, new files or commits that are not merged."""

    sending = Sending.GLANCE


class GetCheck(Errand[str | None], op="get_check", reads_only=True):
    """Asks for the worktree's check."""

    sending = Sending.GLANCE


class SetCheck(Errand[None], op="set_check"):
    """Changes the worktree's check. An empty line removes it."""

    line: str


class StartMerge(Errand[Task], op="merge"):
    """Starts a task that merges the worktree into its base. The fields are the options of `sup merge`."""

    sending = Sending.ONCE

    squash: bool
    message: str | None
    resolve: bool
    max_checks: int | None
    keep: bool
    discard: bool


class StartPush(Errand[Task], op="push"):
    """Starts a task that pushes the worktree's branch."""

    sending = Sending.ONCE

    message: str | None


class NoteArrival(Errand[None], op="note_arrival"):
    """Says that the user's machine has merged or pushed a worktree's work, as it was at these two commits."""

    tip: str
    state: str
    left_behind: list[str]
    landed: str | None  # A merge has moved the base to this commit.
    merged_into: str | None
    pushed_to: str | None


class ListNewFiles(Errand[list[str]], op="new_files", reads_only=True):
    """Asks for the untracked files that a merge or a push would commit."""


class AddNewFiles(Errand[None], op="add_new_files"):
    """Stages the new files of a failed task that the user has agreed to."""

    names: list[str]


class ListIgnoredFiles(Errand[list[str]], op="ignored_files", reads_only=True):
    """Asks for the ignored files in a merged worktree, if they are all that keeps it from being removed."""


class DiscardIgnoredFiles(Errand[str | None], op="discard_ignored_files"):
    """Removes a merged worktree in spite of its ignored files. The reply says why it is still kept."""

    sending = Sending.ONCE
