"""Tells the commits that are a task's work from the others in a worktree's history."""

import re
from functools import cached_property
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.sandbox import sandboxed_worktree
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.notes import Note

_FORMER_TIPS = 1000
_TRIED_COMMITS = 20
_PICKED = re.compile(r"[^:]*\((pick|reword|edit|squash|fixup|continue)\)")
# These entries of a reflog are of commits that were made there, as against those that were only checked out.
_MADE = re.compile(rf"(commit|cherry-pick|revert|am)\b(?!: fast-forward)|{_PICKED.pattern}|.*: Merge made by")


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


class NothingInCommon(SupError):
    """Says that a worktree cannot be compared with its base."""


class _Stamp(NamedTuple):
    """Holds what a rebase keeps of a commit."""

    author: str  # This has the time too.
    subject: str


def _landings(git: Git) -> Note[list[Landing]]:
    return Note(git.own_directory(), "sup-landings", list[Landing])


def has_landed(git: Git) -> bool:
    return bool(_landings(git).read())


def note_landing(git: Git, landing: Landing) -> None:
    """Is called before the base moves, since the note counts only once it has."""
    note = _landings(git)
    note.write([*(each for each in note.read() or () if each != landing), landing])


def shared_with(git: Git, revision: str) -> list[str]:
    return (git.ask("merge-base", "--all", "HEAD", revision) or "").split()


class History:
    """Compares the commits of a worktree's HEAD with its base, as both are when this is made."""

    def __init__(self, git: Git, base: Base) -> None:
        self._git = git
        self.base = base
        self._marker = read_marker(git.directory)
        if (both := git.ask("show-ref", "--verify", "--hash", f"refs/heads/{base.branch}", "HEAD")) is None:
            if git.tip(base.branch):
                raise self._nothing_in_common()  # HEAD has no commit.
            raise refusal(
                f"its base {base.branch} is gone; make it again with `git branch {base.branch} COMMIT`"
            )
        self.tip, self.head = tip, head = both.split()
        # While the base is being merged in, the files already hold its changes.
        self._heads = [head, *filter(None, [git.commit_under_way("MERGE_HEAD")])]
        if (fork := tip if tip in self._heads else git.ask("merge-base", tip, *self._heads)) is None:
            raise self._nothing_in_common()
        self.fork = fork

    def _nothing_in_common(self) -> NothingInCommon:
        cause = f"the worktree has no commit in common with its base {self.base.branch}"
        return NothingInCommon(
            Code.WORKTREE, f"{cause}; compare the files with `git diff {self.base.branch}` there"
        )

    def _parents(self, *revisions: str) -> dict[str, list[str]]:
        """Lists commits as `git rev-list` does, the latest first, and passes over those that no longer exist."""
        listing = ("rev-list", "--topo-order", "--parents", "--ignore-missing", "--stdin")
        lines = self._git.run(*listing, input="\n".join(revisions) + "\n").splitlines()
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def _between(self, tip: str, *bounds: str) -> dict[str, list[str]]:
        return {} if tip in bounds else self._parents(tip, *(f"^{bound}" for bound in bounds))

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
        git, found = self._git, dict[str, str]()
        if self.head == self.fork:  # The base has the commits themselves.
            return found
        for head, result, onto in self._landings:
            if missing := [shared for shared in shared_with(git, head) if not git.contains(self.tip, shared)]:
                kept = result if git.contains(self.tip, result) else self._reworked(result, onto)
                found |= dict.fromkeys(missing, kept) if kept else {}
        return found

    def _reworked(self, result: str, onto: str) -> str | None:
        """Finds what the user has made of landed commits by a rebase or an amendment, as against taking them back."""
        landed = set(self._stamps(result, f"^{onto}").values())
        entries = self._git.log(
            "--walk-reflogs",
            f"--max-count={_FORMER_TIPS}",
            "--format=%H %gs",
            f"refs/heads/{self.base.branch}",
        )
        amended = {entry.partition(" ")[0] for entry in entries if "(amend)" in entry.partition(": ")[0]}
        authors = {stamp.author for stamp in landed}
        since = self._stamps(self.tip, f"^{result}", f"^{onto}") if landed else {}
        twins = (
            each
            for each, stamp in since.items()
            if stamp in landed or (each in amended and stamp.author in authors)
        )
        return next(twins, None)

    def _stamps(self, *revisions: str) -> dict[str, _Stamp]:
        listing = ("--ignore-missing", "--no-merges", "--format=%H%x00%at %ae%x00%s", "--stdin")
        lines = self._git.log(*listing, input="\n".join(revisions) + "\n")
        return {
            commit: _Stamp(author, subject)
            for commit, author, subject in (line.split("\0") for line in lines)
        }

    @cached_property
    def unjoined(self) -> list[str]:
        """Lists the squashed commits whose changes git would meet in the base as somebody else's."""
        return [head for head, result in self.squashed.items() if not self._git.contains(self.fork, result)]

    # The commits that the base lacks

    @cached_property
    def _ahead(self) -> dict[str, list[str]]:
        return self._between(self.head, self.tip, self.fork, *self.squashed)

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
        made = {commit for commit, action in self._reflog if _MADE.match(action)}
        return made.union(*(self._between(head, onto) for head, _, onto in self._landings))

    @cached_property
    def _reflog(self) -> list[tuple[str, str]]:
        lines = self._git.log("--walk-reflogs", "--format=%H %gs", "HEAD")
        entries = [line.partition(" ")[::2] for line in lines]
        if worktree := sandboxed_worktree(self._git.directory):
            from sup.supervisor.sandbox.programs import reflog_inside  # Few commands need it.

            entries += reflog_inside(worktree)
        return entries

    @property
    def left_behind(self) -> list[str]:
        """Lists the unmerged commits on the worktree's branch that a detached HEAD lacks."""
        if not self._marker or self._git.reference():
            return []
        return list(self._between(f"refs/heads/{self._marker.branch}", self.head, self.tip, *self.squashed))

    @property
    def has_had_work(self) -> bool:
        """Says whether HEAD has any commit that was made here, be it merged or not."""
        start = [self._marker.first_commit] if self._marker else []
        return any(commit in self.made_here for commit in self._between(self.head, *start))

    def _others_among(self, *tips: str) -> dict[str, list[str]]:
        """Picks those commits that the base lacks which these tips have, unless they were made here."""
        if not self._ahead or {self.tip, self.fork}.issuperset(tips):
            return {}
        beyond = self._between(self.head, self.tip, *self.squashed, *tips)
        found = {commit: parents for commit, parents in self._ahead.items() if commit not in beyond}
        return {commit: parents for commit, parents in found.items() if commit not in self.made_here}

    @cached_property
    def of_upstream(self) -> list[str]:
        return list(self._others_among(*self.upstreams)) if self._ahead else []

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
        if not (found or self._picked):
            return {}
        spared = set(self.of_upstream)
        if self._marker:
            # What a branch had when sup took it up is its work, even if the user had moved it there from the base.
            spared.update(self._between(self._marker.first_commit, *filter(None, [self._foundation])))
        dropped = found.keys() - spared | self._copies_of(former, spared)
        return {commit: parents for commit, parents in self._ahead.items() if commit in dropped}

    @cached_property
    def _picked(self) -> set[str]:
        """Lists the commits beyond the base that a rebase in the worktree has made."""
        return self._ahead.keys() & {commit for commit, action in self._reflog if _PICKED.match(action)}

    def _copies_of(self, former: list[str], spared: set[str]) -> set[str]:
        """Finds the copies that a rebase in the worktree has made of dropped commits."""
        if not (picked := self._picked):
            return set()
        gone = self._stamps(*former, *(f"^{each}" for each in (self.tip, *self.upstreams)))
        originals = {stamp: commit for commit, stamp in gone.items() if commit not in self.made_here | spared}

        def files(commit: str) -> list[str]:
            return self._git.names("diff-tree", "-r", "--root", "--no-commit-id", "--name-only", commit)

        copies = self._stamps(self.head, f"^{self.tip}").items()
        return {
            each
            for each, stamp in copies
            if each in picked and stamp in originals and files(each) == files(originals[stamp])
        }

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
        upstreams = self.upstreams if self._ahead else []
        shared = (git.ask("merge-base", each, *self._heads) for each in upstreams)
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
        if self._heads == [self.head] and self.fork == self.tip:  # The merge would be a fast-forward.
            if not self._git.have_same_files(self.tip, self.head):
                return False
        else:
            with self._git.with_scratch_objects() as git:
                # A merge driver may drop a side, and must not make it seem that the base has that.
                drivers = git.ask("config", "--name-only", "--get-regexp", r"^merge\..*\.driver$") or ""
                git = git.with_settings(*(f"{name}=false" for name in drivers.split("\n") if name))
                if (tree := git.merged_tree(self.tip, self.head)) is None:
                    return self._was_in_base(git)
                if tree != git.tree_of(self.tip):
                    return False
        # Commits that undo each other change nothing either, and yet they may be the only record of an experiment.
        is_pushed = not self._git.run("rev-list", "--max-count=1", self.head, "--not", "--remotes", "--")
        return is_pushed or not self._git.have_same_files(self.head, self.bounds[0])

    def _was_in_base(self, git: Git) -> bool:
        """Says whether the base had all the work before later commits changed the same lines."""
        if not (files := git.changed(self.fork, self.head)):
            return False
        since = ("--first-parent", "--reverse", f"{self.fork}..{self.tip}", "--", f":(literal){min(files)}")
        commits = git.lines("rev-list", *since)[:_TRIED_COMMITS]
        return any(git.merged_tree(commit, self.head) == git.tree_of(commit) for commit in commits)
