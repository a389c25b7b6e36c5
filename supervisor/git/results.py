"""Knows what a task has made in a worktree that began as a snapshot, and which of that has left this machine."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sup.supervisor.git.changes import seeing_all
from sup.supervisor.git.generated import SPARE, Caches, Untracked, unchanged_among
from sup.supervisor.git.git import Git, folder_lock
from sup.supervisor.git.marker import Marker
from sup.supervisor.git.notes import Note

_BASES = "sup-snapshot/"
GONE = "gone"


def base_for(commit: str) -> str:
    """Names the branch that holds a snapshot on a host."""
    return _BASES + commit[:12]


def is_snapshot(base: str | None) -> bool:
    return (base or "").startswith(_BASES)


def commit_of_tree(git: Git, tree: str, parent: str, message: str) -> str:
    """Gives the parent itself if it has that tree. The same tree on the same parent always gives the same id."""
    if tree == git.tree_of(parent):
        return parent
    (date,) = git.log("-1", "--format=%ct", parent)
    who = {"NAME": "sup", "EMAIL": "sup", "DATE": f"@{date} +0000"}
    fixed = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    return git.with_variables(**fixed).run("commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, tree)


def stamp_of(facts: os.stat_result) -> str:
    return f"{facts.st_mode:o} {facts.st_size} {facts.st_mtime_ns}"


def stamp_at(path: str) -> str:
    try:
        return stamp_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return GONE


def _kind_of(stamp: str) -> int | None:
    return None if stamp == GONE else stat.S_IFMT(int(stamp.partition(" ")[0], 8))


def is_folder(stamp: str) -> bool:
    return _kind_of(stamp) == stat.S_IFDIR


class Merged(NamedTuple):
    state: str  # This commit has the files as they were at the last merge.
    landed: str  # The user's branch was then at this one.


@dataclass(frozen=True)
class Taken:
    """Says what the user has of a worktree."""

    files: dict[str, str] = field(
        default_factory=dict
    )  # These were fetched, merged or pushed, at these stamps.
    tip: str | None = None  # The commits up to this one were merged or pushed.
    merged: Merged | None = None


def _note(git: Git) -> Note[Taken]:
    return Note(git.own_directory(), "sup-taken", Taken)


def id_of(git: Git) -> str:
    """Tells a worktree from the earlier and later ones at its path."""
    with folder_lock(git.own_directory()):
        note = Note(git.own_directory(), "sup-id", str)
        if not (id := note.read()):
            note.write(id := os.urandom(8).hex())
    return id


def taken_of(git: Git) -> Taken:
    return _note(git).read() or Taken()


def note_taken(
    git: Git, files: Mapping[str, str], tip: str | None = None, merged: Merged | None = None
) -> None:
    with folder_lock(git.own_directory()):
        old = taken_of(git)
        _note(git).write(
            replace(old, files={**old.files, **files}, tip=tip or old.tip, merged=merged or old.merged)
        )


def _stamps_below(top: str, name: str) -> Iterator[tuple[str, str]]:
    """Gives the files and links, and those that are gone."""
    stamp = stamp_at(path := f"{top}/{name}")
    if (kind := _kind_of(stamp)) in (None, stat.S_IFREG, stat.S_IFLNK):
        yield name, stamp
    elif kind == stat.S_IFDIR:
        for each in os.listdir(path):
            if each != ".git":
                yield from _stamps_below(top, f"{name}/{each}")


def results_of(path: str, snapshot: str, asked: Iterable[str] = ()) -> dict[str, str]:
    """Gives the stamp of each file that was made, changed or deleted. A cache counts only where it is asked for."""
    git = Git(path).without_hooks()
    with seeing_all(git) as draft:
        draft.attempt("update-index", "-q", "--refresh")
        changed = draft.names("diff-index", "--name-only", snapshot, "--")
    new = Untracked(git, with_ignored=True).names
    new -= unchanged_among(git, new, *SPARE)
    new |= {name for name in asked if Caches(path).has(f"{name}/") and os.path.lexists(f"{path}/{name}")}
    return dict(pair for name in {*changed, *new} for pair in _stamps_below(path, name.rstrip("/")))


def is_link_of_host(path: str) -> bool:
    """Knows a link such as the one to a data folder, which holds nothing and means nothing elsewhere."""
    return os.path.islink(path) and os.path.isabs(os.readlink(path))


def not_taken(path: str, marker: Marker, unmerged: list[str]) -> dict[str, list[str]]:
    """Lists by their nouns what would be lost with the worktree. Some of the `unmerged` commits may have left it."""
    git, snapshot = Git(path).without_hooks(), marker.first_commit
    taken, stamps = taken_of(git), results_of(path, snapshot)
    if taken.merged:  # To undo what has been merged is work too.
        stamps |= {
            name: stamp_at(os.path.join(path, name)) for name in git.changed(snapshot, taken.merged.state)
        }
    files = (name for name, stamp in stamps.items() if taken.files.get(name) != stamp)
    repositories = {name for name in Untracked(git, with_ignored=True).names if name.endswith("/")}
    own = git.log("--format=%h %s", "HEAD", "--not", snapshot)
    delivered = set(git.log("--format=%h %s", taken.tip, "--not", snapshot) if taken.tip else ())
    return {
        "unfetched file": sorted(name for name in files if not is_link_of_host(os.path.join(path, name))),
        "unmerged commit": [each for each in dict.fromkeys(own + unmerged) if each not in delivered],
        "nested checkout": sorted(repositories - unchanged_among(git, repositories, *SPARE)),
    }
