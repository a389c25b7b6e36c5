"""Lists what Tab offers for each kind of value. typer keeps the words that begin with what was typed."""

import re
import shutil
import signal
from collections.abc import Iterable

import typer

from sup.protocol.lifecycle import Status
from sup.protocol.task import SLURM
from sup.supervisor.client import glance

_ENDED_TASKS = 30
_FOR_LIVE_TASKS = ("kill", "stop", "interrupt", "pause", "send", "attach", "approve", "deny", "answer")


def _harmless(words: Iterable[str | None]) -> list[str]:
    # A shell would take a name with spaces or metacharacters for more than text.
    return [word for word in dict.fromkeys(words) if word and re.fullmatch(r"[\w.:+-]+", word)]


def tasks(context: typer.Context) -> list[str]:
    is_for_live = context.command.name in _FOR_LIVE_TASKS
    found = glance.recent_tasks(0 if is_for_live else _ENDED_TASKS)
    words = [word for task in found for word in (task.id, task.name)]
    return _harmless(words if is_for_live else [*words, "last"])


def groups() -> list[str]:
    return _harmless(glance.group_names())


def hosts() -> list[str]:
    return _harmless(glance.host_names())


def places() -> list[str]:
    return hosts() + ([SLURM] if shutil.which("sbatch") else [])


def agents() -> list[str]:
    return _harmless(glance.agent_names())


def statuses(incomplete: str) -> list[str]:
    """Completes the last of several statuses that commas join."""
    earlier, comma, _ = incomplete.rpartition(",")
    return [earlier + comma + status for status in Status if status not in earlier.split(",")]


def signals() -> list[str]:
    return [each.name.removeprefix("SIG") for each in signal.Signals]
