"""Declares the one interface through which the supervisor reaches a task's processes and files."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from sup.protocol.errors import SupError
from sup.protocol.messages import orders
from sup.protocol.messages.queries import ProcessInfo
from sup.supervisor.daemon.model.row import Row


class Host(Protocol):
    """Runs attempts somewhere. No method waits: a host applies what it learns to the table, as facts."""

    def recover(self, is_new_place: bool) -> None:
        """Finds out what became of the tasks that an earlier supervisor had launched.

        If the home is at a new place it may be a copy, and then nothing that it had launched may start.
        """

    @property
    def is_up_to_date(self) -> bool:
        """Says whether the rows that were recovered show what their tasks are doing now."""

    def launch(self, row: Row) -> None:
        """Takes on an attempt, which is to run at most once."""

    def start_launched(self) -> None:
        """Starts what was launched. It follows each commit, since a row that a crash forgets must not run."""

    def deliver(self, row: Row) -> None:
        """Sends the row's orders to its worker, again and again until they are answered."""

    def post(self, row: Row, message: orders.Keys | orders.Watch) -> bool:
        """Sends what need not outlive the supervisor, and says whether the worker could be reached."""

    def obstacle(self, row: Row) -> SupError | None:
        """Says what keeps the task out of reach, if anything does. A kill overcomes only `unavailable`."""

    def check_on(self, rows: Iterable[Row]) -> None:
        """Wakes the tasks' workers if they are stopped, and finds out whether they are stuck."""

    def stop(self, row: Row, grace: float) -> None:
        """Sees to a kill that no worker is there to carry out."""

    def processes(self, rows: Iterable[Row], with_commands: bool) -> dict[str, list[ProcessInfo]]:
        """Lists the processes of each task that has a worker, by the task's id."""

    def shortfalls(self, row: Row) -> list[str]:
        """Words each part of its caller's niceness, CPU set and limits that the task cannot be given."""

    def free_numbers(self, first: int) -> Iterator[int]:
        """Counts up from a number, and skips those for which files exist already."""

    def check_files(self, row: Row) -> None:
        """Makes sure that a client which now reads the task's log does not get another task's."""

    def last_output(self, row: Row, lines: int, size: int) -> str:
        """Gives the end of what a task has printed, as plain text."""

    def delete(self, row: Row) -> None:
        """Deletes the task's files, or raises SupError."""
