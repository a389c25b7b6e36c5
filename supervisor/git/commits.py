"""Commits a worktree's work, with the user's identity, hooks and signature, and without conflict markers."""

import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from sup.protocol.sandbox import sandboxed_worktree
from sup.protocol.text import LONGEST_SUBJECT, counted, one_line
from sup.supervisor.git.changes import (
    changed_submodules,
    edited_files,
    new_files,
    overlooked,
    seeing_all,
    stage_new_files,
    uncommitted_work,
)
from sup.supervisor.git.conflict_markers import files_with_markers
from sup.supervisor.git.generated import Record, Source, Watch
from sup.supervisor.git.git import Git, GitResult, folder_lock, refusal, shielded
from sup.supervisor.git.marker import is_ours, read_marker

# These would resolve a conflict unasked, reach into submodules, or leave a process in the worktree.
_SETTINGS = (
    *("-c", "rerere.enabled=false", "-c", "submodule.recurse=false"),
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false"),
)
# These notes say that a merge is at a step in which the files are not the task's work.
BRINGING, SQUASHING = "sup-bringing", "sup-squashing"
_UNATTENDED = {"GIT_EDITOR": ":", "GIT_TERMINAL_PROMPT": "0", "GPG_TTY": "", "SUP_EMPTY": ""}


@dataclass(frozen=True)
class UnattendedGit(Git):
    """Runs git in a task, which has nobody at a terminal and may be killed at any moment."""

    is_part_of_task = True  # No time limit would fit, since a commit's hook may run the tests.

    options: tuple[str, ...] = _SETTINGS
    variables: Mapping[str, str] = field(default_factory=_UNATTENDED.copy)

    def with_users_hooks(self) -> Self:
        """Takes the hooks from the user's checkout. Git would look for a relative `core.hooksPath` in the worktree."""
        setting = self.ask("config", "--type=path", "core.hooksPath")
        if not setting or os.path.isabs(setting):
            return self
        places = (entry["worktree"] for entry in self.worktrees())
        folders = (os.path.join(place, setting) for place in places if not _is_sups(place))
        folder = next(filter(os.path.isdir, folders), None)
        return self.with_settings(f"core.hooksPath={folder}") if folder else self

    def merge(self, *arguments: str) -> GitResult:
        """Runs `git merge` so that no setting can make it stash, squash or drop one side's changes."""
        # Unlike `-c`, this takes a branch with `=` in its name.
        git = self.with_options(f"--config-env=branch.{self.branch_name() or 'HEAD'}.mergeoptions=SUP_EMPTY")
        fixed = ("--quiet", "--strategy=ort", "--no-autostash", "--no-edit", "--no-overwrite-ignore")
        return git.attempt("merge", *fixed, *arguments)


def _is_sups(place: str) -> bool:
    return os.path.isfile(os.path.join(place, ".git")) and Git(place).top() == place and is_ours(place)


def git_command(git: Git, *words: str) -> str:
    """Words a command that the user can run from anywhere."""
    return f"`{one_line(shlex.join(['git', '-C', git.directory, *words]))}`"


def check_identity(git: Git) -> None:
    if any(git.attempt("var", name).code for name in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")):
        remedy = (
            "set them with `git config --global user.name NAME` and `git config --global user.email ADDRESS`"
        )
        raise refusal(f"a commit is needed, and git lacks your user.name or user.email; {remedy}")


def commit(git: Git, message: str) -> None:
    """Commits the index."""
    check_identity(git)
    watch = Watch(git, Source.MERGE)
    done = git.attempt("commit", "--quiet", "--cleanup=whitespace", "--file=-", input=message)
    watch.note_new_files()
    if done.code:
        raise refusal(f"a hook or git itself refused the commit: {done.complaint or 'it gave no reason'}")


def subject_for(git: Git, files: Collection[str]) -> str:
    """Words a subject where the task has no words of its own that would do."""
    name, shown = git.branch_name() or os.path.basename(git.directory), sorted(map(one_line, files))
    subject = f"{name}: change {', '.join(shown)}"
    return (
        subject
        if shown and len(subject) <= LONGEST_SUBJECT
        else f"{name}: change {counted(len(shown), 'file')}"
    )


class Uncommitted:
    """Holds the uncommitted work of a worktree. Making it raises if some of that could not be committed."""

    def __init__(self, git: UnattendedGit) -> None:
        self._git = git
        found = new_files(git)
        self.new, self.left_out = found.work, found.left_out
        if found.unreadable:
            remedy = "make them readable with `chmod u+rx`, or ignore them"
            raise refusal(
                f"folders in the worktree cannot be read, and may hold work; {remedy}", found.unreadable
            )
        if self.new and (files := self.new & Record(git, Source.COPY).fingerprints.keys()):
            cause = "files that sup copied into the worktree are no longer ignored there, and may be secret"
            raise refusal(f"{cause}; ignore or delete them, or `git add` them to have them merged", files)
        edited, self._behind = changed_submodules(git)
        if folders := found.repositories | edited:
            cause = "a commit cannot take the files of a repository inside the worktree"
            raise refusal(f"{cause}; commit them in a submodule, or ignore or move the folder", folders)
        if files := _hidden_edits(git):
            command = git_command(git, "update-index", "--no-assume-unchanged", "FILE")
            remedy = f"undo them, or have them merged with {command}, or with --no-skip-worktree"
            raise refusal(
                f"git was told to overlook edits in the worktree, which may be secret; {remedy}", files
            )

    def commit(self, message: str | None, conflicts: Collection[str] = ()) -> set[str] | None:
        """Commits it all, which also concludes a merge, and gives the files that have changed.

        It gives None if there was nothing to commit. A failure leaves the index as it was.
        """
        git, before = self._git, self._git.head()
        merging = git.commit_under_way("MERGE_HEAD")
        with seeing_all(git) as draft:
            draft.run("add", "--update", "--", *(f":(exclude,literal){name}" for name in self._behind))
            stage_new_files(draft, self.new)
            tree = draft.run("write-tree")
            if tree == git.tree_of(before) and not merging:
                git.without_hooks().run("reset", "--quiet")
                return None
            if files := files_with_markers(git, tree, [before, *filter(None, [merging])], conflicts):
                raise MarkersLeft(files)
            changed = git.changed(before, tree)
            if len(changed) > 1 and not any(
                os.path.lexists(os.path.join(git.directory, name))
                for name in git.names("ls-tree", "-r", "--name-only", before)
            ):
                restoring = git_command(git, "restore", "--source=HEAD", ".")
                remedy = f"bring them back with {restoring}, or commit that yourself"
                raise refusal(
                    f"every tracked file of the worktree has been deleted, as by an accident; {remedy}"
                )
            try:
                commit(git.with_variables(**draft.variables), message or subject_for(git, changed))
            finally:
                # A stop may come after the commit, during its last hook. The real index must follow even then.
                with shielded():
                    if git.head() != before:
                        git.without_hooks().run("reset", "--quiet")
        return changed


class MarkersLeft(Exception):
    """Says that files were not committed, since they have conflict markers."""

    def __init__(self, files: set[str]) -> None:
        self.files = files


def _hidden_edits(git: Git) -> set[str]:
    """Lists the edits of files that somebody has flagged. A setting that flags files by itself says nothing of them."""
    if not (names := overlooked(git)) or git.is_set("core.ignoreStat") or git.is_set("core.sparseCheckout"):
        return set()
    return names & edited_files(git)


def commit_work(work: Uncommitted, git: Git, message: str | None) -> bool:
    """Commits the work of a worktree in which no merge is under way, and says whether there was any."""
    if files := git.unmerged():
        raise refusal("the worktree has conflicts of its own; resolve them and `git add` the files", files)
    try:
        return work.commit(message) is not None
    except MarkersLeft as error:
        remedy = "remove them, or if they are meant to be there, commit them yourself"
        raise refusal(
            f"uncommitted files in the worktree have conflict markers; {remedy}", error.files
        ) from None


def commit_to_build_on(path: str, message: str | None) -> bool:
    """Commits a worktree's work, so that another can start from it, and says whether there was any."""
    git = UnattendedGit(path).with_users_hooks()
    with folder_lock(git.own_directory()):
        has_committed = bool(uncommitted_work(git)) and _commit_for_another(git, message)
        if sandboxed_worktree(path):
            from sup.supervisor.sandbox.delivery import sign_branch  # Few commands need it.

            # To sign them only in a merge would take these commits from under the other worktree.
            others = (f"--exclude={git.branch_name() or 'HEAD'}", "--branches", "--remotes")
            sign_branch(git, git.lines("rev-list", "HEAD", "--not", *others, "--"))
        return has_committed


def _commit_for_another(git: UnattendedGit, message: str | None) -> bool:
    path = git.directory
    if read_marker(path) is None:
        raise refusal(f"{path} has uncommitted work, and is a checkout of your own; commit the work there")
    git.check_no_operation()
    if any(os.path.exists(os.path.join(git.own_directory(), note)) for note in (BRINGING, SQUASHING)):
        raise refusal(f"a merge of {path} is under way, or was cut short; let it end, or merge again")
    return commit_work(Uncommitted(git), git, message)
