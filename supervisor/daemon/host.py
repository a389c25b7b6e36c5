"""Declares the one interface through which the supervisor reaches a task's processes and files."""

from collections.abc import Iterable
from typing import Protocol

from sup.protocol import orders
from sup.protocol.replies import ProcessInfo
from sup.supervisor.daemon.model.row import Row


class Host(Protocol):
    """Runs attempts somewhere. No method waits: a host applies what it learns to the table, as facts."""

    def launch(self, row: Row) -> None:
        """Starts an attempt at most once, and only after the row has been committed."""

    def deliver(self, row: Row) -> None:
        """Sends the row's orders to its worker, again and again until they are answered."""

    def post(self, row: Row, message: orders.Keys | orders.Watch) -> bool:
        """Sends what need not outlive the supervisor, and says whether the worker could be reached."""

    def stop(self, row: Row, grace: float) -> None:
        """Sees to a kill that no worker is there to carry out."""

    def processes(self, rows: Iterable[Row], with_commands: bool) -> dict[str, list[ProcessInfo]]:
        """Lists the processes of each task that has a worker, by the task's id."""

    def delete(self, row: Row) -> None:
        """Deletes the task's files, or raises SupError."""
