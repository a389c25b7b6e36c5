"""Brings a task's commits and edits into a worktree of this machine, without the edits that the snapshot held."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sup.protocol.errors import SupError
from sup.protocol.jobspec import Snapshot
from sup.protocol.messages.worktrees import NoteArrival
from sup.protocol.sandbox import mark_sandboxed, note_sandboxed_branch
from sup.supervisor.git.changes import seeing_all, stage_new_files
from sup.supervisor.git.check_line import note_of_check, set_check
from sup.supervisor.git.commits import UnattendedGit, Uncommitted, commit_to_build_on
from sup.supervisor.git.generated import Untracked
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import markers_of, read_marker, write_marker
from sup.supervisor.git.notes import Note
from sup.supervisor.git.planning import BranchStart
from sup.supervisor.git.removal import remove_if_spare
from sup.supervisor.git.results import (
    Merged,
    commit_of_tree,
    id_of,
    is_link_of_host,
    note_taken,
    results_of,
    stamp_at,
    taken_of,
)
from sup.supervisor.sync.channel import Channel
from sup.supervisor.sync.files import snapshot_in
from sup.supervisor.sync.packs import objects_of, packed, receive_pack
from sup.supervisor.sync.snapshots import SENT


@dataclass(frozen=True)
class _Asked:
    worktree: str
    head: str


@dataclass(frozen=True, kw_only=True)
class Work:
    """Describes a host's worktree."""

    id: str
    snapshot: str
    tip: str
    state: str  # This commit has the files as they are, and comes after the tip.
    merged: Merged | None
    new: list[str]  # Git has not been told of these files.
    links: list[str]  # These new ones lead to paths of the host, and are left out.
    check: str | None


def _note_of(path: str) -> Note[Work]:
    return Note(Git(path).own_directory(), "sup-brought", Work)


def brought_to(path: str) -> Work | None:
    return _note_of(path).read()


class Arrival:
    """Receives a task's work, and puts it in a new worktree or in the one that an earlier merge or push has left."""

    def __init__(self, channel: Channel, snapshot: Snapshot, worktree: str) -> None:
        self.snapshot, self._repository = snapshot, Git(snapshot.checkout).without_hooks()
        if not self._repository.commit_of(snapshot.head):
            cause = (
                f"{snapshot.checkout} no longer has the commit {snapshot.head[:12]}, at which the task began"
            )
            raise refusal(f"{cause}; `sup get` fetches its files")
        channel.send(_Asked(worktree, snapshot.head))
        self.work = work = channel.receive(Work)
        ids = (work.tip, work.state, *(work.merged or ()))
        if work.snapshot != snapshot.commit or not all(re.fullmatch("[0-9a-f]{40,64}", id) for id in ids):
            raise ValueError
        self._markers = markers_of(self._repository.common_directory())
        found = ((path, brought_to(path)) for path in self._markers if os.path.isdir(path))
        same = (
            pair for pair in found if (its := pair[1]) and (its.id, its.snapshot) == (work.id, work.snapshot)
        )
        self._path, self._earlier = next(same, ("", None))
        # Nothing here refers to that commit, so git may have deleted it.
        channel.send([self._earlier.state] if self._earlier else [])
        receive_pack(channel, self._repository, "--strict")
        self._latest = self._repository.tip(snapshot.branch) or self._repository.head()
        is_in_base = work.merged and self._repository.contains(self._latest, work.merged.landed)
        self._merged = work.merged.state if work.merged and is_in_base else None

    @contextlib.contextmanager
    def worktree(self, name: str, is_sandboxed: bool) -> Iterator[str]:
        """Gives the name of a worktree to set up. The work then goes into it, since a setup could overwrite that."""
        if self._earlier:
            yield self._markers[self._path].branch
            self._add_what_is_new(self._earlier)
            return
        if self._repository.tip(name) or name in {marker.branch for marker in self._markers.values()}:
            name = f"{name}-{os.urandom(3).hex()}"
        start = BranchStart(self._latest if self._merged else self.snapshot.head, self.snapshot.branch)
        with open_worktree(self.snapshot.checkout, name, start) as made:
            if not made.is_new:
                raise refusal(
                    f"the work was to go into the worktree {name}, and {made.path} is in the way; move it"
                )
        self._path = made.path
        try:
            if is_sandboxed:
                mark_sandboxed(made.path)
                note_sandboxed_branch(self._repository.common_directory(), name)
            yield name
            self._fill(start.commit)
        except BaseException:
            remove_if_spare(made.path, "all")
            raise

    @property
    def _git(self) -> Git:
        return Git(self._path).without_hooks().with_settings("rerere.enabled=false")

    def set_check(self, line: str) -> None:
        set_check(self._path, line, os.path.join(self._path, self.snapshot.prefix))

    def _add_what_is_new(self, earlier: Work) -> None:
        if self._git.tree_of(earlier.state) != self._git.tree_of(self.work.state):
            commit_to_build_on(self._path, None)
            if files := self._mixed_in(earlier.state) or _apply(self._git, earlier.state, self.work):
                cause = (
                    f"the task's later work conflicts with {self._path}, or builds on your uncommitted edits"
                )
                raise refusal(
                    f"{cause}; merge or remove that worktree and try again, or use `sup get`", files
                )
        _note_of(self._path).write(self.work)

    def _fill(self, first: str) -> None:
        git, marker, files = self._git, read_marker(self._path), set[str]()
        assert marker
        # The user may have committed the edits since, and then the work fits there.
        for start in dict.fromkeys([first, self._latest]):
            git.run("reset", "--quiet", "--hard", start)
            write_marker(self._path, replace(marker, first_commit=start, foundation=start))
            made = git.changed(start, self.work.state) | git.changed(start, self.work.tip)
            for name in made & Untracked(git, with_ignored=True).names:
                os.unlink(os.path.join(self._path, name))
            if not (files := self._mixed_in(self._merged or self.snapshot.commit) or self._replay()):
                _note_of(self._path).write(self.work)
                return
        if self._merged:
            cause = "the task's later work conflicts with what has been committed since its merge; `sup get`"
        else:
            cause = (
                "the task's work cannot be separated from the edits that you had not committed when it began; "
                "commit those edits and try again, or use `sup get`, which"
            )
        raise refusal(f"{cause} fetches its files as they are", files)

    def _mixed_in(self, since: str) -> set[str]:
        """Lists the files in which a merge driver, such as `union`, would take the user's edits without a conflict."""
        git, snapshot = self._git, self.snapshot
        both = git.changed(snapshot.head, snapshot.commit) & git.changed(since, self.work.state)
        names = "\0".join(both & git.changed("HEAD", since))
        words = git.run("check-attr", "-z", "--stdin", "merge", input=names).split("\0")
        return {
            name for name, driver in zip(words[::3], words[2::3], strict=False) if driver != "unspecified"
        }

    def _replay(self) -> set[str]:
        """Gives the files that conflict. Commits that no longer build on the snapshot in a row come as one edit."""
        git, work, snapshot = self._git, self.work, self.snapshot.commit
        own = f"{snapshot}..{work.tip}"
        if self._merged or not git.contains(work.tip, snapshot):
            return _apply(git, self._merged or snapshot, work)
        if git.head() == snapshot:
            git.run("reset", "--quiet", "--hard", work.tip)
        elif git.lines("rev-list", "--merges", own):
            return _apply(git, snapshot, work)
        elif work.tip != snapshot and (files := _pick(git, "--keep-redundant-commits", own)):
            return files
        return _apply(git, work.tip, work)


def left_behind(path: str, work: Work) -> list[str]:
    """Lists the task's new files that a merge or a push has not committed, as for an ignore rule of this machine."""
    git = Git(path)
    return sorted(git.changed(work.snapshot, work.state) & git.changed(work.state, "HEAD", "--diff-filter=D"))


def _pick(git: Git, *arguments: str) -> set[str]:
    try:
        git.checked("cherry-pick", *arguments)
    except SupError:
        files = git.unmerged()
        git.attempt("cherry-pick", "--quit")
        git.run("reset", "--quiet", "--merge")
        if not files:
            raise
        return files
    return set()


def _apply(git: Git, since: str, work: Work) -> set[str]:
    """Leaves the changes uncommitted, so that the merge commits them with the user's hooks, and lists new files."""
    if (change := commit_of_tree(git, git.tree_of(work.state), since, "The task's edits")) == since:
        return set()
    if files := _pick(git, "--no-commit", change):
        return files
    added = set(git.names("diff-index", "--cached", "--name-only", "--diff-filter=A", "HEAD", "--"))
    # Outside a sparse checkout, the index is all that has a file.
    new = (
        name for name in added.intersection(work.new) if os.path.lexists(os.path.join(git.directory, name))
    )
    git.run("update-index", "--force-remove", "-z", "--stdin", input="\0".join(new))
    return set()


# On the host


def serve_work(channel: Channel) -> None:
    asked = channel.receive(_Asked)
    snapshot, git = snapshot_in(asked.worktree), Git(asked.worktree).without_hooks()
    git.check_no_operation()
    if files := git.unmerged():
        raise refusal("the task has left conflicts of its own; `sup get` fetches its files", files)
    new, tip = Uncommitted(UnattendedGit(asked.worktree)).new, git.head()
    links = {name for name in new if is_link_of_host(os.path.join(asked.worktree, name))}
    new -= links
    stamps = results_of(asked.worktree, snapshot)
    with seeing_all(git) as draft:
        draft.run("add", "--update")
        stage_new_files(draft, new)
        state = commit_of_tree(draft, draft.run("write-tree"), tip, "The task's edits")
    git.run("update-ref", f"{SENT}/{os.path.basename(git.own_directory())}/{state}", state)
    merged, check = taken_of(git).merged, note_of_check(asked.worktree).read()
    sent = git.changed(snapshot, state) | (git.changed(snapshot, merged.state) if merged else set())
    _sent(git, state).write({name: stamps.get(name) or stamp_at(f"{asked.worktree}/{name}") for name in sent})
    work = Work(
        id=id_of(git),
        snapshot=snapshot,
        tip=tip,
        state=state,
        merged=merged,
        new=sorted(new),
        links=sorted(links),
        check=check.line if check else None,
    )
    channel.send(work)
    tips = [state, snapshot, merged.state if merged else state, *channel.receive(list[str])]
    with (
        git.with_scratch_objects() as scratch,
        packed(scratch, objects_of(scratch, tips, [asked.head])) as pack,
    ):
        channel.send_file(pack)


def _sent(git: Git, state: str) -> Note[dict[str, str]]:
    return Note(git.own_directory(), f"sup-sent-{state}", dict[str, str])


def note_arrival(worktree: str, news: NoteArrival) -> None:
    git = Git(worktree)
    files = _sent(git, news.state).read() or {}
    for name in news.left_behind:
        files.pop(name, None)
    note_taken(git, files, news.tip, Merged(news.state, news.landed) if news.landed else None)
