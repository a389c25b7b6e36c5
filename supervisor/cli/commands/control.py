"""Implements `sup kill`, `sup pause` and `sup resume`."""

from typing import Annotated

import typer

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.messages.control import KilledTask
from sup.protocol.task import Reason, Status, Task
from sup.protocol.text import counted
from sup.protocol.units import parse_signal, signal_name
from sup.supervisor.cli import offers
from sup.supervisor.cli.parameters import (
    GraceOption,
    GroupFilter,
    OptionalTaskArgument,
    StatusFilter,
    TasksArgument,
    ids_or_all,
    refuse_together,
    statuses_of,
)
from sup.supervisor.cli.terminal.streams import complain, fail_on, going_on_after_interrupt, say
from sup.supervisor.client import control, queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.wording import ending_of, outcome_of


def kill(
    ids: TasksArgument = None,
    everything: Annotated[bool, typer.Option("--all", help="Every live task but the caller's own.")] = False,
    group: GroupFilter = None,
    status: StatusFilter = None,
    grace: GraceOption = None,
    signal: Annotated[
        str | None,
        typer.Option(
            "--signal",
            "-s",
            metavar="SIGNAL",
            help="Only send this to the main process.",
            autocompletion=offers.signals,
        ),
    ] = None,
) -> None:
    """End tasks: every process, and every child task (also: stop).

    \b
    Example:
      sup kill tests
      sup kill --all --grace 1s
      sup kill server -s HUP
    """
    wanted, statuses = ids_or_all(ids, everything or bool(status), group), statuses_of(status)
    refuse_together(signal=signal, grace=grace)
    connection = Connection()
    if signal is not None:
        _signal_each(connection, wanted, group, statuses, parse_signal(signal))
        return
    with going_on_after_interrupt("kill"):
        result = control.kill_many(connection, wanted, grace, group, statuses)
    for stopped in result.stopped:
        say(_what_happened(stopped))
    if wanted is None and not (result.stopped or result.errors):
        say("Nothing to kill.")
    fail_on(result.errors)


def _what_happened(stopped: KilledTask) -> str:
    task = stopped.task
    if stopped.was_live and task.status == Status.KILLED:
        return ending_of(task)
    is_worker_lost = stopped.was_live and task.reason == Reason.LOST
    what = (
        "was ended without its worker, which was stuck or gone" if is_worker_lost else "had already finished"
    )
    line = f"{task.id} {what} ({outcome_of(task)})"
    return line + (f"; ended {counted(stopped.leftovers, 'leftover')}" if stopped.leftovers else "")


def _signal_each(
    connection: Connection, ids: list[str] | None, group: str | None, statuses: list[str] | None, number: int
) -> None:
    errors, chosen = [], ids or queries.select_all(connection, group)
    if statuses:
        matching = set(queries.select(connection, group=group, status=statuses))
        chosen = [id for id in chosen if id in matching]
    for id in chosen:
        try:
            say(f"{control.signal(connection, id, number).id} was sent {signal_name(number)}")
        except SupError as error:
            if error.code == Code.WRONG_STATE and error.task and not error.task.live:
                say(f"{error.task.id} had already finished")
            elif ids or not error.task or error.task.status != Status.QUEUED:
                errors.append(Fault.of(error))
    fail_on(errors)


def pause(id: OptionalTaskArgument = None, group: GroupFilter = None) -> None:
    """Freeze all of a task's processes.

    \b
    Example:
      sup pause build
    """
    _check_one_of(id, group)
    paused = [control.pause(Connection(), id)] if id else control.pause_all(Connection(), group or "")
    _print_statuses(paused, "Nothing to pause.")
    if any(task.job_id for task in paused):
        complain(
            "Slurm's clock runs on: a paused job keeps its allocation, and Slurm's time limit still ends it"
        )


def _check_one_of(id: str | None, group: str | None) -> None:
    if id == "" or (id is None) == (group is None):
        raise SupError(Code.INVALID, "give either a task's id or --group")


def _print_statuses(tasks: list[Task], otherwise: str) -> None:
    for line in [f"{task.id} {task.status}" for task in tasks] or [otherwise]:
        say(line)


def resume(id: OptionalTaskArgument = None, group: GroupFilter = None) -> None:
    """Thaw a task, start a queued one now, or continue an agent.

    \b
    Example:
      sup resume build
    """
    _check_one_of(id, group)
    connection = Connection()
    if not id:
        remedy = f"`sup group {group} --resume` lets its queue go on"
        _print_statuses(control.resume_all(connection, group or ""), f"Nothing to thaw; {remedy}.")
        return
    before = queries.get(connection, id)
    task = control.resume(connection, before)
    ended = f"; ended {counted(before.leftovers, 'leftover')} first" if before.leftovers else ""
    say(
        f"{task.id} {task.status}"
        + (f" (attempt {task.attempt})" if task.attempt > before.attempt else "")
        + ended
    )
