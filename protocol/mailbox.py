"""Reads and writes the files through which the supervisor and a worker in a Slurm job talk.

They may lie on NFS. So each file has one writer, holds that side's whole state, and is replaced in one step. A reader
that gets an old version, or none, only learns the news later.
"""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sup.protocol import codec
from sup.protocol.files import Directory
from sup.protocol.messages.orders import Start
from sup.protocol.messages.reports import Report

_Contents = TypeVar("_Contents")


@dataclass
class Inbox:
    """Holds the orders that are not answered yet. Each is read by itself, since a worker may not know them all."""

    orders: list[Any] = field(default_factory=list)
    acknowledged: int = 0


class Mailbox:
    """Gives access to the files of one attempt."""

    def __init__(self, directory: Directory, attempt: int) -> None:
        self._directory = directory
        self.start = f"job.{attempt}"
        self.inbox = f"orders.{attempt}"
        self.report = f"report.{attempt}"
        self.slurm_output = f"slurm.{attempt}"

    def names(self) -> list[str]:
        """Lists the directory. Opening it also makes NFS drop what it remembers of the names in it."""
        return self._directory.names()

    def read_start(self) -> Start | None:
        return self._read(self.start, Start)

    def read_inbox(self) -> Inbox | None:
        return self._read(self.inbox, Inbox)

    def read_report(self) -> Report | None:
        return self._read(self.report, Report)

    def write(self, name: str, contents: Start | Inbox | Report) -> None:
        self._directory.replace(name, codec.encode(contents).encode("ascii"), is_synced=True)

    def delete(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                self._directory.delete(name)

    def _read(self, name: str, kind: type[_Contents]) -> _Contents | None:
        """Gives None for a file that is missing, or of which only a part can be seen so far."""
        try:
            with self._directory.open(name, "rb") as file:
                return codec.decode(kind, json.load(file))
        except (FileNotFoundError, ValueError, RecursionError):
            return None
