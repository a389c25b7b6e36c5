"""Finds what is uncommitted in a worktree, whatever git has been told to overlook, and picks the work out of it."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sup.supervisor.git.generated import Source, Untracked, unchanged_among
from sup.supervisor.git.git import Git

_SEEING_ALL = ("core.sparseCheckout=false", "core.ignoreStat=false", "core.splitIndex=false")
_Git = TypeVar("_Git", bound=Git)


def overlooked(git: Git) -> set[str]:
    """Lists the tracked files that git takes for unchanged without looking, but none that a sparse checkout lacks."""
    flagged = re.findall(r"\0([hSs]) ([^\0]+)", "\0" + git.run("ls-files", "-z", "-v"))
    return {
        name for flag, name in flagged if flag == "h" or os.path.lexists(os.path.join(git.directory, name))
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
    left_out = unchanged_among(git, names, Source.CHECK, Source.MERGE)
    repositories = {name for name in names if name.endswith("/")}
    return NewFiles(names - left_out - repositories, left_out, repositories - left_out, found.unreadable)


def edited_files(git: Git, *options: str) -> set[str]:
    """Lists the tracked files that differ from HEAD, in the index or on disk."""
    with seeing_all(git) as draft:
        return {entry[3:] for entry in draft.status("--untracked-files=no", *options)}


def changed_submodules(git: Git) -> tuple[set[str], set[str]]:
    """Lists the submodules with uncommitted files, and those that are behind the commit which the index names.

    One is behind if it could not be updated after a merge. To commit that would undo the base's change.
    """
    edited, behind = set[str](), set[str]()
    if not os.path.exists(os.path.join(git.directory, ".gitmodules")):
        return edited, behind
    for entry in git.status("--porcelain=v2"):
        if not re.match(r"1 .. S", entry):
            continue
        # After the `S` there is a letter each for another commit, edits and new files.
        _, _, state, *_, staged, name = entry.split(" ", 8)
        submodule = Git(os.path.join(git.directory, name))
        if state[2:] != "..":
            edited.add(name)
        elif state[1] == "C" and (not submodule.commit_of(staged) or submodule.contains(staged, "HEAD")):
            behind.add(name)
    return edited, behind


def uncommitted_work(git: Git, new: NewFiles | None = None) -> set[str]:
    """A caller that has just listed the new files gives them."""
    new = new or new_files(git)
    return edited_files(git) - changed_submodules(git)[1] | new.work | new.repositories | set(new.unreadable)


def stage_new_files(git: Git, names: Collection[str]) -> None:
    """Unlike `git add`, this takes files outside a sparse checkout, and needs no pattern for each."""
    if names:
        git.without_hooks().run(
            "update-index", "--add", "--replace", "-z", "--stdin", input="\0".join(names) + "\0"
        )
