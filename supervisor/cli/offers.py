"""Lists what Tab offers for each kind of value. typer keeps the words that begin with what was typed."""

import re
import shutil
import signal
import time
from collections.abc import Iterable
from typing import TypeVar

import typer

from sup.protocol.errors import SupError
from sup.protocol.messages import Request
from sup.protocol.messages.queries import ListWords
from sup.protocol.task import SELECTABLE, SLURM
from sup.supervisor.client.connection import Connection, StartPolicy

_Reply = TypeVar("_Reply")

_PATIENCE = 0.5
_FOR_LIVE_TASKS = ("kill", "stop", "interrupt", "pause", "send", "attach", "approve", "deny", "answer")


def _ask(request: Request[_Reply]) -> _Reply | None:
    """Asks a running supervisor briefly. Any trouble gives None, since a message would land in the typed line."""
    try:
        return Connection().call(request, StartPolicy.NEVER, time.monotonic() + _PATIENCE)
    except (SupError, OSError):
        return None


def _harmless(words: Iterable[str | None]) -> list[str]:
    # A shell would take a name with spaces or metacharacters for more than text.
    return [word for word in dict.fromkeys(words) if word and re.fullmatch(r"[\w.:+-]+", word)]


def tasks(context: typer.Context, incomplete: str) -> list[str]:
    is_for_live = context.command.name in _FOR_LIVE_TASKS
    words = _ask(ListWords(incomplete, with_ended=not is_for_live)) or []
    return _harmless(words if is_for_live else [*words, "last"])


# Every command declares some of the next offers, so each imports its request only when Tab asks.
def groups() -> list[str]:
    from sup.protocol.messages.groups import ListGroups

    return _harmless(group["name"] for group in _ask(ListGroups()) or [])


def hosts() -> list[str]:
    from sup.protocol.messages.hosts import ListHosts

    return _harmless(host["name"] for host in _ask(ListHosts()) or [])


def places() -> list[str]:
    return hosts() + ([SLURM] if shutil.which("sbatch") else [])


def agents() -> list[str]:
    from sup.protocol.messages.agents import ListPresets

    return _harmless(preset.name for preset in _ask(ListPresets()) or [])


def statuses(incomplete: str) -> list[str]:
    """Completes the last of several statuses that commas join."""
    earlier, comma, _ = incomplete.rpartition(",")
    return [earlier + comma + status for status in SELECTABLE if status not in earlier.split(",")]


def signals() -> list[str]:
    return [each.name.removeprefix("SIG") for each in signal.Signals]
