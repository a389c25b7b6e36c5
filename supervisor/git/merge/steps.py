"""Takes the steps in a worktree that come before its base moves or its branch is pushed. Each only goes forward."""

import os
from collections.abc import Callable

from sup.protocol.sandbox import sandboxed_worktree
from sup.supervisor.git.changes import changed_submodules, edited_files, new_files
from sup.supervisor.git.commits import (
    BRINGING,
    SQUASHING,
    MarkersLeft,
    UnattendedGit,
    Uncommitted,
    check_identity,
    commit,
    commit_work,
    git_command,
)
from sup.supervisor.git.generated import Record, Source, Watch
from sup.supervisor.git.git import Git, folders_above, refusal, shielded, with_files
from sup.supervisor.git.history import History
from sup.supervisor.git.merge.half_written import (
    Move,
    check_unlocked,
    take_back,
    unstage,
    untracked_in_the_way,
)
from sup.supervisor.git.notes import Note


class Steps:
    """Changes one worktree. The caller must have the repository's turn."""

    def __init__(self, path: str, tell: Callable[[str], None]) -> None:
        # This raises if git no longer knows the worktree.
        self._directory = UnattendedGit(path).own_directory()
        self.git = UnattendedGit(path).with_users_hooks()
        self._quiet = self.git.without_hooks()
        self.is_sandboxed = sandboxed_worktree(path) is not None
        self._tell = tell
        self._bringing = Note(self._directory, BRINGING, Move)
        self._squashing = Note(self._directory, SQUASHING, Move)

    def recover(self) -> None:
        """Deals with a step that was killed, or names the command that does."""
        check_unlocked(self.git, self.git.reference())
        if squash := self._squashing.read():
            self._end_squash(squash)
        if move := self._bringing.read():
            self._undo_bringing(move)
            self._end_bringing(move)

    # Committing

    def commit(self, message: str | None, takes_new_files: bool) -> None:
        work = self._uncommitted(takes_new_files)
        if commit_work(work, self.git, message):
            self._tell_of_commit("Committed what was uncommitted", work)

    def conclude(self, message: str, takes_new_files: bool) -> set[str]:
        """Commits the merge that is under way, or returns the files that are not resolved yet."""
        conflicts = self.git.unmerged()
        # A conflict over a binary or a deleted file has no markers, so it stands until the file is touched.
        began = os.stat(os.path.join(self._directory, "MERGE_HEAD")).st_mtime_ns
        paths = {name: os.path.join(self.git.directory, name) for name in conflicts}
        if untouched := {
            name
            for name, path in paths.items()
            if os.path.lexists(path) and os.lstat(path).st_ctime_ns <= began
        }:
            return untouched
        # Git forgets a conflict once its file is staged, but has listed it for the commit's message.
        with open(os.path.join(self._directory, "MERGE_MSG"), "ab+") as file:
            file.seek(0)
            listed = {os.fsdecode(line.partition(b"\t")[2]) for line in file.read().split(b"\n")} - {""}
        work = self._uncommitted(takes_new_files)
        try:
            work.commit(message, conflicts | listed)
        except MarkersLeft as error:
            return error.files
        self._tell_of_commit("Committed the resolved conflicts", work)
        return set()

    def _uncommitted(self, takes_new_files: bool) -> Uncommitted:
        work = Uncommitted(self.git)
        if work.new and not takes_new_files:
            remedy = f"take them with {git_command(self.git, 'add', 'FILE')}, or delete them, or say yes on a terminal"
            raise refusal(f"the task failed, so its new files may be debris; {remedy}", work.new)
        return work

    def _tell_of_commit(self, news: str, work: Uncommitted) -> None:
        self._tell(with_files(f"{news}, with these new files", work.new) if work.new else f"{news}.")

    def uncommitted(self) -> set[str]:
        """Lists the work that has been written since the last commit. A submodule may rightly be behind."""
        return edited_files(self.git, "--ignore-submodules=all") | new_files(self.git).work

    def tell_what_is_left_out(self) -> None:
        if files := new_files(self.git).left_out:
            self._tell(with_files("Left out these files, which appeared during a check or a merge", files))

    # Bringing the base in

    def bring(self, history: History, message: str, keeps_conflicts: bool) -> set[str]:
        """Merges the base into the worktree, and returns the files with conflicts."""
        git = self.git
        check_identity(git)
        target = self._joined(history) if history.unjoined else history.tip
        if in_the_way := self._in_the_way_of(target):
            cause = "untracked or ignored files in the worktree are in the way of files that the base has"
            raise refusal(f"{cause}; move them, and merge again", in_the_way)
        ignored = []
        if any(os.path.basename(name) == ".gitignore" for name in git.changed(history.fork, history.tip)):
            ignored = git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        watch = Watch(git, Source.MERGE)
        self._bringing.write(move := Move(git.directory, git.reference(), history.head, target, ignored))
        conflicts: set[str] = set()
        try:
            done = git.merge("--no-ff", "--cleanup=whitespace", "-m", message, target)
            conflicts = git.unmerged()
        finally:
            with shielded():
                if not (conflicts and keeps_conflicts):
                    self._undo_bringing(move, is_fresh=True)
                watch.note_new_files()
                self._end_bringing(move)
        if done.code and not conflicts:
            by_hand = git_command(git, "merge", "-m", "MESSAGE", history.base.branch)
            cause = done.complaint.partition("Not committing merge")[0].strip() or "it gave no reason"
            raise refusal(
                f"a hook or git itself refused to bring the base in; mend that, or run {by_hand}: {cause}"
            )
        if not conflicts or keeps_conflicts:
            self._update_submodules(history.head)
        return conflicts

    def _end_bringing(self, move: Move) -> None:
        """Leaves out the files that only the base's rules have brought into sight, which may be secret."""
        ignored = {name.removesuffix("/") for name in move.ignored}
        names = new_files(self.git).work if ignored else set()
        seen = (name for name in names if not ignored.isdisjoint([name, *folders_above(name)]))
        Record(self.git, Source.MERGE).add(dict.fromkeys(seen, False))
        self._bringing.clear()

    def _update_submodules(self, before: str) -> None:
        """Moves those that were at the commit which the worktree named before. A failure is found before the check."""
        for name in changed_submodules(self.git)[1]:
            if Git(os.path.join(self.git.directory, name)).head() == self.git.ask(
                "rev-parse", f"{before}:{name}"
            ):
                self.git.attempt(
                    "submodule", "--quiet", "update", "--checkout", "--recursive", "--", f":(literal){name}"
                )

    def check_submodules(self) -> None:
        if behind := changed_submodules(self.git)[1]:
            remedy = f"run {git_command(self.git, 'submodule', 'update', '--recursive')}, and try again"
            raise refusal(f"the check would run on old commits of submodules; {remedy}", behind)

    def _joined(self, history: History) -> str:
        """Makes a commit with the base's files, which tells git that the base has the squashed commits' changes."""
        options = ["-S"] if self.git.is_set("commit.gpgSign") and not self.is_sandboxed else []
        options += [word for parent in (history.tip, *history.unjoined) for word in ("-p", parent)]
        message = f"Note that {history.base.branch} has the squashed commits"
        return self.git.run("commit-tree", *options, f"{history.tip}^{{tree}}", input=message)

    def _in_the_way_of(self, base: str) -> set[str]:
        """Finds the ignored files that git would overwrite. It spares them only in a fast-forward."""
        git = self.git
        ancestor = git.run("merge-base", "HEAD", base)
        coming = git.changed(ancestor, base, "--diff-filter=d")
        # Git moves a new file along with a folder that the other side has renamed.
        for adding, renaming in ((base, "HEAD"), ("HEAD", base)):
            names = git.names("diff-tree", "-r", "-M", "--name-status", "--diff-filter=R", ancestor, renaming)
            added = git.changed(ancestor, adding, "--diff-filter=A") if names else ()
            renames = zip(map(os.path.dirname, names[1::3]), map(os.path.dirname, names[2::3]), strict=True)
            for old, new in set(renames):
                moved = (name.removeprefix(f"{old}/") for name in added if name.startswith(f"{old}/"))
                coming.update(os.path.join(new, name) for name in moved)
        return untracked_in_the_way(git, coming)

    def _undo_bringing(self, move: Move, is_fresh: bool = False) -> None:
        """Takes back a `git merge` that made no commit. Somebody may have worked since, unless `is_fresh`."""
        git = self._quiet
        is_merging = git.commit_under_way("MERGE_HEAD") == move.new
        if git.head() != move.old:
            if is_merging and git.contains("HEAD", move.new):
                git.run("merge", "--quit")  # Git forgets the merge only after its last hook.
        elif is_merging and is_fresh:
            git.run("merge", "--abort")
        elif not is_merging:
            ancestor = git.run("merge-base", move.old, move.new)
            ours, theirs = git.changed(ancestor, move.old), git.changed(ancestor, move.new)
            differing = take_back(git, move.old, move.new, theirs)
            # Git writes a blend where both sides have changed a file, which may have been renamed.
            if ours & theirs and (unclear := differing | (ours & edited_files(git))):
                unstage(git, unclear)
                remedy = git_command(git, "stash", "push", "--include-untracked", "--", *sorted(unclear))
                raise refusal(
                    "a merge was cut short as it wrote in the worktree, where all earlier work is committed; "
                    f"put these files away with {remedy}, or commit them if the edits are yours",
                    unclear,
                )

    # Squashing

    def squash(self, base: str, message: str) -> str:
        """Makes one commit on the base with the files of HEAD, which hooks see as any other. The branch comes back."""
        git = self.git
        self._squashing.write(move := Move(git.directory, git.reference(), git.head(), base))
        try:
            self._quiet.run("update-ref", "-m", "sup merge: squash", "HEAD", base, move.old)
            with git.draft_index() as draft:
                commit(draft, message)
            return git.head()
        finally:
            with shielded():
                self._end_squash(move, is_fresh=True)

    def _end_squash(self, move: Move, is_fresh: bool = False) -> None:
        """Puts the branch back, unless somebody has committed other files on it since."""
        git, reference = self._quiet, move.reference or "HEAD"
        now = git.commit_of(reference)
        if now and (is_fresh or now == move.new or git.tree_of(now) == git.tree_of(move.old)):
            git.run("update-ref", "-m", "sup merge: squashed", reference, move.old, now)
        self._squashing.clear()
