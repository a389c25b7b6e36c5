"""Runs a task on a snapshot of the caller's checkout on a host, and brings its files and its work back."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sup.protocol.errors import TASK, Code, SupError, tell_user
from sup.protocol.jobspec import Snapshot, Synced
from sup.protocol.messages.hosts import GetSnapshot, ReachHost
from sup.protocol.messages.worktrees import Fetched
from sup.protocol.task import Ref, Status, Task
from sup.protocol.text import Word
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import absolute, as_local, as_sent
from sup.supervisor.client.queries import get
from sup.supervisor.git.git import is_within, refusal, with_files
from sup.supervisor.git.results import base_for
from sup.supervisor.hosts.ssh import control_path
from sup.supervisor.sync.channel import Peer, open_channel
from sup.supervisor.sync.files import Asked, Fetch
from sup.supervisor.sync.snapshots import send_snapshot
from sup.supervisor.sync.work import place_work, receive_work


def _reach(connection: Connection, host: str) -> tuple[Peer, str]:
    """Also gives the folder of the host's projects. By now the host has this build of sup."""
    access = connection.call(
        ReachHost(host, {name: as_sent(os.environ[name]) for name in os.environ.keys() & {"SSH_AUTH_SOCK"}})
    )
    peer = Peer(host, access.address, control_path(connection.home, host), access.installation.python)
    return peer, os.path.join(os.path.dirname(access.installation.home), "projects")


def sync_anew(connection: Connection, host: str, directory: str, name: str | None) -> Synced:
    peer, projects = _reach(connection, host)
    try:
        snapshot, cwd = send_snapshot(directory, peer, projects, connection.progress)
    except OSError as error:
        raise refusal(f"cannot take a snapshot of {directory}: {error}") from error
    snapshot = replace(snapshot, checkout=as_sent(snapshot.checkout), prefix=as_sent(snapshot.prefix))
    return Synced(snapshot, as_sent(cwd), name or f"sync-{os.urandom(4).hex()}", base_for(snapshot.commit))


def sync_again(connection: Connection, old: Task) -> Synced:
    snapshot = snapshot_of(connection, old)
    return sync_anew(connection, old.host or "", os.path.join(snapshot.checkout, snapshot.prefix), None)


def snapshot_of(connection: Connection, task: Task) -> Snapshot:
    if not (snapshot := connection.call(GetSnapshot(task.id))):
        where = f"{task.host}:{task.cwd}" if task.is_far else task.cwd
        raise SupError(
            Code.UNSUPPORTED, f"{TASK} was not started with --sync; its files are in {where}", task
        )
    return replace(snapshot, checkout=as_local(snapshot.checkout), prefix=as_local(snapshot.prefix))


def _directory_of(task: Task) -> str:
    if not task.worktree_path:
        raise SupError(
            Code.WRONG_STATE, f"{TASK} has not started on {task.host}, so it has made nothing", task
        )
    return task.worktree_path


def _check_is_there(snapshot: Snapshot, task: Task) -> None:
    if not os.path.isdir(snapshot.checkout):
        remedy = "`sup get --to DIR` puts its files elsewhere"
        raise SupError(Code.WORKTREE, f"{snapshot.checkout}, where {TASK} came from, is gone; {remedy}", task)


def fetch(
    connection: Connection,
    id: Ref,
    paths: Word | Sequence[Word] = (),
    *,
    to: Word | None = None,
    force: bool = False,
) -> Fetched:
    """Copies back the files that a task with `sync` has made or changed. It raises if some could not be put here."""
    listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    (outcome,) = fetch_many(connection, [get(connection, id)], listed, to, force)
    if error := refusal_of([outcome]):
        raise error
    return outcome


def refusal_of(outcomes: list[Fetched]) -> SupError | None:
    causes: dict[str, set[str]] = {}
    for outcome in outcomes:
        for name, cause in outcome["refused"].items():
            causes.setdefault(f"not fetched from {outcome['task']}, since {cause}", set()).add(name)
    message = "\n".join(with_files(cause, names) for cause, names in list(causes.items())[:20])
    return SupError(Code.WORKTREE, message) if causes else None


def fetch_many(
    connection: Connection, tasks: Iterable[Task], paths: Sequence[Word], to: Word | None, force: bool
) -> Iterable[Fetched]:
    """Fetches each directory once, and at the end raises for a path under which none had a file."""
    unmatched = dict.fromkeys(map(os.fsdecode, paths))
    for task in {(task.host, task.worktree_path or task.id): task for task in tasks}.values():
        snapshot, worktree = snapshot_of(connection, task), _directory_of(task)
        if to is None:
            _check_is_there(snapshot, task)
        top = snapshot.checkout if to is None else absolute(to)
        names = {path: _below_top(snapshot, path) for path in map(os.fsdecode, paths)}
        memory = hashlib.sha256(os.fsencode(f"{task.host}\0{worktree}\0{top}")).hexdigest()[:32]
        peer, _ = _reach(connection, task.host or "")
        try:
            os.makedirs(folder := os.path.join(connection.home.path, "fetched"), 0o700, exist_ok=True)
            transfer = Fetch(task.id, top, (folder, memory), force)
            with open_channel(peer, "files") as channel:
                empty = transfer.run(
                    channel, Asked(worktree, list(names.values()) or [""]), connection.progress
                )
        except OSError as error:
            remedy = "mend that, and a second `sup get` goes on with what is missing"
            raise SupError(Code.STORAGE, f"cannot write to {top}: {error}; {remedy}") from error
        unmatched = {path: None for path in unmatched if names[path] in empty}
        yield transfer.outcome
    if unmatched:
        cause = "no file was made or changed at these paths; `sup get` without a path fetches all that was"
        raise SupError(Code.NOT_FOUND, with_files(cause, unmatched))


def _below_top(snapshot: Snapshot, path: str) -> str:
    """A path is relative to the caller's place in the checkout, or from elsewhere to the task's."""
    here = absolute(None)
    start = here if is_within(here, snapshot.checkout) else os.path.join(snapshot.checkout, snapshot.prefix)
    if not is_within(whole := os.path.normpath(os.path.join(start, path)), snapshot.checkout):
        raise SupError(
            Code.INVALID, f"{path} is not in {snapshot.checkout}; to put the files there, use --to DIR"
        )
    return whole[len(snapshot.checkout) + 1 :]


def bring_work(connection: Connection, task: Task) -> tuple[str, str]:
    """Puts the task's work in a worktree of this machine, and gives the checkout and the name of that."""
    snapshot, worktree = snapshot_of(connection, task), _directory_of(task)
    _check_is_there(snapshot, task)
    with open_channel(_reach(connection, task.host or "")[0], "work") as channel:
        work = receive_work(channel, snapshot, worktree)
    if task.status == Status.FAILED and work.new:
        remedy = "run this on a terminal, which asks whether to take them, or fetch them with `sup get`"
        raise refusal(
            f"{task.id} has failed, and has left new files that may be half written; {remedy}", work.new
        )
    if work.links:
        tell_user(with_files(f"left out these links to paths of {task.host}", work.links))
    return snapshot.checkout, place_work(snapshot, work, as_local(task.worktree or ""), task.sandbox)
