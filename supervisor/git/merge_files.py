"""Looks at a checkout's files during a merge, and puts them back without losing what somebody wrote."""

import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable

from sup.supervisor.git.git import folders_above
from sup.supervisor.git.merge_git import MergeGit


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def is_file(git: MergeGit, name: str) -> bool:
    """Says whether git would see a file or a symbolic link there."""
    path = os.path.join(git.directory, name)
    is_reached = all(_is_folder(os.path.join(git.directory, folder)) for folder in folders_above(name))
    return is_reached and (os.path.islink(path) or os.path.isfile(path))


def stage(git: MergeGit, names: Collection[str]) -> str:
    """Stages these files as they are now, ignored or not, and gives the tree that the index then holds."""
    present = {name for name in names if is_file(git, name)}
    for options, group in ((["--force-remove"], set(names) - present), (["--add", "--replace"], present)):
        if group:
            git.run("update-index", *options, "-z", "--stdin", input="\0".join(group) + "\0")
    return git.run("write-tree")


def snapshot(git: MergeGit, names: Collection[str], over: str | None = None) -> str:
    """Gives the tree of a commit, or else of the index, with these files as they are now."""
    with git.without_hooks().draft_index() as draft:
        if over:
            draft.run("read-tree", "--reset", over)
        return stage(draft, names)


def put_back(git: MergeGit, seen: str, commit: str) -> None:
    """Changes the files from a snapshot to the commit. Git refuses if one was written to since the snapshot."""
    if git.changed(seen, commit):
        with git.without_hooks().draft_index() as draft:
            draft.run("read-tree", "--reset", seen)
            draft.attempt("update-index", "-q", "--refresh")
            draft.run("read-tree", "-m", "-u", seen, commit)


def set_aside(git: MergeGit, names: Iterable[str]) -> str:
    """Copies the files to a new folder, which outlasts the worktree, and returns that."""
    os.makedirs(parent := os.path.join(git.common_directory(), "sup-set-aside"), exist_ok=True)
    prefix = f"{os.path.basename(git.directory)}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    for name in names:
        os.makedirs(os.path.dirname(target := os.path.join(folder, name)), exist_ok=True)
        shutil.copy2(os.path.join(git.directory, name), target, follow_symlinks=False)
    return folder


def ignored(git: MergeGit) -> list[str]:
    """Lists the ignored files. A folder that holds nothing else is one entry, which ends in a slash."""
    return git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")


def untracked(git: MergeGit, but: Collection[str] = ()) -> set[str]:
    """Lists the new files that are neither ignored nor among `but`. A nested repository ends in a slash."""
    left_out = {name.removesuffix("/") for name in but}
    found = git.names("ls-files", "--others", "--exclude-standard")
    return {name for name in found if left_out.isdisjoint([name, *folders_above(name)])}


def untracked_in_the_way(git: MergeGit, coming: Collection[str]) -> set[str]:
    """Finds the untracked files, ignored or not, that would have to go for these to be written."""
    ignores_case = git.ask("config", "--type=bool", "core.ignoreCase") == "true"
    spelling = str.casefold if ignores_case else str
    tracked = set(map(spelling, git.names("ls-files")))
    found = set()
    for name in coming:
        for step in (*folders_above(name), name):
            path = os.path.join(git.directory, step)
            if not _is_folder(path):
                found |= {step} if os.path.lexists(path) else set()
                break
        else:
            found.update(git.names("ls-files", "--others", "--", f":(literal){name}"))
    return {name for name in found if spelling(name) not in tracked}
