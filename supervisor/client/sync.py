"""Runs a task on a snapshot of the caller's checkout on a host, and brings its files and its work back."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sup.protocol.errors import TASK, Code, SupError, tell_user
from sup.protocol.jobspec import Snapshot, Synced
from sup.protocol.messages.hosts import GetSpec, ReachHost
from sup.protocol.messages.worktrees import Fetched
from sup.protocol.synced import mark_of_snapshot, sync_folder
from sup.protocol.task import Ref, Status, Task
from sup.protocol.text import Word, one_line
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import absolute, as_local, as_sent
from sup.supervisor.client.queries import get
from sup.supervisor.git.git import Git, is_within, refusal, with_files
from sup.supervisor.git.notes import Note
from sup.supervisor.git.results import base_for
from sup.supervisor.hosts.ssh import control_path
from sup.supervisor.sync.channel import Peer, open_channel
from sup.supervisor.sync.files import Asked, Fetch
from sup.supervisor.sync.snapshots import send_snapshot, versions_in
from sup.supervisor.sync.work import Arrival


def _reach(connection: Connection, host: str) -> tuple[Peer, str]:
    """Also gives the folder of the host's projects. By now the host has this build of sup."""
    access = connection.call(
        ReachHost(host, {name: as_sent(os.environ[name]) for name in os.environ.keys() & {"SSH_AUTH_SOCK"}})
    )
    peer = Peer(host, access.address, control_path(connection.home, host), access.installation.python)
    return peer, os.path.join(os.path.dirname(access.installation.home), "projects")


def _memory(connection: Connection) -> str:
    os.makedirs(folder := sync_folder(connection.home), 0o700, exist_ok=True)
    return folder


def sync_anew(connection: Connection, host: str, directory: str, name: str | None) -> Synced:
    peer, projects = _reach(connection, host)
    try:
        snapshot, cwd = send_snapshot(directory, peer, projects, _memory(connection), connection.progress)
        snapshot = replace(snapshot, checkout=as_sent(snapshot.checkout), prefix=as_sent(snapshot.prefix))
        open(mark_of_snapshot(connection.home, host, snapshot), "a").close()
    except OSError as error:
        raise refusal(f"cannot take a snapshot of {directory}: {error}") from error
    return Synced(snapshot, as_sent(cwd), name or f"sync-{os.urandom(4).hex()}", base_for(snapshot.commit))


def sync_again(connection: Connection, old: Task) -> Synced:
    _check_is_there(snapshot := snapshot_of(connection, old), old)
    return sync_anew(connection, old.host or "", os.path.join(snapshot.checkout, snapshot.prefix), None)


def snapshot_of(connection: Connection, task: Task) -> Snapshot:
    if not (snapshot := connection.call(GetSpec(task.id)).snapshot):
        where = f"{task.host}:{task.cwd}" if task.is_far else task.cwd
        raise SupError(
            Code.UNSUPPORTED, f"{TASK} was not started with --sync; its files are in {where}", task
        )
    checkout = as_local(snapshot.checkout)
    # The project may have moved, or the user's worktree may have been removed.
    if (
        not os.path.isdir(checkout)
        and (here := Git(absolute(None)).top())
        and Git(here).commit_of(snapshot.head)
    ):
        checkout = here
    return replace(snapshot, checkout=checkout, prefix=as_local(snapshot.prefix))


def _directory_of(task: Task) -> str:
    if not task.worktree_path:
        raise SupError(
            Code.WRONG_STATE, f"{TASK} has not started on {task.host}, so it has made nothing", task
        )
    return task.worktree_path


def _check_is_there(snapshot: Snapshot, task: Task) -> None:
    if not os.path.isdir(snapshot.checkout):
        remedy = "run this in another checkout of that project, or use `sup get --to DIR`"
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
    errors: list[SupError] = []
    outcomes = list(fetch_many(connection, [get(connection, id)], listed, to, force, errors))
    if errors:
        raise errors[0]
    return outcomes[0]


def fetch_many(
    connection: Connection,
    tasks: Iterable[Task],
    paths: Sequence[Word],
    to: Word | None,
    force: bool,
    errors: list[SupError],
) -> Iterator[Fetched]:
    """Fetches each directory once. It goes on after an error, and adds that to the list."""
    given = list(map(os.fsdecode, paths))
    unmatched, claimed = set(given), set[str]()
    for task in {(task.host, task.worktree_path or task.id): task for task in tasks}.values():
        try:
            outcome, matched = _fetch_directory(connection, task, given, to, force, claimed)
        except SupError as error:
            errors.append(error)
            unmatched.clear()
            continue
        unmatched -= matched
        claimed.update(
            os.path.join(outcome["directory"], name) for name in outcome["files"] + outcome["unchanged"]
        )
        causes: dict[str, list[str]] = {}
        for name, cause in outcome["refused"].items():
            causes.setdefault(cause, []).append(name)
        errors += [
            refusal(f"not fetched from {task.id}, since {cause}", names) for cause, names in causes.items()
        ]
        yield outcome
    if unmatched:
        cause = "no file was made or changed at these paths; `sup get` without a path fetches all that was"
        errors.append(SupError(Code.NOT_FOUND, with_files(cause, unmatched)))


def _fetch_directory(
    connection: Connection, task: Task, paths: list[str], to: Word | None, force: bool, claimed: set[str]
) -> tuple[Fetched, set[str]]:
    snapshot, worktree = snapshot_of(connection, task), _directory_of(task)
    if to is None:
        _check_is_there(snapshot, task)
    top, names = (
        snapshot.checkout if to is None else absolute(to),
        {path: _below_top(snapshot, path) for path in paths},
    )
    peer, _ = _reach(connection, task.host or "")
    try:
        memory = _memory(connection)
        transfer = Fetch(
            task.id, top, memory, versions_in(replace(snapshot, checkout=top), memory), force, claimed
        )
        with open_channel(peer, "files") as channel:
            empty = transfer.run(
                channel, peer.name, Asked(worktree, list(names.values()) or [""]), connection.progress
            )
    except OSError as error:
        remedy = "mend that, and a second `sup get` goes on with what is missing"
        raise SupError(Code.STORAGE, f"cannot write to {top}: {error}; {remedy}") from error
    return transfer.outcome, {path for path in paths if names[path] not in empty}


def _below_top(snapshot: Snapshot, path: str) -> str:
    """A path is relative to the caller's place in the checkout, or from elsewhere to the task's."""
    here = absolute(None)
    start = here if is_within(here, snapshot.checkout) else os.path.join(snapshot.checkout, snapshot.prefix)
    if not is_within(whole := os.path.normpath(os.path.join(start, path)), snapshot.checkout):
        raise SupError(
            Code.INVALID, f"{path} is not in {snapshot.checkout}; to put the files there, use --to DIR"
        )
    return whole[len(snapshot.checkout) + 1 :]


def given_check(connection: Connection, task: Task) -> Note[str]:
    """Holds what `sup set` has said. The check runs on this machine, so the host has no say in it."""
    key = hashlib.sha256(os.fsencode(f"{task.host}\0{task.worktree_path}\0{task.snapshot}")).hexdigest()
    return Note(_memory(connection), f"check-{key[:32]}", str)


@contextlib.contextmanager
def bringing_work(connection: Connection, task: Task) -> Iterator[tuple[str, str]]:
    """Gives a checkout and the name of a worktree of it, which has the task's work once the block has ended."""
    snapshot, worktree = snapshot_of(connection, task), _directory_of(task)
    _check_is_there(snapshot, task)
    with open_channel(_reach(connection, task.host or "")[0], "work") as channel:
        arrival = Arrival(channel, snapshot, worktree)
    work, agent = arrival.work, connection.call(GetSpec(task.id)).agent
    if task.status == Status.FAILED and work.new:
        remedy = "run this on a terminal, which asks whether to take them, or fetch them with `sup get`"
        raise refusal(
            f"{task.id} has failed, and has left new files that may be half written; {remedy}", work.new
        )
    if (check := given_check(connection, task).read()) is None and agent and agent.check:
        check = as_local(agent.check[-1])
    if work.check and work.check != check:
        cause = (
            f"{task.host} has the check `{one_line(work.check)}` for it, which {task.id} was not given here"
        )
        raise refusal(f"{cause}; say which is to run on this machine, with `sup set {task.id} check=LINE`")
    if work.links:
        tell_user(with_files(f"left out these links to paths of {task.host}", work.links))
    with arrival.worktree(as_local(task.worktree or ""), task.sandbox) as name:
        yield snapshot.checkout, name
    if check is not None:
        arrival.set_check(check)
