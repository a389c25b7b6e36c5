"""Decides where a worktree lies and where its branch starts. It changes nothing.

A single task's worktree is planned and made in one go. A batch's are planned when it is submitted, and each is
planned again, and made, when its task's turn comes. So is one that builds on an earlier task's work.
"""

import os
import re
import shlex
from functools import cached_property
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.text import counted, sample
from sup.supervisor.git.copies import checkouts_around, faults_in_list
from sup.supervisor.git.folders import Folders
from sup.supervisor.git.git import SUBMODULE_MODE, USUAL_TRUNKS, Git, find_checkout, folders_above, refusal
from sup.supervisor.git.marker import Marker, markers_of
from sup.supervisor.git.results import is_snapshot

# These are the rules of `git check-ref-format --branch`, which is too slow to run for each of 20,000 names.
_BAD_BRANCH = re.compile(
    r"[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|(?:^|/)\.|\.lock(?:/|\Z)|^[-/]|[/.]\Z|^(?:@|HEAD|)\Z"
)
_LONGEST_PART = 250  # Git adds `.lock` to a file's name, which may have 255 bytes.


def setup_line(git: Git) -> str | None:
    return git.setting("sup.worktreeSetup")


def is_branch_name(name: str) -> bool:
    return not _BAD_BRANCH.search(name) and max(map(len, os.fsencode(name).split(b"/"))) <= _LONGEST_PART


class BranchStart(NamedTuple):
    """Says where a new branch starts, and which branch is then its base."""

    commit: str
    base_branch: str  # It is empty on a detached HEAD.
    given: str | None = None  # This is what `--base` said.
    is_given_a_branch: bool = False  # Only a local branch counts.


def resolve_start(git: Git, given: str | None) -> BranchStart:
    """Finds what `--base` names, or else the caller's HEAD."""
    try:
        head = git.head()
    except SupError as error:
        raise refusal(f"--worktree needs a git repository with a commit ({error})") from error
    if given is None:
        return BranchStart(head, git.branch_name())
    # Git would prefer a tag of the same name.
    if tip := git.tip(given):
        return BranchStart(tip, given, given, is_given_a_branch=True)
    if (commit := git.commit_of(given)) is None:
        remotes = _remotes_with(git, given)
        remedy = f"did you mean {remotes[0]}/{given}?" if remotes else "give a branch, a tag or a commit"
        raise refusal(f"--base {given!r} names no commit; {remedy}")
    name = git.run("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", given)
    if name.startswith("refs/heads/"):
        return BranchStart(commit, name.removeprefix("refs/heads/"), given, is_given_a_branch=True)
    return BranchStart(commit, git.branch_name(), given)


def _remotes_with(git: Git, name: str) -> list[str]:
    return [remote for remote in git.lines("remote") if git.commit_of(f"refs/remotes/{remote}/{name}")]


class NewWorktree(NamedTuple):
    """Says how to make a worktree."""

    paths: list[str]  # The first of these that is still free is taken.
    commit: str
    marker: Marker
    is_new_branch: bool
    upstream: str | None
    stale: str | None  # Git still has a record of the worktree here, whose directory was deleted.
    notices: list[str]


class Planner:
    """Looks at a repository once, and then plans any number of worktrees in it."""

    def __init__(self, git: Git, start: BranchStart, *, is_batch: bool, is_foreseen: bool) -> None:
        self.git = git
        self.start = start
        self._is_batch = is_batch
        self._is_foreseen = is_foreseen
        self.common = git.common_directory()
        if "\n" in self.common:
            raise refusal("the repository's path has a line break; rename that directory")
        self.setup = setup_line(git)
        self._main, *others = git.worktrees()
        self._by_branch = {entry.get("branch"): entry["worktree"] for entry in others}
        self._paths = {entry["worktree"] for entry in others}
        listed = self._main["worktree"]
        self.folders = Folders(git, find_checkout(listed, git.directory) or listed, self.common)
        self.tips: dict[str, str] = {}
        self._remote_branches: dict[str, str] = {}  # A remote's HEAD has the name of its default branch.
        fields = "--format=%(refname) %(objectname) %(symref:lstrip=3)"
        for line in git.lines("for-each-ref", fields, "refs/heads", "refs/remotes"):
            reference, commit, target = line.split(" ")
            _, kind, name = reference.split("/", 2)
            if kind == "heads":
                self.tips[name] = commit
            else:
                self._remote_branches[name] = target
        # Git keeps a branch as a file, so `a` and `a/b` cannot both exist.
        self._taken = set(self.tips)
        self._below = {folder: name for name in self.tips for folder in folders_above(name)}
        self._prefix = git.run("rev-parse", "--show-prefix").rstrip("/")
        self._has_prefix: dict[str, bool] = {}

    def plan(self, name: str, folder: str | None = None) -> str | NewWorktree:
        """Gives the path of the worktree if it exists, and else how to make it, in this folder if one is given."""
        self._take(name)
        on_branch = self._by_branch.get(f"refs/heads/{name}")
        # The worktree of that name may have left its branch.
        found = on_branch or self.folders.among(name, self._paths)
        if (found or name in self.tips) and is_snapshot(self.start.base_branch):
            self._check_same_snapshot(name, found)
        if found and os.path.isdir(found):
            return os.path.realpath(found)
        # Git's record may be all that holds a detached commit, or belong to a worktree on an absent disk.
        if found and not (on_branch and self.folders.among(name, [found])):
            raise refusal(f"the worktree's directory {found} is missing; {self._remedy_for_missing(name)}")
        # A worktree that is made much later goes where no other repository can take its place.
        paths = self.folders.free(name, folder or (self.folders.own if self._is_foreseen else None))
        commit, upstream, notices = self._branch_for(name)
        base = None if self.start.base_branch in ("", name) else self.start.base_branch
        if self.start.given and not self.start.is_given_a_branch:
            outcome = f"the base of {name} is {base}" if base else f"{name} has no recorded base"
            notices.insert(0, f"{self.start.given} is not a local branch, so {outcome}")
        is_new = name not in self.tips
        marker = self._markers.get(found) if found and not self.start.given else None
        if marker is None or marker.branch != name:
            is_taken_up = upstream or not is_new
            foundation = self.git.ask("merge-base", commit, self.start.commit) if is_taken_up else commit
            marker = Marker(
                first_commit=commit,
                branch=name,
                made_branch=is_new,
                base_branch=base,
                foundation=foundation,
                is_from_remote=bool(upstream),
                trunk=self._trunk,
            )
        return NewWorktree(paths, commit, marker, is_new, upstream, found, notices)

    def _check_same_snapshot(self, name: str, path: str | None) -> None:
        marker = self._markers.get(path or "")
        if not marker or marker.base_branch != self.start.base_branch:
            remedy = (
                "choose another name, or to run with that code, give its directory as --cwd without --sync"
            )
            raise refusal(f"{name} has the code of an earlier --sync, and yours has changed since; {remedy}")

    @cached_property
    def _markers(self) -> dict[str, Marker]:
        return markers_of(self.common)

    @cached_property
    def _trunk(self) -> str | None:
        """Names the local branch that work ends up in, if that can be told and it lacks commits of the base."""
        defaults = (
            target for name, target in self._remote_branches.items() if name.partition("/")[2] == "HEAD"
        )
        trunk = next((name for name in (*defaults, *USUAL_TRUNKS) if name in self.tips), None)
        tip = self.tips.get(self.start.base_branch)
        return trunk if trunk and tip and not self.git.contains(self.tips[trunk], tip) else None

    def _remedy_for_missing(self, name: str) -> str:
        if moved := self.folders.holding(name):
            return f"it has moved, which `{shlex.join(['git', 'worktree', 'repair', moved])}` tells git"
        return (
            "bring it back, or run `git worktree repair` in it if it has moved, or else `git worktree prune`"
        )

    def _take(self, name: str) -> None:
        if not is_branch_name(name):
            remedy = "use {#} in --worktree" if self._is_batch else "give a name that a branch can have"
            raise refusal(f"{name!r} is not a valid name for a branch; {remedy}")
        if self._main.get("branch") == f"refs/heads/{name}":
            raise refusal(f"{self._main['worktree']} has {name} checked out; choose another name")
        if name in self._remote_branches and name not in self.tips:
            remedy = (
                f"use --worktree {name.partition('/')[2]} to work on it, or --base {name} to start from it"
            )
            raise refusal(f"{name} is a remote branch, which a local one of that name would hide; {remedy}")
        folders = folders_above(name)
        if other := self._below.get(name) or next((each for each in folders if each in self._taken), None):
            raise refusal(f"git cannot have both the branches {name} and {other}; choose another name")
        self._taken.add(name)
        self._below.update(dict.fromkeys(folders, name))

    def _branch_for(self, name: str) -> tuple[str, str | None, list[str]]:
        """Gives the commit that the worktree gets, the upstream of a new branch, and notices."""
        commit, given = self.start.commit, self.start.given
        if tip := self.tips.get(name):
            return (
                tip,
                None,
                [f"the branch {name} exists, so it does not start anew; {self._standing(tip)}"]
                if commit != tip
                else [],
            )
        may_track = not self._is_foreseen and any(each.endswith(f"/{name}") for each in self._remote_branches)
        if not (may_track and (remotes := _remotes_with(self.git, name))):
            return commit, None, []
        if given:
            return (
                commit,
                None,
                [f"the new branch {name} starts at {given}, and does not track {remotes[0]}/{name}"],
            )
        remote = remotes[0] if len(remotes) == 1 else self.git.ask("config", "checkout.defaultRemote")
        if remote not in remotes:
            raise refusal(
                f"the remotes {' and '.join(remotes)} each have that branch; choose one with "
                f"`git branch --track {name} {remotes[0]}/{name}`, or set checkout.defaultRemote",
            )
        upstream = f"refs/remotes/{remote}/{name}"
        commit = self.git.run("rev-parse", "--verify", upstream)
        return commit, upstream, [f"the new branch {name} tracks {remote}/{name}; {self._standing(commit)}"]

    def _standing(self, tip: str) -> str:
        start = self.start.given or self.start.base_branch or "HEAD"
        behind, ahead = self.git.run(
            "rev-list", "--count", "--left-right", f"{self.start.commit}...{tip}", "--"
        ).split()
        return f"it is {counted(int(ahead), 'commit')} ahead of {start}, and {behind} behind"

    def cwd_in(self, path: str) -> str:
        """Gives the directory of a worktree that matches the caller's, or else its top."""
        inside = os.path.join(path, self._prefix)
        return os.path.realpath(inside) if os.path.isdir(inside) else path

    def foresee(self, name: str) -> tuple[str, str]:
        """Gives the path that the worktree will have, and what `cwd_in` will then say."""
        if isinstance(plan := self.plan(name), str):
            return plan, self.cwd_in(plan)
        path, commit = plan.paths[0], plan.commit
        if self._prefix and commit not in self._has_prefix:
            listing = ("ls-tree", "-d", "--full-tree", commit, "--", self._prefix)
            self._has_prefix[commit] = bool(self.git.with_options("--literal-pathspecs").run(*listing))
        return path, os.path.join(path, self._prefix) if self._has_prefix.get(commit) else path

    def foreseen_notices(self) -> list[str]:
        """Gives what the making of each new worktree will say, which otherwise only its setup's output has."""
        submodules = submodules_among(self.git.names("ls-tree", "-r", "-d", "--full-tree", self.start.commit))
        faults = [fault for checkout in checkouts_around(self.git) for fault in faults_in_list(checkout)]
        return faults + submodule_notices(submodules, self.setup, "each new worktree")


def submodules_among(entries: list[str]) -> list[str]:
    return [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE_MODE)]


def submodule_notices(empty: list[str], setup: str | None, subject: str) -> list[str]:
    if not empty or "submodule" in (setup or ""):
        return []
    remedy = "run `git submodule update --init` in it, or put that in sup.worktreeSetup"
    return [f"{subject} has {sample(empty, 'empty submodule')}; {remedy}"]
