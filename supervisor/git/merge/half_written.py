"""Keeps git from writing over somebody's files, and takes back what a git that was cut short has half written."""

import contextlib
import functools
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from sup.protocol.text import one_line
from sup.supervisor.git.git import Git, folders_above, refusal

# An editor's `git status` holds the index's lock for a moment.
_LOCK_PATIENCE = 3.0
_LOCKED = ("index", "HEAD", "ORIG_HEAD", "MERGE_HEAD", "AUTO_MERGE", "reftable/tables.list")
# A write that a full disk or a kill has cut short ends at a multiple of this.
_BLOCK = 512


@dataclass(frozen=True)
class Move:
    """Describes a step that takes a checkout from one commit towards another. It is noted before it begins."""

    checkout: str
    reference: str | None  # This is None on a detached HEAD.
    old: str
    new: str
    # These files and folders were ignored before, and the new commit brings other rules.
    ignored: list[str] = field(default_factory=list)
    earlier_tips: int = 0  # The branch's reflog had so many entries.
    arrived: list[str] = field(default_factory=list)  # These were as the new commit has them already.


def check_unlocked(git: Git, reference: str | None) -> None:
    """Raises if git holds a lock that a commit in this checkout needs. Only the user can know that it is stale."""
    own, common = git.own_directory(), git.common_directory()
    names = [os.path.join(own, name) for name in _LOCKED]
    names += [os.path.join(common, name) for name in filter(None, (reference, _LOCKED[-1]))]
    deadline = time.monotonic() + _LOCK_PATIENCE
    while locks := sorted({lock for name in names if os.path.exists(lock := f"{name}.lock")}):
        if time.monotonic() > deadline:
            remedy = (
                f"if no git is running there, it was killed: run `{one_line(shlex.join(['rm', *locks]))}`"
            )
            raise refusal(f"git has locked {git.directory}; {remedy}, and try again")
        time.sleep(0.05)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_file(git: Git, name: str) -> bool:
    """Says whether git would see a file or a symbolic link there."""
    path = os.path.join(git.directory, name)
    is_reached = all(_is_folder(os.path.join(git.directory, folder)) for folder in folders_above(name))
    return is_reached and (os.path.islink(path) or os.path.isfile(path))


def untracked_in_the_way(git: Git, coming: Collection[str]) -> set[str]:
    """Finds the untracked files, ignored or not, that would have to go for these to be written."""

    @functools.cache
    def first_non_folder(name: str) -> str | None:
        above = first_non_folder(folder) if (folder := name.rpartition("/")[0]) else None
        return above or (None if _is_folder(os.path.join(git.directory, name)) else name)

    steps = {name: first_non_folder(name) for name in coming}
    found = {
        step for step in set(steps.values()) if step and os.path.lexists(os.path.join(git.directory, step))
    }
    for folder in (name for name, step in steps.items() if step is None):
        found.update(git.names("ls-files", "--others", "--", f":(literal){folder}"))
    tracked = git.names("ls-files") if found else []
    if (found := found.difference(tracked)) and git.is_set("core.ignoreCase"):
        spellings = set(map(str.casefold, tracked))
        return {name for name in found if name.casefold() not in spellings}
    return found


def take_back(git: Git, old: str, new: str, changing: set[str]) -> set[str]:
    """Undoes what git wrote of these files on its way from one commit to the other, and gives those that differ still.

    Nobody had edits in them just before. So a file that is missing, or holds the new content or its beginning, is
    git's doing. It stores no object, since the disk may be full, and it may itself be cut short at any point.
    """
    git = git.without_hooks().with_settings("core.ignoreStat=false")
    sparse = {entry[2:] for entry in git.names("ls-files", "-t") if entry[0] == "S"}
    present = {name for name in changing if _is_file(git, name)}
    differing = present - _like(git, old, present)
    written = _like(git, new, differing)
    written |= {name for name in differing - written if _is_cut_off(git, name, old, new)}
    for name in written:
        os.unlink(os.path.join(git.directory, name))
    for name in changing - present | written:
        for folder in reversed(folders_above(name)):
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(git.directory, folder))
    _put_back(git, old, (changing - present | written) - sparse)
    staged_old, staged_new = (
        set(git.names("diff-index", "--cached", "--name-only", each, "--")) for each in (old, new)
    )
    unstage(git, (staged_old - staged_new) & changing)
    return differing - written


def already_as_in(git: Git, commit: str, names: Collection[str]) -> set[str]:
    """Picks the files that are as the commit has them, as after `sup get`, and have no third version staged."""
    if not (alike := _like(git, commit, {name for name in names if _is_file(git, name)})):
        return alike
    old, new = (
        set(git.names("diff-index", "--cached", "--name-only", each, "--")) for each in ("HEAD", commit)
    )
    return alike - (old & new)


def unstage(git: Git, names: Collection[str], commit: str = "HEAD") -> None:
    if names:
        listed = "".join(f":(literal){name}\0" for name in names)
        git.run("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", commit, input=listed)


@contextlib.contextmanager
def _index_of(git: Git, commit: str, names: Collection[str]) -> Iterator[Git]:
    """Gives a git whose index has only these files, as far as the commit has them."""
    entries = [entry for entry in git.names("ls-tree", "-r", commit) if entry.partition("\t")[2] in names]
    with tempfile.TemporaryDirectory(prefix="sup-index-") as folder:
        draft = git.with_settings("core.sparseCheckout=false", "core.splitIndex=false")
        draft = draft.with_variables(GIT_INDEX_FILE=os.path.join(folder, "index"))
        draft.run("update-index", "-z", "--index-info", input="".join(f"{entry}\0" for entry in entries))
        yield draft


def _like(git: Git, commit: str, names: Collection[str]) -> set[str]:
    """Picks the files that are as the commit has them."""
    if not names:
        return set()
    with _index_of(git, commit, names) as draft:
        draft.attempt("update-index", "-q", "--refresh")
        return set(draft.names("ls-files")) - set(draft.names("diff-files", "--name-only"))


def _is_cut_off(git: Git, name: str, old: str, new: str) -> bool:
    if os.path.islink(path := os.path.join(git.directory, name)):
        return False
    with open(path, "rb") as file:
        content = file.read()

    def begins(commit: str) -> bool:
        done = git.attempt("cat-file", "--filters", f"{commit}:{name}")
        return (
            not done.code
            and len(whole := os.fsencode(done.output)) > len(content)
            and whole.startswith(content)
        )

    # The beginning of the old content is also what an edit leaves that deletes the last lines.
    return begins(new) and (len(content) % _BLOCK == 0 or not begins(old))


def _put_back(git: Git, commit: str, missing: Collection[str]) -> None:
    """Writes each file elsewhere first, since one that is half restored would look like an edit."""
    with (
        _index_of(git, commit, missing) as draft,
        tempfile.TemporaryDirectory(prefix="sup-restoring-", dir=git.own_directory()) as folder,
    ):
        draft.run("checkout-index", "--all", f"--prefix={folder}/")
        for name in draft.names("ls-files"):
            path = os.path.join(git.directory, name)
            steps = (os.path.join(git.directory, step) for step in folders_above(name))
            if not os.path.lexists(path) and all(
                _is_folder(step) or not os.path.lexists(step) for step in steps
            ):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                shutil.move(os.path.join(folder, name), path)
