"""Shows, merges and pushes the work in a task's worktree, on whichever machine that lies."""

import os
import sys
from dataclasses import replace
from typing import Any, TypeVar, cast

from sup.protocol.errors import TASK, Code, SupError, tell_user
from sup.protocol.job_checks import check_max_checks, check_range
from sup.protocol.messages.hosts import GetSpec
from sup.protocol.messages.queries import ListTasks
from sup.protocol.messages.submit import NoteDelivered
from sup.protocol.messages.worktrees import (
    AddNewFiles,
    DescribeWork,
    Diff,
    DiscardIgnoredFiles,
    Errand,
    GetCheck,
    GetDiff,
    HoldsWork,
    ListIgnoredFiles,
    ListNewFiles,
    NoteArrival,
    SetCheck,
    StartMerge,
    StartPush,
)
from sup.protocol.task import Ref, Role, Status, Task
from sup.protocol.why import Cause
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import absolute, as_local, as_sent
from sup.supervisor.client.places import keep_old_check
from sup.supervisor.client.queries import details, get, tasks
from sup.supervisor.client.submit import job_spec, submit
from sup.supervisor.client.waiting import wait
from sup.supervisor.display.wording import commit_subject, is_working, state_of, state_word
from sup.supervisor.git.bases import base_of
from sup.supervisor.git.changes import new_files, stage_new_files
from sup.supervisor.git.check_line import check_of, set_check
from sup.supervisor.git.diff import describe_changes, diff_of
from sup.supervisor.git.folders import folder_of
from sup.supervisor.git.git import Git
from sup.supervisor.git.removal import files_that_keep, holds_work, ignored_files, remove_merged

# A merge that is killed gets this long to finish moving the base.
_GRACE = 30

_Reply = TypeVar("_Reply")


def send_errand(connection: Connection, task: Task, errand: Errand[_Reply]) -> _Reply:
    if task.snapshot and isinstance(errand, SetCheck):
        from sup.supervisor.client.sync import given_check  # Few commands need it.

        given_check(connection, task).write(errand.line)
    return connection.call(errand) if task.is_far else cast(_Reply, run_errand(connection, task, errand))


def run_errand(connection: Connection, task: Task, errand: Errand[Any]) -> object:
    """Carries an errand out for a task of this machine."""
    path = as_local(task.worktree_path or "")
    match errand:
        case GetDiff():
            found = diff_of(worktree_of(task), os.curdir, stat=errand.stat)
            found["ignored"] = list(map(as_sent, ignored_files(path)))
            return found
        case DescribeWork():
            return describe_changes(path)
        case HoldsWork():
            return holds_work(path)
        case GetCheck():
            return check_for(connection, task)
        case SetCheck():
            set_check(worktree_of(task), errand.line)
            return None
        case StartMerge():
            return _start_merge(connection, task, errand)
        case StartPush():
            return _start(connection, task, Role.PUSH, errand.message, ["--push"])
        case NoteArrival():
            from sup.supervisor.sync.work import note_arrival  # Only a host needs it.

            note_arrival(worktree_of(task), errand)
            return connection.call(NoteDelivered(task.id, errand.merged_into, errand.pushed_to))
        case ListNewFiles():
            return sorted(map(as_sent, new_files(Git(worktree_of(task))).work))
        case AddNewFiles():
            stage_new_files(Git(worktree_of(task)), [as_local(name) for name in errand.names])
            return None
        case ListIgnoredFiles():
            return files_that_keep(path) if path and not live_in_worktree(connection, task) else []
        case DiscardIgnoredFiles():
            users = live_in_worktree(connection, task)
            return f"{users[0].id} uses it" if users else remove_merged(worktree_of(task), discard=True)
    raise TypeError(f"no errand is {errand.op}")


def diff(connection: Connection, id: Ref, *, stat: bool = False) -> Diff:
    """Returns all that the worktree holds beyond its merge base. With `stat` it has counts, but no patches."""
    task = get(connection, id)
    if task.worktree_path is None:
        raise SupError(
            Code.UNSUPPORTED,
            f"{TASK} has no worktree, so its changes cannot be told from others'; use `git diff` in "
            "its directory, or start it with --worktree",
            task,
        )
    found = send_errand(connection, task, GetDiff(task.id, stat))
    if task.snapshot and (snapshot := connection.call(GetSpec(task.id)).snapshot):
        found["base"] = snapshot.branch or snapshot.head[:12]
    return found


def worktree_changes(connection: Connection, task: Task) -> list[str]:
    """Lists the commits and the files that a task's worktree holds, or says why they cannot be listed."""
    if task.unreachable_since:
        return [f"{task.host} is unreachable"]
    try:
        return send_errand(connection, task, DescribeWork(task.id))
    except SupError as error:
        return [error.message]


def worktree_of(task: Task) -> str:
    if task.worktree_path is None:
        raise SupError(Code.UNSUPPORTED, f"{TASK} has no worktree; `sup run --worktree` gives one", task)
    if os.path.isdir(path := as_local(task.worktree_path)):
        return path
    # A batch's worktree is made only when its task's turn comes.
    if task.started_at is None and task.attempt <= 1:
        raise SupError(Code.WORKTREE, f"{TASK} has not started, and its worktree is not there", task)
    if os.path.isdir(folder_of(path, task.worktree or "")):
        raise SupError(Code.WORKTREE, f"the worktree of {TASK} is gone: it was merged or removed", task)
    remedy = (
        "if the project has moved, run `git worktree repair PATH` in it with the worktree's new path, "
        f"and `sup run --worktree {task.worktree} true` gives a task to diff and merge"
    )
    raise SupError(
        Code.WORKTREE, f"the worktree of {TASK} is gone, with the folder around {path}; {remedy}", task
    )


def check_for(connection: Connection, task: Task) -> str | None:
    """Gives the check of a worktree on this machine."""
    keep_old_check(connection, path := worktree_of(task))
    return check_of(path)


def _is_at_work(task: Task) -> bool:
    # An idle agent that waits for its child tasks begins another turn when they end.
    return is_working(task) or task.cause == Cause.CHILDREN


def merge(
    connection: Connection,
    id: Ref,
    *,
    squash: bool = False,
    message: str | None = None,
    resolve: bool = False,
    max_checks: int | None = None,
    keep: bool = False,
    discard: bool = False,
) -> Task:
    """Starts a task that merges this task's worktree into its base, and returns that new task."""

    _check_options(message, resolve, max_checks, keep, discard)
    task = get(connection, id)
    asked = StartMerge(task.id, squash, message, resolve, max_checks, keep, discard)
    if not task.snapshot:
        return send_errand(connection, task, asked)
    if resolve:
        cause = f"{TASK} is on {task.host}, and cannot work in this machine's repository"
        raise SupError(Code.UNSUPPORTED, f"{cause}; leave out --resolve", task)
    return _start_merge(connection, _with_work_here(connection, task), asked, task)


def push(connection: Connection, id: Ref, *, message: str | None = None) -> Task:
    """Starts a task that checks this task's worktree and pushes its branch, and returns that new task."""
    _check_message(message)
    task = get(connection, id)
    if not task.snapshot:
        return send_errand(connection, task, StartPush(task.id, message))
    return _start(connection, _with_work_here(connection, task), Role.PUSH, message, ["--push"], task)


def _with_work_here(connection: Connection, far: Task) -> Task:
    """Gives a task of this machine whose worktree has the far one's work, and has been set up."""
    from sup.supervisor.client.sync import bringing_work  # Few commands need it.

    live = tasks(connection, live=True, on=far.host)
    if error := _still_at_work(far, [each for each in live if each.worktree_path == far.worktree_path]):
        raise error
    with bringing_work(connection, far) as (checkout, name):
        description = f"the work of {far.name or far.id} on {far.host}"
        job = job_spec(["true"], {"cwd": checkout, "worktree": name, "description": description})
        here = wait(connection, submit(connection, job).task)
        if here.status != Status.COMPLETED:
            raise SupError(
                Code.WORKTREE, f"{TASK}, which was to take the work, has {here.status}: {here.detail}", here
            )
    return here


def _start_merge(connection: Connection, task: Task, asked: StartMerge, origin: Task | None = None) -> Task:
    if asked.resolve and task.type != "agent":
        raise SupError(Code.UNSUPPORTED, f"{TASK} is a shell task; --resolve needs an agent", task)
    flags = {"--squash": asked.squash, "--keep": asked.keep, "--discard": asked.discard}
    tries = (asked.max_checks or details(connection, task).max_checks) if asked.resolve else 0
    options = [f"--tries={tries}", *(flag for flag, is_given in flags.items() if is_given)]
    return _start(connection, task, Role.MERGE, asked.message, options, origin)


def _start(
    connection: Connection,
    task: Task,
    role: Role,
    message: str | None,
    options: list[str],
    origin: Task | None = None,
) -> Task:
    """The origin is the task on a host whose work this one has been given."""
    path = worktree_of(task)
    if error := work_in_worktree(connection, task):
        raise error
    try:
        Git(path).own_directory()
    except SupError as error:
        raise SupError(Code.WORKTREE, f"cannot {role} {path}: {error}", task) from error
    main = Git(path).worktrees()[0]["worktree"]
    base = base_of(path, here := _current_directory())
    if not base.is_recorded:
        tell_user(
            f"no base is recorded for its worktree, or that branch is gone, so it is your current branch, {base.branch}"
        )
    command = [
        *(sys.executable, "-P", "-m", "sup.supervisor.merge", task.id),
        f"--base={base.branch}",
        f"--caller-directory={here}",
        f"--message={message or commit_subject(origin or task) or ''}",
        *([f"--origin={origin.id}"] if origin else ()),
        *options,
    ]
    description = f"{role} {(origin or task).name or task.worktree}" + (
        f" into {base.branch}" if role == Role.MERGE else ""
    )
    agents = [each.id for each in live_in_worktree(connection, task) if each.agent]
    # It runs outside the worktree, which could not be removed with a process in it.
    spec = job_spec(command, {"cwd": main, "description": description, "grace": _GRACE})
    return submit(connection, replace(spec, role=role, lenders=agents)).task


def files_to_confirm(connection: Connection, task: Task) -> list[str]:
    """Lists the new files that a merge or a push takes only with the user's yes, since the task has failed."""
    is_doubtful = task.status == Status.FAILED and task.worktree_path
    return send_errand(connection, task, ListNewFiles(task.id)) if is_doubtful else []


def confirm_files(connection: Connection, task: Task, names: list[str]) -> None:
    send_errand(connection, task, AddNewFiles(task.id, names))


def live_in_worktree(connection: Connection, task: Task) -> list[Task]:
    """Lists the live tasks that were started in this task's worktree, and so perhaps the task itself."""
    return connection.call(ListTasks(under=task.worktree_path, ended_limit=0)).live


def work_in_worktree(connection: Connection, task: Task) -> SupError | None:
    """Says who is still at work in this task's worktree, so that it cannot be merged."""
    return _still_at_work(task, live_in_worktree(connection, task))


def _still_at_work(task: Task, live: list[Task]) -> SupError | None:
    for each in live:
        if (each.id == task.id or each.type == "agent" or task.snapshot) and _is_at_work(each):
            state = "waiting for its child tasks" if state_of(each) == "idle" else state_word(each)
            where = "" if each.id == task.id else " in the same worktree"
            return SupError(
                Code.WRONG_STATE, f"{TASK} is still at work{where} ({state}); wait for it, or stop it", each
            )
    return None


def files_that_keep_worktree(connection: Connection, id: Ref) -> list[str]:
    """Lists the ignored files in a merged task's worktree, if they are all that keeps it from being removed."""
    task = get(connection, id)
    return [] if task.snapshot else send_errand(connection, task, ListIgnoredFiles(task.id))


def discard_ignored_files(connection: Connection, id: Ref) -> str | None:
    """Removes a merged task's worktree in spite of its ignored files, or returns why it is still kept."""
    task = get(connection, id)
    return send_errand(connection, task, DiscardIgnoredFiles(task.id))


def _current_directory() -> str:
    try:
        return absolute(None)
    except SupError:
        return "/"  # It was deleted, which matters only if no base is recorded.


def _check_message(message: str | None) -> None:
    if message is not None and not message.strip():
        raise SupError(Code.INVALID, "the message is empty; give some text, or leave -m out")


def _check_options(
    message: str | None, resolve: bool, max_checks: int | None, keep: bool, discard: bool
) -> None:
    _check_message(message)
    if keep and discard:
        raise SupError(Code.INVALID, "--keep and --discard cannot be used together")
    if max_checks is not None:
        check_range("max_checks", max_checks)
        check_max_checks(max_checks)
        if not resolve:
            raise SupError(
                Code.INVALID, "--max-checks says how often --resolve asks the agent; add --resolve"
            )
