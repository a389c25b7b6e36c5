"""Settles the worktrees of a batch when it is submitted, and makes each when its task's turn comes.

As a program, it is that task's setup: it makes the worktree, and then runs `sup.worktreeSetup` in it.
"""

import os
import re
import sys

from sup.protocol.errors import Code, SupError
from sup.protocol.text import one_line
from sup.supervisor.git.branches import resolve_start
from sup.supervisor.git.copies import faults_in_list
from sup.supervisor.git.git import SUBMODULE_MODE, Git, folders_above
from sup.supervisor.git.making import checkouts_around, make_planned, submodule_notices
from sup.supervisor.git.places import Places, main_checkout
from sup.supervisor.git.settings import setup_line
from sup.supervisor.git.setup import exit_as_setup

# These are the rules of `git check-ref-format --branch`, which is too slow to run for each of 20,000 names.
_BAD_BRANCH = re.compile(
    r"[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|(?:^|/)\.|\.lock(?:/|\Z)|^[-/]|[/.]\Z|^(?:@|HEAD|)\Z"
)
_LONGEST_PART = 250  # Git adds `.lock` to a file's name, which may have 255 bytes.


def is_branch_name(name: str) -> bool:
    return not _BAD_BRANCH.search(name) and max(map(len, os.fsencode(name).split(b"/"))) <= _LONGEST_PART


class Planner:
    """Looks at a repository once, and then says where each worktree will be. It changes nothing."""

    def __init__(self, cwd: str, base: str | None) -> None:
        self.cwd = cwd
        if (head := Git(cwd).commit_of("HEAD")) is None:
            raise SupError(
                Code.WORKTREE, f"--worktree needs a git repository with a commit, and {cwd} is in none"
            )
        self.repository = Git(cwd).common_directory()
        if "\n" in self.repository:
            raise SupError(Code.WORKTREE, "the repository's path has a line break; rename that directory")
        start = None if base is None else resolve_start(cwd, base)
        self.commit = start.commit if start else head
        self.base_branch = (start and start.branch) or Git(cwd).branch_name()
        self.setup = setup_line(cwd)
        self._main, *others = Git(cwd).worktrees()
        self._places = Places(cwd, main_checkout(cwd, self._main["worktree"]), "")
        self._by_branch = {entry.get("branch"): entry["worktree"] for entry in others}
        self._paths = {entry["worktree"] for entry in others}
        self.branches = set(Git(cwd).lines("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"))
        self._prefix = Git(cwd).run("rev-parse", "--show-prefix").rstrip("/")
        self._has_prefix: dict[str, bool] = {}
        # Git keeps a branch as a file, so `a` and `a/b` cannot both exist.
        self._taken = set(self.branches)
        self._folders = {folder: name for name in self.branches for folder in folders_above(name)}

    def place(self, name: str) -> tuple[str, str]:
        """Gives the worktree's path, and the directory in it that matches the caller's."""
        self._take(name)
        places = self._places.named(name)
        found = self._by_branch.get(f"refs/heads/{name}") or places.among(self._paths)
        if found and os.path.isdir(found):
            path = os.path.realpath(found)
            inside = os.path.join(path, self._prefix)
            return path, os.path.realpath(inside) if os.path.isdir(inside) else path
        path = places.foresee()
        revision = f"refs/heads/{name}" if name in self.branches else self.commit
        return path, os.path.join(path, self._prefix) if self._has_directory(revision) else path

    def _take(self, name: str) -> None:
        if not is_branch_name(name):
            raise SupError(
                Code.WORKTREE, f"{name!r} is not a valid name for a branch; use {{#}} in --worktree"
            )
        if self._main.get("branch") == f"refs/heads/{name}":
            raise SupError(
                Code.WORKTREE, f"{self._main['worktree']} has {name} checked out; choose another name"
            )
        folders = folders_above(name)
        if other := self._folders.get(name) or next((each for each in folders if each in self._taken), None):
            raise SupError(
                Code.WORKTREE, f"git cannot have both the branches {name} and {other}; choose another name"
            )
        self._taken.add(name)
        self._folders.update(dict.fromkeys(folders, name))

    def _has_directory(self, revision: str) -> bool:
        if self._prefix and revision not in self._has_prefix:
            listing = ("ls-tree", "-d", "--full-tree", revision, "--", f":(literal){self._prefix}")
            self._has_prefix[revision] = bool(Git(self.cwd).run(*listing))
        return self._has_prefix.get(revision, False)

    def notices(self) -> list[str]:
        """Foresees what the making of each new worktree will say, which otherwise only its setup's output has."""
        entries = Git(self.cwd).names("ls-tree", "-r", "-d", "--full-tree", self.commit)
        submodules = [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE_MODE)]
        faults = [fault for checkout in checkouts_around(self.cwd) for fault in faults_in_list(checkout)]
        return faults + submodule_notices(submodules, self.setup, "each new worktree")

    def program(self, shell: str) -> list[str]:
        """Gives the setup's argv, which lacks only the worktree's name and path."""
        module = "sup.supervisor.git.planning"
        return [sys.executable, "-P", "-m", module, shell, self.setup or "", self.commit, self.base_branch]


def main() -> None:
    shell, line, commit, base_branch, name, path = sys.argv[1:]
    try:
        notices = make_planned(
            os.getcwd(), name, path, commit, None if base_branch in ("", name) else base_branch
        )
    except (SupError, OSError) as error:
        sys.exit(f"sup: cannot make the worktree {name!r}: {error}")
    for notice in notices:
        print(f"sup: {one_line(notice)}", file=sys.stderr, flush=True)
    if line:
        exit_as_setup(path, shell, line)


if __name__ == "__main__":
    main()
