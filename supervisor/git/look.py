"""Is the program that an agent's worker runs to learn the present check, whether files have changed, and how much.

It takes the worktree's path and the task's `--check`, and the directory in which the worktree is to run that check
from now on. A fourth word asks for a count of the work. Each may be empty. It prints a `Look`.
"""

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import replace

from sup.protocol import codec
from sup.protocol.checks import Look
from sup.protocol.errors import SupError
from sup.protocol.sandbox import sandboxed_worktree
from sup.protocol.task import ChangeCount
from sup.supervisor.git.bases import history_of
from sup.supervisor.git.changes import changed_submodules, uncommitted_work
from sup.supervisor.git.check_line import check_of, set_check
from sup.supervisor.git.diff import diff_of
from sup.supervisor.git.generated import Caches
from sup.supervisor.git.git import Git

_MOST_FILES = 20_000
# Once so many bytes have been read, a file is known by its size and time.
_MOST_READ = 32 << 20


def _walk(top: str, names: list[str]) -> Iterator[str]:
    """Gives each name, and what lies below it if it is a folder."""
    caches = Caches(top)
    for name in names:
        path = os.path.join(top, name)
        if os.path.islink(path) or not os.path.isdir(path):
            yield name
        elif os.path.basename(name) != ".git" and not caches.has(f"{name}/"):
            yield from _walk(top, [os.path.join(name, each) for each in sorted(os.listdir(path))])


def _digest(top: str, names: list[str], head: str = "") -> str | None:
    digest, room = hashlib.sha256(head.encode()), _MOST_READ
    for count, name in enumerate(_walk(top, names)):
        if count >= _MOST_FILES:
            return None
        path = os.path.join(top, name)
        digest.update(b"\0" + os.fsencode(name))
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            facts = os.lstat(path)
            digest.update(f" {facts.st_mode} {facts.st_size} ".encode())
            if stat.S_ISREG(facts.st_mode) and facts.st_size <= room:
                room -= facts.st_size
                with open(path, "rb") as file:
                    digest.update(file.read(facts.st_size))
            else:
                digest.update(str(facts.st_mtime_ns).encode())
    return digest.hexdigest()


def fingerprint_of(directory: str) -> str | None:
    """Covers the checkout around the directory as git sees it, or else the directory itself."""
    here = Git(directory).without_hooks()
    try:
        top = here.top()
    except SupError:
        top = None
    try:
        if top is None or (top != directory and here.ask("check-ignore", ".")):
            return _digest(directory, sorted(os.listdir(directory)))
        git = Git(top).without_hooks()
        return _digest(
            top, sorted(uncommitted_work(git)), git.ask("rev-parse", "--verify", "--quiet", "HEAD") or ""
        )
    except (SupError, OSError, RecursionError):
        return None


def _has_work_aside(worktree: str) -> bool:
    """Looks for the other branches and the stashes of a sandbox, which are the task's alone."""
    if not sandboxed_worktree(worktree):
        return False
    from sup.supervisor.git.removal import holds_work  # Most looks find changes.

    return holds_work(worktree)


def count_changes(worktree: str) -> ChangeCount | None:
    """Counts what `sup diff` shows. What that leaves out, though it is work, counts as a file each."""
    try:
        if not Git(worktree).reference() and (history := history_of(Git(worktree))) and history.left_behind:
            return None
        diff = diff_of(worktree, worktree, stat=True)
        names = {file["path"] for file in diff["files"]} | changed_submodules(Git(worktree).without_hooks())[
            0
        ]
        if not (files := len(names.union(diff["repositories"], diff["unreadable"]))) and _has_work_aside(
            worktree
        ):
            return None
    except (SupError, OSError):
        return None
    return ChangeCount(files=files, added=diff["added"], removed=diff["removed"])


def look(worktree: str, given: str | None, directory: str = "", counts: bool = False) -> Look:
    found = Look(fingerprint=fingerprint_of(worktree or os.getcwd()))
    if not worktree:
        return found
    try:
        Git(worktree).own_directory()
    except SupError:
        return found
    if counts:
        found = replace(found, changes=count_changes(worktree))
    try:
        if given and directory:
            set_check(worktree, given, directory)
        return replace(found, knows_check=True, check=check_of(worktree, given))
    except (SupError, OSError) as error:
        return replace(found, fault=str(error))


if __name__ == "__main__":
    Git.is_part_of_task = True
    print(codec.encode(look(sys.argv[1], sys.argv[2] or None, sys.argv[3], bool(sys.argv[4]))))
