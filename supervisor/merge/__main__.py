"""Merges one task's worktree and cleans up, or pushes it. `Client.merge` and `Client.push` start this as a task."""

import argparse
import contextlib
import os
import signal
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING

from sup.protocol.errors import Code, SupError
from sup.protocol.messages.submit import NoteDelivered
from sup.protocol.messages.worktrees import NoteArrival
from sup.protocol.task import Activity, Status, Task
from sup.protocol.text import visible
from sup.supervisor.client import control, queries, worktrees
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.worktrees import worktree_of
from sup.supervisor.git.bases import recorded_base, stacked_on
from sup.supervisor.git.git import STOP_SIGNALS, Git
from sup.supervisor.git.history import Base
from sup.supervisor.git.merge.merging import Merge, Plan, turn_to_merge
from sup.supervisor.git.merge.pushing import Push
from sup.supervisor.git.removal import holds_work, remove_merged
from sup.supervisor.merge.participants import Tasks, tell

if TYPE_CHECKING:
    from sup.supervisor.sync.work import Work


class _Stopped(BaseException):
    """Unwinds the merge, which aborts a step that is half done on its way out."""


def _stop(number: int, _: FrameType | None) -> None:
    if number in signal.pthread_sigmask(signal.SIG_BLOCK, ()):
        # The signal came just before a shielded step, or to another thread. It must wait for that step's end.
        signal.pthread_kill(threading.get_ident(), number)
        return
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: None)
    raise _Stopped(number)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m sup.supervisor.merge", description=__doc__)
    parser.add_argument("task")
    for name in ("--base", "--caller-directory", "--message"):
        parser.add_argument(name, required=True)
    parser.add_argument("--origin", help="the task on a host whose work this is")
    parser.add_argument("--tries", type=int, default=0)
    for name in ("--squash", "--keep", "--discard", "--push"):
        parser.add_argument(name, action="store_true")
    return parser.parse_args()


def _deliver(connection: Connection, options: argparse.Namespace) -> None:
    repository = Git(worktree_of(queries.get(connection, options.task))).common_directory()
    with turn_to_merge(repository, lambda: tell("Waiting for another merge or push in this repository.")):
        # The merge before this one may have been of the same worktree, or of its base.
        task = queries.get(connection, options.task)
        plan = Plan(
            path=(path := worktree_of(task)),
            base=recorded_base(path) or Base(options.base, is_recorded=False),
            caller_directory=options.caller_directory,
            message=options.message or None,
            takes_new_files=task.status != Status.FAILED,
            squash=options.squash,
            has_agent=task.type == "agent",
            tries=options.tries,
        )
        work = None
        if options.origin:
            from sup.supervisor.sync.work import brought_to  # Few merges need it, and it is slow to import.

            work = brought_to(path)
        if plan.base.passed:
            tell(f"{plan.base.passed[0]} has been merged, so the base is {plan.base.branch}.")
        with Tasks(connection, task, plan.base.branch) as tasks:
            if options.push:
                news = NoteDelivered(task.id, pushed_to=Push(plan, tasks).run())
            else:
                Merge(plan, tasks).run()
                news = NoteDelivered(task.id, merged_into=plan.base.branch)
            with contextlib.suppress(
                SupError
            ):  # The work has arrived, even if its task has been removed meanwhile.
                connection.call(news)
                queries.mark_seen(connection, task)
        if work:
            _tell_host(connection, options, path, work, news)
        if not options.push:
            _finish_merge(connection, task, path, options)


def _tell_host(
    connection: Connection, options: argparse.Namespace, path: str, work: "Work", news: NoteDelivered
) -> None:
    from sup.supervisor.sync.work import left_behind

    try:
        origin = queries.get(connection, options.origin)
        landed, left = news.merged_into and Git(path).tip(news.merged_into), left_behind(path, work)
        connection.call(
            NoteArrival(origin.id, work.tip, work.state, left, landed, news.merged_into, news.pushed_to)
        )
        queries.mark_seen(connection, origin)
        has_children = any(each.parent == origin.id for each in queries.tasks(connection, live=True))
        is_idle = queries.get(connection, origin).activity == Activity.IDLE
        if is_idle and not (options.push or options.keep or has_children):
            control.kill(connection, origin)
            tell(f"Ended {origin.id}.")
    except SupError as error:  # The work has arrived all the same.
        tell(
            f"The host of {options.origin} has not been told, and still counts its work as unmerged: {error}."
        )


def _finish_merge(connection: Connection, task: Task, path: str, options: argparse.Namespace) -> None:
    try:
        for place, marker in stacked_on(path).items():
            if holds_work(place):
                tell(f"The worktree {marker.branch} builds on this one, and its own work is not merged yet.")
        reason = "you asked for that" if options.keep else _clean_up(connection, task, options.discard)
    except (SupError, OSError) as error:
        reason = str(error)  # The base has moved, so the merge has succeeded all the same.
    tell(f"Kept the worktree {path}: {reason}." if reason else f"Removed the worktree {path}.")


def _clean_up(connection: Connection, task: Task, discard: bool) -> str | None:
    """Ends the agent and removes its worktree, or says why that is kept."""
    if others := [each for each in worktrees.live_in_worktree(connection, task) if each.id != task.id]:
        return f"{others[0].id} uses it"
    # To end the agent would end these too.
    if children := [each for each in queries.tasks(connection, live=True) if each.parent == task.id]:
        return f"{children[0].id}, which {task.id} started, is still live"
    if error := worktrees.work_in_worktree(connection, task):
        return error.message
    task = queries.get(connection, task)
    if task.type == "agent" and (task.live or task.leftovers):
        control.kill(connection, task)
        tell(f"Ended {task.id}.")
    return remove_merged(worktree_of(task), discard)


def main() -> int:
    options = _parse()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        with Connection() as connection:
            connection.is_patient = True
            _deliver(connection, options)
    except (SupError, OSError) as error:
        is_gone = isinstance(error, SupError) and error.code == Code.NOT_FOUND
        cause = f"{options.task} or its check was removed meanwhile" if is_gone else error
        print(visible(f"sup: not {'pushed' if options.push else 'merged'}: {cause}"), file=sys.stderr)
        return 1
    except _Stopped as stop:
        signal.signal(stop.args[0], signal.SIG_DFL)
        os.kill(os.getpid(), stop.args[0])
    return 0


if __name__ == "__main__":
    sys.exit(main())
