"""Implements `sup merge` and `sup push`."""

import os
import sys
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Reason, Status, Task
from sup.supervisor.cli.commands.diff import tell_whose_repository
from sup.supervisor.cli.parameters import TaskArgument
from sup.supervisor.cli.terminal.printer import Printer
from sup.supervisor.cli.terminal.streams import complain, is_terminal, print_section, say
from sup.supervisor.cli.waiting import announce_requests_meanwhile, detachable
from sup.supervisor.client import queries, waiting, worktrees
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log import task_log
from sup.supervisor.display.wording import ending_of


def merge(
    id: TaskArgument,
    squash: Annotated[bool, typer.Option("--squash", help="Add all its work as one commit.")] = False,
    message: Annotated[
        str | None,
        typer.Option("--message", "-m", metavar="TEXT", help="For what is uncommitted, or for the squash."),
    ] = None,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Give a conflict or a failed check to the agent.")
    ] = False,
    max_checks: Annotated[
        int | None, typer.Option(metavar="N", help="How often --resolve asks the agent.")
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the agent, its worktree and its branch.")
    ] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Remove the worktree even if it has ignored files.")
    ] = False,
) -> None:
    """Check a task's worktree, merge it into its base, and clean up.

    \b
    Example:
      sup merge login --squash -m "Fix the login"
    """
    connection = Connection()
    task = queries.get(connection, id)
    tell_whose_repository(task)
    _confirm_new_files(connection, task)
    started = worktrees.merge(
        connection,
        task,
        squash=squash,
        message=message,
        resolve=resolve,
        max_checks=max_checks,
        keep=keep,
        discard=discard,
    )
    if resolve:
        announce_requests_meanwhile(connection, [task])
    _follow(connection, started)
    if not keep:
        _offer_to_discard(connection, task)


def push(
    id: TaskArgument,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="For what is uncommitted.")
    ] = None,
) -> None:
    """Check a task's worktree, and push its branch for review.

    \b
    Example:
      sup push login && gh pr create --head login
    """
    connection = Connection()
    task = queries.get(connection, id)
    tell_whose_repository(task)
    _confirm_new_files(connection, task)
    _follow(connection, worktrees.push(connection, task, message=message))


def _confirm_new_files(connection: Connection, task: Task) -> None:
    """Without a terminal it leaves the refusal to the merge."""
    if _can_ask() and (files := worktrees.files_to_confirm(connection, task)):
        print_section(f"{task.id} has failed, and has left these new files", files)
        if not _agrees("Commit them with its work?"):
            raise SupError(
                Code.WORKTREE, "nothing was done; delete the files that are no work, and try again"
            )
        worktrees.confirm_files(connection, task, files)


def _follow(connection: Connection, started: Task) -> None:
    connection.is_patient = True
    print(started.id, file=sys.stderr, flush=True)
    if started.status == Status.QUEUED:
        complain(f"{started.id} is {started.detail}")
    with detachable(connection, [started.id]):
        log = task_log.open_log(connection, started)
        Printer(timestamps=False, keeps_streams_apart=True).print(
            log.chunks(log.read(), follow=True), promptly=True
        )
        ended = waiting.wait(connection, started)
    if is_terminal():
        queries.mark_seen(connection, ended)
    if ended.status != Status.COMPLETED:
        # A merge that exits by itself has ended its output with the cause.
        if ended.reason != Reason.EXIT:
            complain(ending_of(ended))
        sys.exit(1)


def _offer_to_discard(connection: Connection, task: Task) -> None:
    try:
        files = worktrees.files_that_keep_worktree(connection, task)
    except SupError:
        return  # The merge has succeeded, and has said why it kept the worktree.
    if not files:
        return
    print_section("These ignored or left-out files would go with it", files)
    if not (_can_ask() and _agrees("Delete them, and remove the worktree?")):
        say(f"`sup merge {task.id} --discard` deletes them and removes the worktree.")
    elif reason := worktrees.discard_ignored_files(connection, task):
        say(f"Kept the worktree {task.worktree_path}: {reason}.")
    else:
        say(f"Removed the worktree {task.worktree_path}.")


def _can_ask() -> bool:
    return os.isatty(0) and is_terminal()


def _agrees(question: str) -> bool:
    import termios

    # What was typed while the merge ran is no answer to a question that had not been asked yet.
    termios.tcflush(0, termios.TCIFLUSH)
    print(f"{question} [y/N] ", end="", flush=True)
    answer = sys.stdin.buffer.readline()
    if not answer.endswith(b"\n"):
        print()
    return answer.strip().lower() in (b"y", b"yes")
