"""Brings a task's commits and edits into a worktree of this machine, without the edits that the snapshot held."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sup.protocol.errors import SupError
from sup.protocol.jobspec import Snapshot
from sup.protocol.sandbox import mark_sandboxed, note_sandboxed_branch
from sup.supervisor.git.changes import seeing_all, stage_new_files
from sup.supervisor.git.check_line import check_of, set_check
from sup.supervisor.git.commits import UnattendedGit, Uncommitted, commit_to_build_on
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import markers_of
from sup.supervisor.git.notes import Note
from sup.supervisor.git.planning import BranchStart
from sup.supervisor.git.removal import remove_if_spare
from sup.supervisor.git.results import commit_of_tree, is_link_of_host, note_taken, results_of, taken_of
from sup.supervisor.sync.channel import Channel
from sup.supervisor.sync.files import snapshot_in
from sup.supervisor.sync.packs import objects_of, packed, receive_pack


@dataclass(frozen=True)
class _Asked:
    worktree: str
    head: str


@dataclass(frozen=True, kw_only=True)
class Work:
    """Describes a host's worktree."""

    worktree: str
    tip: str
    state: str  # This commit has the files as they are, and comes after the tip.
    merged: str | None  # This is the state that was last merged.
    new: list[str]  # Git has not been told of these files.
    links: list[str]  # These new ones lead to paths of the host, and are left out.
    check: str | None


def receive_work(channel: Channel, snapshot: Snapshot, worktree: str) -> Work:
    git = Git(snapshot.checkout).without_hooks()
    if not git.commit_of(snapshot.head):
        cause = f"{snapshot.checkout} no longer has the commit {snapshot.head[:12]}, at which the task began"
        raise refusal(f"{cause}; `sup get` fetches its files")
    channel.send(_Asked(worktree, snapshot.head))
    work = channel.receive(Work)
    if work.worktree != worktree or not all(
        re.fullmatch("[0-9a-f]{40,64}", id) for id in (work.tip, work.state, work.merged or work.tip)
    ):
        raise ValueError
    receive_pack(channel, git, "--strict")
    return work


def _note_of(path: str) -> Note[Work]:
    return Note(Git(path).own_directory(), "sup-brought", Work)


def brought_to(path: str) -> Work | None:
    return _note_of(path).read()


def place_work(snapshot: Snapshot, work: Work, name: str, is_sandboxed: bool) -> str:
    """Gives the name of the worktree that has the work. One from an earlier merge or push gets what is new."""
    repository = Git(snapshot.checkout)
    for path, marker in markers_of(repository.common_directory()).items():
        if os.path.isdir(path) and (earlier := brought_to(path)) and earlier.worktree == work.worktree:
            if Git(path).tree_of(earlier.state) != Git(path).tree_of(work.state):
                commit_to_build_on(path, None)
                if files := _apply(_git_in(path), earlier.state, work):
                    remedy = f"undo your changes there, or remove it with `sup rm --discard {marker.branch}`"
                    raise refusal(f"the task's later work conflicts with {path}; {remedy}", files)
            _finish(path, snapshot, work)
            return marker.branch
    if repository.tip(name):
        name = f"{name}-{work.state[:6]}"
    # The user may have committed the edits since, and then the work fits there.
    latest = repository.tip(snapshot.branch) or repository.head()
    files = set[str]()
    for start in dict.fromkeys([latest] if work.merged else [snapshot.head, latest]):
        with _new_worktree(snapshot, name, start, is_sandboxed) as path:
            if not (files := _replay(_git_in(path), snapshot, work)):
                _finish(path, snapshot, work)
                return name
        remove_if_spare(path, "all")
    if work.merged:
        cause, remedy = (
            "the task's later work conflicts with what has been committed since its merge",
            "`sup get`",
        )
    else:
        cause = "the task's work cannot be separated from the edits that you had not committed when it began"
        remedy = "commit those edits and try again, or use `sup get`, which"
    raise refusal(f"{cause}; {remedy} fetches its files as they are", files)


def _git_in(path: str) -> Git:
    return Git(path).without_hooks().with_settings("rerere.enabled=false")


@contextlib.contextmanager
def _new_worktree(snapshot: Snapshot, name: str, start: str, is_sandboxed: bool) -> Iterator[str]:
    with open_worktree(snapshot.checkout, name, BranchStart(start, snapshot.branch)) as worktree:
        path = worktree.path
    try:
        if is_sandboxed:
            mark_sandboxed(path)
            note_sandboxed_branch(Git(path).common_directory(), name)
        yield path
    except BaseException:
        remove_if_spare(path, "all")
        raise


def _replay(git: Git, snapshot: Snapshot, work: Work) -> set[str]:
    """Gives the files that conflict. Commits that no longer build on the snapshot in a row come as one edit."""
    own = f"{snapshot.commit}..{work.tip}"
    if work.merged or not git.contains(work.tip, snapshot.commit):
        return _apply(git, work.merged or snapshot.commit, work)
    if git.head() == snapshot.commit:
        git.run("reset", "--quiet", "--hard", work.tip)
    elif git.lines("rev-list", "--merges", own):
        return _apply(git, snapshot.commit, work)
    elif work.tip != snapshot.commit and (files := _pick(git, "--keep-redundant-commits", own)):
        return files
    return _apply(git, work.tip, work)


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
    git.run("update-index", "--force-remove", "-z", "--stdin", input="\0".join(added.intersection(work.new)))
    return set()


def _finish(path: str, snapshot: Snapshot, work: Work) -> None:
    earlier = brought_to(path)
    if work.check != (earlier.check if earlier else check_of(path)):
        set_check(path, work.check or "", os.path.join(path, snapshot.prefix))
    _note_of(path).write(work)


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
    git.run("update-ref", f"refs/sup/sent/{state}", state)
    sent = {name: stamps[name] for name in git.changed(snapshot, state) if name in stamps}
    _sent(git, state).write(sent)
    work = Work(
        worktree=asked.worktree,
        tip=tip,
        state=state,
        merged=taken_of(git).merged,
        new=sorted(new),
        links=sorted(links),
        check=check_of(asked.worktree),
    )
    with git.with_scratch_objects() as scratch:
        objects = objects_of(scratch, [state, snapshot, work.merged or state], [asked.head])
        with packed(scratch, objects) as pack:
            channel.send(work)
            channel.send_file(pack)


def _sent(git: Git, state: str) -> Note[dict[str, str]]:
    return Note(git.own_directory(), f"sup-sent-{state}", dict[str, str])


def note_arrival(worktree: str, tip: str, state: str, is_merged: bool) -> None:
    git = Git(worktree)
    note_taken(git, _sent(git, state).read() or {}, tip, state if is_merged else None)
