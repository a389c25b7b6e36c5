"""Tries a merge out in the worktree, in such a way that it can always be taken back."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from sup.supervisor.git.git import refusal, with_files
from sup.supervisor.git.merge.checkout import (
    Journal,
    MergeGit,
    ignored,
    is_file,
    put_back,
    set_aside,
    snapshot,
    stage,
    untracked,
    untracked_in_the_way,
)
from sup.supervisor.git.merge.commits import check_identity, commit, files_with_markers


@dataclass(frozen=True, kw_only=True)
class _Progress:
    """Says how far a trial has got. Each step is noted before it is taken."""

    branch: str | None
    own: str | None = None  # This is the worktree's own commit, from the moment that it has one.
    # The base may bring other rules, under which these files would look like new work.
    ignored: list[str] = field(default_factory=list)
    base: str | None = None
    made: str | None = None  # This tree has what `git merge` wrote, markers and all.
    conflicts: list[str] = field(default_factory=list)
    # This is the tree of the latest `git merge`, which may follow the agent's work.
    unresolved: str | None = None
    head: str | None = None  # This is where sup has left HEAD.
    is_merging: bool = False
    is_with_agent: bool = False
    has_agents_work: bool = False
    is_squashing: bool = False
    is_checking: bool = False
    undoing: list[str] | None = None  # These files are being put back.
    result: str | None = None  # The base is about to be moved to this commit.


class Trial:
    """Holds the worktree from its own commit until the base has moved, or the merge is given up."""

    def __init__(self, git: MergeGit, tell: Callable[[str], None]) -> None:
        self._git = git
        self._quiet = git.without_hooks()
        self._tell = tell
        self._directory = git.own_directory()
        self._journal = Journal(os.path.join(self._directory, "sup-merging"), _Progress)
        self._progress = _Progress(branch=git.branch())

    def _note(self, progress: _Progress) -> None:
        self._journal.write(progress)
        self._progress = progress

    def open(self) -> None:
        """Notes that git is about to work here, so that the next merge clears its locks if it is killed."""
        self._note(_Progress(branch=self._git.branch()))

    def begin(self) -> None:
        """Takes the present commit for the one to come back to."""
        head = self._git.head()
        self._note(replace(self._progress, own=head, head=head, ignored=ignored(self._git)))

    def close(self) -> None:
        self._journal.clear()
        self._progress = _Progress(branch=self._progress.branch)

    # Going forward

    def bring(self, base: str, message: str) -> set[str]:
        """Merges the base's commit into the worktree, and returns the files with conflicts."""
        git = self._git
        if git.contains("HEAD", base):
            self._note(replace(self._progress, base=base))
            return set()
        check_identity(git)
        self.tidy()
        if in_the_way := self._in_the_way_of(base):
            cause = "ignored files in the worktree are in the way of files that the base has"
            raise refusal(f"{cause}; move them, and merge again", in_the_way)
        before = self._progress
        made = before.made if before.has_agents_work else None
        self._note(replace(before, base=base, made=made, is_merging=True))
        done = git.merge("--no-ff", "--cleanup=whitespace", "-m", message, base)
        conflicts = git.unmerged()
        tree = snapshot(git, conflicts)
        made = made if before.has_agents_work else tree
        self._note(
            replace(
                before, base=base, made=made, head=git.head(), conflicts=sorted(conflicts), unresolved=tree
            )
        )
        if done.code and not conflicts:
            raise refusal(f"a hook or git itself refused to bring the base in: {done.complaint}")
        return conflicts

    def _in_the_way_of(self, base: str) -> set[str]:
        """Finds the ignored files that git would overwrite. It spares them only in a fast-forward."""
        git = self._git
        ancestor = git.ask("merge-base", "HEAD", base)
        if not ancestor:
            raise refusal("the worktree and its base have no commit in common, so they cannot be merged")
        coming = git.changed(ancestor, base, "--diff-filter=d")
        # Git moves a new file along with a folder that the other side has renamed.
        for adding, renaming in ((base, "HEAD"), ("HEAD", base)):
            added = git.changed(ancestor, adding, "--diff-filter=A")
            names = git.names("diff-tree", "-r", "-M", "--name-status", "--diff-filter=R", ancestor, renaming)
            renames = zip(map(os.path.dirname, names[1::3]), map(os.path.dirname, names[2::3]), strict=True)
            for old, new in set(renames):
                moved = (name.removeprefix(f"{old}/") for name in added if name.startswith(f"{old}/"))
                coming.update(os.path.join(new, name) for name in moved)
        return untracked_in_the_way(git, coming)

    def hand_over(self) -> None:
        """Notes that whatever is written or committed from now on is the agent's answer to this trial."""
        self._note(replace(self._progress, is_with_agent=True, has_agents_work=True, is_checking=False))

    def conclude(self, message: str) -> set[str]:
        """Commits what the agent has written, or returns the files that are not resolved yet."""
        git, progress = self._git, self._progress
        assert progress.base and progress.head
        has_base = any(git.contains(commit, progress.base) for commit in ("HEAD", "MERGE_HEAD"))
        if not has_base or git.branch() != progress.branch or git.operation() not in (None, "a merge"):
            raise refusal("the agent abandoned the merge that it was to finish")
        # The agent's own commits may hold markers, so only its files count.
        if progress.conflicts:
            Path(self._directory, "MERGE_HEAD").write_text(f"{progress.base}\n")
        self._quiet.run("update-ref", "-m", "sup merge: take the files", "HEAD", progress.head)
        unmerged = git.unmerged()
        written = git.differing("diff-files") | unmerged | self._new_files()
        tree = snapshot(git, written)
        sides = [progress.head, progress.base] if progress.conflicts else [progress.head]
        # A conflict over a binary or a deleted file has no markers, so it stands until the file is touched.
        untouched = unmerged - git.changed(progress.unresolved or progress.head, tree)
        if unresolved := untouched | files_with_markers(git, tree, sides, progress.conflicts):
            return unresolved
        if progress.conflicts or tree != git.tree_of("HEAD"):
            stage(self._quiet, written)
            commit(git, message)
        self._note(replace(progress, head=git.head(), conflicts=[], is_with_agent=False))
        return set()

    def squash(self, message: str) -> str:
        """Makes one commit on the base with the files of HEAD. The branch keeps its own commits."""
        git, progress = self._git, self._progress
        assert progress.base
        self._note(replace(progress, is_squashing=True))
        self._quiet.run("update-ref", "--no-deref", "-m", "sup merge: squash", "HEAD", progress.base)
        with git.draft_index() as draft:
            commit(draft, message)
        squashed = git.head()
        self._reattach()
        self._note(progress)
        if changed := git.changed("HEAD", squashed):
            cause = "a hook changed files in the squashed commit"
            raise refusal(f"{cause}; make those changes in the worktree, and merge again", changed)
        return squashed

    def prepare_check(self) -> None:
        """Leaves exactly the files of HEAD, and notes that what is written from now on is not to be merged."""
        self._note(replace(self._progress, is_checking=True))
        self.tidy()

    def is_untouched(self) -> bool:
        """Says whether HEAD is where sup left it."""
        return (self._git.branch(), self._git.head()) == (self._progress.branch, self._progress.head)

    def note_result(self, result: str) -> None:
        self._note(replace(self._progress, result=result))

    def finish(self, head: str) -> None:
        """Leaves the worktree at this commit, which has the same files as the present one."""
        assert self._progress.head
        self._quiet.attempt("update-ref", "-m", "sup merge: merged", "HEAD", head, self._progress.head)
        self.close()

    # Going back

    def tidy(self) -> None:
        """Sets aside what a hook or a check has written, so that the files are exactly those of HEAD."""
        if written := self._written_since("HEAD"):
            self._restore("HEAD", written, known=[])
            self._quiet.run("reset", "--quiet")

    def roll_back(self, spare_other_files: bool = False) -> None:
        """Puts the worktree back at its own commit. With `spare_other_files`, edits beside the trial's stay."""
        progress = self._progress
        if progress.own and self._is_ours():
            names = self._trial_files() | (set() if spare_other_files else self._written_since(progress.own))
            head = self._git.head() if progress.is_with_agent else progress.head
            self._note(replace(progress, undoing=sorted(names), head=head))
            self._restore(progress.own, names, known=list(filter(None, (progress.made, progress.base))))
            if progress.is_with_agent:
                for operation in ("rebase", "cherry-pick"):
                    self._quiet.attempt(operation, "--quit")
            self._reattach()
            self._quiet.run("reset", "--quiet", progress.own, "--")
            if not spare_other_files:
                self.tidy()  # Only the base's rules may have ignored what the check wrote.
        self.close()

    def _is_ours(self) -> bool:
        """Says whether HEAD is the trial's doing, and not at a commit that somebody else has made."""
        git, progress = self._git, self._progress
        if progress.is_with_agent:
            return True
        head, branch = git.head(), git.branch()
        parents = git.run("rev-parse", "HEAD^@").split()
        if progress.is_squashing and branch is None and progress.base in (head, *parents):
            return True
        is_merged = progress.is_merging and parents == [progress.head, progress.base]
        return branch == progress.branch and (is_merged or head in (progress.own, progress.head))

    def _reattach(self) -> None:
        if self._progress.branch:
            self._quiet.run("symbolic-ref", "HEAD", self._progress.branch)
        else:
            self._quiet.run("update-ref", "--no-deref", "HEAD", self._progress.head or "HEAD")

    def _new_files(self) -> set[str]:
        return {name for name in untracked(self._git, self._progress.ignored) if not name.endswith("/")}

    def _written_since(self, commit: str) -> set[str]:
        return self._git.differing("diff-index", commit) | self._new_files()

    def _trial_files(self) -> set[str]:
        """Lists the files that the trial has changed, or if a step was cut short, may have."""
        git, progress = self._git, self._progress
        assert progress.own and progress.head
        names = set(progress.undoing or ())
        for tree in filter(None, {progress.made, progress.unresolved, progress.head}):
            names |= git.changed(progress.own, tree)
        if progress.is_merging and progress.base:
            ancestor = git.run("merge-base", progress.head, progress.base)
            names |= git.changed(ancestor, progress.base) - set(progress.ignored)
            names |= git.differing("diff-index", "--cached", progress.own)
        return names

    def _restore(self, commit: str, names: Collection[str], known: list[str]) -> None:
        """Makes these files as the commit has them, after copying each that is like none of the known trees."""
        if not names:
            return
        seen = snapshot(self._git, names, over=commit)
        written = self._git.changed(commit, seen, "--diff-filter=d")
        for tree in known:
            written &= self._git.changed(tree, seen)
        if written:
            folder = set_aside(self._git, written)
            self._tell(with_files(f"Files written during the merge were set aside in {folder}", written))
        put_back(self._git, seen, commit)

    # After a kill

    def recover(self, base: str, message: str, end_of_check: Callable[[], float]) -> bool:
        """Deals with what a merge that was killed has left, and says whether there was one.

        Somebody may have worked here since, so only what is plainly the trial's is taken back.
        """
        if (progress := self._journal.read()) is None:
            return False
        self._git.clear_locks(progress.branch)
        self._progress = replace(progress, is_with_agent=False)
        is_midway = progress.is_merging or progress.is_squashing or progress.undoing is not None
        if progress.is_checking and not is_midway and self.is_untouched():
            self._set_aside_up_to(end_of_check())
        has_landed = progress.result and self._git.contains(base, progress.result)
        if has_landed or (not is_midway and self._has_moved_on(message)):
            self.close()
        else:
            self.roll_back(spare_other_files=True)
        return True

    def _set_aside_up_to(self, moment: float) -> None:
        """Takes back what a check did. A file that was written after its end is somebody's work."""
        git = self._git
        names = {
            name
            for name in self._written_since("HEAD")
            if not is_file(git, name) or os.lstat(os.path.join(git.directory, name)).st_ctime <= moment
        }
        self._restore("HEAD", names, known=[])
        self._quiet.run("reset", "--quiet")

    def _has_moved_on(self, message: str) -> bool:
        """Says whether somebody has dropped the trial or built on it. Their resolution of a conflict is committed."""
        git, progress = self._git, self._progress
        if not (progress.unresolved and progress.base and self.is_untouched()):
            return True
        if (merging := git.commit_of("MERGE_HEAD")) is not None:
            return merging != progress.base or (bool(progress.conflicts) and not self.conclude(message))
        if not git.contains("HEAD", progress.base) or progress.has_agents_work:
            return True
        return snapshot(git, self._trial_files(), over="HEAD") != git.tree_of("HEAD")
