"""Finds what is uncommitted in a worktree, whatever git has been told to overlook, and picks the work out of it."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sup.supervisor.git.generated import Record, Source, Untracked, unchanged_among
from sup.supervisor.git.git import Git

_SEEING_ALL = ("core.sparseCheckout=false", "core.ignoreStat=false", "core.splitIndex=false")
_Git = TypeVar("_Git", bound=Git)


def overlooked(git: Git) -> set[str]:
    """Lists the tracked files that git takes for unchanged without looking, but none that a sparse checkout lacks."""
    return {
        entry[2:]
        for entry in git.names("ls-files", "-v")
        if entry[0] == "h" or (entry[0] in "Ss" and os.path.lexists(os.path.join(git.directory, entry[2:])))
    }


@contextlib.contextmanager
def seeing_all(git: _Git) -> Iterator[_Git]:
    """Gives a git that overlooks no file. It runs no hooks, and works on a copy of the index."""
    with git.without_hooks().with_settings(*_SEEING_ALL).draft_index() as draft:
        if names := overlooked(draft):
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                draft.run("update-index", flag, "-z", "--stdin", input="\0".join(names) + "\0")
        yield draft


@dataclass(frozen=True)
class NewFiles:
    """Sorts the untracked files that git does not ignore. Caches and a setup's unchanged files are in no set."""

    work: set[str]
    left_out: set[str]  # These appeared during a check or a merge.
    repositories: set[str]
    unreadable: list[str]  # These are folders.


def new_files(git: Git) -> NewFiles:
    found = Untracked(git.without_hooks())
    names = found.names - unchanged_among(git, found.names, Source.COPY, Source.SETUP)
    left_out = unchanged_among(git, names, Source.CHECK)
    left_out |= names & Record(git, Source.MERGE).fingerprints.keys() if names else set()
    repositories = {name for name in names if name.endswith("/")}
    return NewFiles(names - left_out - repositories, left_out, repositories, found.unreadable)


def edited_files(git: Git, *options: str) -> set[str]:
    """Lists the tracked files that differ from HEAD, in the index or on disk."""
    with seeing_all(git) as draft:
        return {entry[3:] for entry in draft.status("--untracked-files=no", *options)}


def uncommitted_work(git: Git, *options: str) -> set[str]:
    new = new_files(git)
    return edited_files(git, *options) | new.work | new.repositories | set(new.unreadable)


def stage_new_files(git: Git, names: Collection[str]) -> None:
    """Unlike `git add`, this takes files outside a sparse checkout, and needs no pattern for each."""
    if names:
        git.without_hooks().run(
            "update-index", "--add", "--replace", "-z", "--stdin", input="\0".join(names) + "\0"
        )
