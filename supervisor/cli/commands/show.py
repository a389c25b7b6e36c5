"""Implements `sup show`. The code for agents and for git is imported only for a task that needs it."""

import contextlib
import re
import shlex
import shutil

from sup.protocol.errors import SupError
from sup.protocol.messages.queries import ProcessInfo, TaskDetails
from sup.protocol.screen import plain
from sup.protocol.task import ChangeCount, Status, Task
from sup.protocol.text import counted, fit, one_line
from sup.protocol.units import format_dollars, format_exact_duration, format_size, signal_name
from sup.supervisor.cli.parameters import JsonOption, TaskArgument
from sup.supervisor.cli.terminal.streams import is_terminal, print_fields, print_json, print_section
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.attempts import present_attempt
from sup.supervisor.client.log.task_log import TaskLog, open_log
from sup.supervisor.display.wording import command_line, duration_of, gpu_words, local_time

_LAST_LINES = 10
_LAST_BYTES = 8192


def show(id: TaskArgument, json: JsonOption = False) -> None:
    """Show a task's record, with its processes or its last errors.

    \b
    Example:
      sup show last
    """
    connection = Connection()
    task = queries.get(connection, id)
    if json:
        print_json(task.to_dict() | _conversation_of(connection, task))
    else:
        _print_record(task)
        details = queries.details(connection, task)
        if task.worktree_path and not task.role:
            from sup.supervisor.client.agents import check_in_force

            details.check = check_in_force(connection, task)
        _print_details(details)
        print_section("values", [f"{name}={value}" for name, value in task.values.items()])
        print_section("notices", details.notices)
        if task.type == "agent":
            from sup.supervisor.cli.commands.agents import print_conversation

            print_conversation(task, open_log(connection, task).transcript())
        if task.worktree_path:
            from sup.supervisor.client.worktrees import worktree_changes

            print_section("changes in the worktree", worktree_changes(connection, task) or ["none"])
        if task.live or task.leftovers:
            _print_processes(queries.processes(connection, task), task.host)
        if task.status == Status.FAILED:
            _print_last_words(TaskLog(connection, task), details.chatter)
        elif task.live and details.restarts:
            with contextlib.suppress(SupError):  # The record of a live task is worth showing without them.
                _print_last_words(TaskLog(connection, task, present_attempt(task) - 1), details.chatter)
    if is_terminal():
        queries.mark_seen(connection, task)


def _conversation_of(connection: Connection, task: Task) -> dict[str, object]:
    if task.type != "agent":
        return {}
    from sup.protocol.agent.summary import summarize

    return {"conversation": summarize(open_log(connection, task).transcript())}


def _print_record(task: Task) -> None:
    fields = task.to_dict() | {
        "command": command_line(task),
        "values": None,  # They have a section of their own.
        "gpus": gpu_words(task) or None,
        "leftovers": task.leftovers or None,
        "dropped_bytes": task.dropped_bytes or None,
        "attempt": task.attempt if task.attempt > 1 else None,
        "peak_memory": format_size(task.peak_memory) if task.peak_memory else None,
        "seen": None,
        "sandbox": "yes" if task.sandbox else None,
        "priority": task.priority or None,
        "after": ", ".join(task.after) or None,
        "unreachable_since": None,
        "host": task.host
        and task.host
        + (f", unreachable since {local_time(task.unreachable_since)}" if task.unreachable_since else ""),
        "created_at": local_time(task.created_at),
        "started_at": task.started_at and local_time(task.started_at),
        "ended_at": task.ended_at and local_time(task.ended_at),
        "duration": duration_of(task) or None,
        "changes": task.changes and _size_of(task.changes),
        "cost": None,  # It stands with the conversation.
    }
    print_fields(fields)


def _size_of(changes: ChangeCount) -> str:
    files = counted(changes["files"], "file")
    return f"{files}, +{changes['added']} -{changes['removed']}" if changes["files"] else "none"


def _print_details(details: TaskDetails) -> None:
    print_fields(
        {
            "slot": details.slot,
            "time limit": details.time_limit and format_exact_duration(details.time_limit),
            "memory limit": details.memory and format_size(details.memory),
            "max output": format_size(details.max_output) if details.max_output else "no limit",
            "stop signal": signal_name(details.stop_signal)
            + (", to the main process alone" if details.stop_main else ""),
            "ready text": details.ready,
            "ready command": details.ready_cmd,
            "grace": format_exact_duration(details.grace),
            "restart": _restart_policy(details),
            "check": details.check and f"{details.check} (at most {counted(details.max_checks, 'run')})",
            "max steps": details.max_steps and f"{details.max_steps} ({details.steps_used} so far)",
            "max cost": details.max_cost
            and f"{format_dollars(details.max_cost)} ({format_dollars(details.cost_used)} so far)",
            "sbatch": details.sbatch and shlex.join(details.sbatch) or None,
            "env": ", ".join(details.variables) or None,
        }
    )


def _restart_policy(details: TaskDetails) -> str | None:
    if details.restart is None:
        return None
    limit = "no limit" if details.max_restarts is None else f"at most {counted(details.max_restarts, 'time')}"
    return f"{details.restart}, {limit} ({details.restarts} so far)"


def _print_processes(processes: list[ProcessInfo], host: str | None) -> None:
    depths: dict[int, int] = {}
    lines = [f"{'PID':>7} {'CPU':>5} {'MEMORY':>10}  COMMAND"]
    for process in processes:
        depth = depths[process.pid] = depths.get(process.parent, -1) + 1
        share = process.cpu_seconds / max(process.age, 0.01)
        line = f"{process.pid:>7} {share:>5.0%} {format_size(process.memory):>10}  {'  ' * depth}"
        line += one_line(process.command)
        lines.append(fit(line, shutil.get_terminal_size().columns - 2) if is_terminal() else line)
    print_section(f"processes on {host}" if host else "processes", lines if processes else [])


def _print_last_words(log: TaskLog, chatter: str | None) -> None:
    task = log.task
    which = f" in attempt {log.attempt}" if log.attempt < present_attempt(task) else ""
    # A task on a terminal has no stderr of its own.
    for stream in ("stderr", "stdout") if task.type == "shell" else ("stderr",):
        chunks = log.chunks(
            log.read(stream, tail=_LAST_LINES * (4 if chatter else 1), tail_bytes=_LAST_BYTES)
        )
        if text := b"".join(chunk.data for chunk in chunks).decode(errors="replace"):
            lines = [line for line in plain(text).splitlines() if not (chatter and re.search(chatter, line))]
            print_section(f"last lines of {stream}{which}", lines[-_LAST_LINES:] if chatter else lines)
            return
