"""Finds a worktree's base, and tells the commits that are a task's work from the others in its history."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.supervisor.git.changes import uncommitted_work
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.marker import markers_of, read_marker, write_marker
from sup.supervisor.git.notes import Note

_FORMER_TIPS = 1000
# These entries of a reflog are of commits that were made there, as against those that were only checked out.
_MADE = re.compile(
    r"(commit|cherry-pick|revert|am)\b(?!: fast-forward)|[^:]*\((pick|reword|edit|squash|fixup|continue)\)"
    r"|.*: Merge made by"
)


class Base(NamedTuple):
    """Names the local branch that a worktree's work is compared with and merged into."""

    branch: str
    is_recorded: bool = True
    passed: tuple[str, ...] = ()  # The worktree was stacked on these branches, which have been merged since.


class Landing(NamedTuple):
    """Says that a base which contains `result` has the changes up to `head`, though perhaps not the commits."""

    head: str
    result: str
    onto: str  # The commits after this one were the worktree's own.


def _landings(git: Git) -> Note[list[Landing]]:
    return Note(git.own_directory(), "sup-landings", list[Landing])


def note_landing(git: Git, landing: Landing) -> None:
    """Is called before the base moves, since the note counts only once it has."""
    note = _landings(git)
    note.write([*(each for each in note.read() or () if each != landing), landing])


def _shared_with(git: Git, revision: str) -> list[str]:
    return (git.ask("merge-base", "--all", "HEAD", revision) or "").split()


def pass_over(git: Git, merged: Iterable[str], base: str) -> None:
    """Gives a stacked worktree this base for good, which has the work of the merged branches."""
    marker, tip = read_marker(git.directory), git.tip(base)
    if marker and tip:
        for shared in (commit for name in merged for commit in _shared_with(git, f"refs/heads/{name}")):
            note_landing(git, Landing(shared, tip, shared))
        write_marker(git.directory, replace(marker, base_branch=base))


def base_of(path: str, caller_directory: str) -> Base:
    """Gives the recorded base, or else the branch that is checked out where the caller is."""
    if base := recorded_base(path):
        return base
    repository = Git(path).common_directory()
    try:
        is_same = os.path.samefile(Git(caller_directory).common_directory(), repository)
        branch = Git(caller_directory).branch_name() if is_same else ""
    except SupError:
        branch = ""
    if not branch or branch == Git(path).branch_name():
        raise refusal(
            f"no base is recorded for {path}; run this in a checkout of the branch that is its base"
        )
    return Base(branch, is_recorded=False)


def recorded_base(path: str, above: tuple[str, ...] = ()) -> Base | None:
    """Gives the marker's base or, if that is a worktree's branch and has been merged, the base of that."""
    if not ((marker := read_marker(path)) and marker.base_branch):
        return None
    for lower, its in markers_of(Git(path).common_directory()).items():
        if its.branch == marker.base_branch and lower not in (path, *above) and os.path.isdir(lower):
            further = recorded_base(lower, (path, *above))
            if (
                further
                and further.branch != marker.branch
                and _has_been_merged(Git(lower), its.branch, further)
            ):
                return further._replace(passed=(its.branch, *further.passed))
    return Base(marker.base_branch)


def _has_been_merged(git: Git, branch: str, base: Base) -> bool:
    if git.branch_name() != branch or git.tip(base.branch) is None:
        return False
    # A branch that has had no work yet is in its base too.
    return (
        bool((history := History(git, base)).made_here) and history.is_in_base and not uncommitted_work(git)
    )


class History:
    """Compares the commits of a worktree's HEAD with its base, as both are when this is made."""

    def __init__(self, git: Git, base: Base) -> None:
        self._git = git
        self.base = base
        self._marker = read_marker(git.directory)
        if (tip := git.tip(base.branch)) is None:
            raise refusal(
                f"its base {base.branch} is gone; make it again with `git branch {base.branch} COMMIT`"
            )
        self.tip, self.head = tip, git.head()
        # While the base is being merged in, the files already hold its changes.
        self._heads = [self.head, *filter(None, [git.commit_of("MERGE_HEAD")])]
        if (fork := git.ask("merge-base", tip, *self._heads)) is None:
            remedy = f"compare the files with `git diff {base.branch}` there"
            raise refusal(f"the worktree has no commit in common with its base {base.branch}; {remedy}")
        self.fork = fork

    def _parents(self, *revisions: str) -> dict[str, list[str]]:
        """Lists commits as `git rev-list` does, the latest first, and passes over those that no longer exist."""
        listing = ("rev-list", "--topo-order", "--parents", "--ignore-missing", "--stdin")
        lines = self._git.run(*listing, input="\n".join(revisions) + "\n").splitlines()
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def _between(self, tip: str, *bounds: str) -> dict[str, list[str]]:
        return self._parents(tip, *(f"^{bound}" for bound in bounds))

    # What the base has, though it lacks the commits

    @cached_property
    def _landings(self) -> list[Landing]:
        found = _landings(self._git).read() or []
        if self._marker and (merged := self._marker.merged):
            found.append(Landing(merged, f"{merged}^2", merged))
        return found + [Landing(f"refs/heads/{name}", self.tip, "HEAD") for name in self.base.passed]

    @cached_property
    def squashed(self) -> dict[str, str]:
        """Gives each commit up to which the work has been squashed, with the base's commit that has it."""
        git, found = self._git, {}
        for head, result, _ in self._landings:
            for shared in _shared_with(git, head):
                if not git.contains(self.tip, shared) and git.contains(self.tip, result):
                    found[shared] = result
        return found

    @cached_property
    def unjoined(self) -> list[str]:
        """Lists the squashed commits whose changes git would meet in the base as somebody else's."""
        return [head for head, result in self.squashed.items() if not self._git.contains(self.fork, result)]

    # The commits that the base lacks

    @cached_property
    def _ahead(self) -> dict[str, list[str]]:
        return self._between(self.head, self.tip, *self.squashed)

    @cached_property
    def upstreams(self) -> list[str]:
        """Names the base's upstream, and the remote branches of the same name."""
        name = self.base.branch
        listing = (
            "for-each-ref",
            "--format=%(refname) %(upstream)",
            f"refs/heads/{name}",
            f"refs/remotes/*/{name}",
        )
        words = [word for line in self._git.lines(*listing) for word in line.split(" ")]
        return [word for word in dict.fromkeys(words) if word not in ("", f"refs/heads/{name}")]

    @cached_property
    def made_here(self) -> set[str]:
        """Lists the commits that were made in the worktree, or that it has landed, wherever they are by now."""
        entries = (line.partition(" ") for line in self._git.log("--walk-reflogs", "--format=%H %gs", "HEAD"))
        made = {commit for commit, _, action in entries if _MADE.match(action)}
        return made.union(*(self._between(head, onto) for head, _, onto in self._landings))

    def _others_among(self, *tips: str) -> dict[str, list[str]]:
        """Picks those commits that the base lacks which these tips have, unless they were made here."""
        if not (self._ahead and tips):
            return {}
        beyond = self._between(self.head, self.tip, *self.squashed, *tips)
        found = {commit: parents for commit, parents in self._ahead.items() if commit not in beyond}
        return {commit: parents for commit, parents in found.items() if commit not in self.made_here}

    @cached_property
    def of_upstream(self) -> list[str]:
        return list(self._others_among(*self.upstreams))

    @cached_property
    def _foundation(self) -> str | None:
        """Gives the commit that the branch's work began on."""
        if not (marker := self._marker) or marker.foundation:
            return marker.foundation if marker else None
        # Release 0.2 did not note whether a branch that it made began as a remote one, whose commits are its work.
        is_tracking = self._git.ask("config", f"branch.{marker.branch}.merge") is not None
        return marker.first_commit if marker.made_branch and not is_tracking else None

    @cached_property
    def dropped(self) -> dict[str, list[str]]:
        """Gives the commits that the base or its upstream once had, with their parents."""
        if not self._ahead:
            return {}
        walk = ("--ignore-missing", "--walk-reflogs", f"--max-count={_FORMER_TIPS}", "--format=%H")
        former = self._git.log(*walk, f"refs/heads/{self.base.branch}", *self.upstreams)
        found = self._others_among(*former)
        spared = set(self.of_upstream)
        if found and self._marker:
            # What a branch had when sup took it up is its work, even if the user had moved it there from the base.
            spared.update(self._between(self._marker.first_commit, *filter(None, [self._foundation])))
        return {commit: parents for commit, parents in found.items() if commit not in spared}

    @cached_property
    def foreign(self) -> dict[str, list[str]]:
        """Gives the commits that are neither the task's, the base's nor its upstream's, with their parents."""
        below = self._others_among(*filter(None, [self._foundation]))
        found = (below.keys() | self.dropped.keys()) - set(self.of_upstream)
        return {commit: parents for commit, parents in self._ahead.items() if commit in found}

    @cached_property
    def commits(self) -> list[str]:
        """Lists the task's commits that the base lacks, the latest first."""
        others = {*self.of_upstream, *self.foreign}
        return [commit for commit in self._ahead if commit not in others]

    @cached_property
    def bounds(self) -> list[str]:
        """Lists the latest commits that are not the task's work. Nearly always there is one."""
        git = self._git
        shared = (git.ask("merge-base", each, *self._heads) for each in self.upstreams if self._ahead)
        latest_foreign = self.foreign.keys() - {each for parents in self.foreign.values() for each in parents}
        found = list(
            dict.fromkeys([self.fork, *filter(None, shared), *self.unjoined, *sorted(latest_foreign)])
        )
        latest = git.lines("merge-base", "--independent", *found) if len(found) > 1 else found
        return [commit for commit in found if commit in latest]

    @cached_property
    def is_in_base(self) -> bool:
        """Says whether merging the commits would change nothing. A git older than 2.38 sees only sup's squashes."""
        if not self.commits:
            return True
        with self._git.with_scratch_objects() as git:
            if git.merged_tree(self.tip, self.head) != git.tree_of(self.tip):
                return False
        # Commits that undo each other change nothing either, and yet they may be the only record of an experiment.
        is_pushed = not self._git.run("rev-list", "--max-count=1", self.head, "--not", "--remotes", "--")
        return is_pushed or self._git.tree_of(self.head) != self._git.tree_of(self.bounds[0])
