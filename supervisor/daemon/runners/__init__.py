"""Declares the one interface through which the supervisor reaches a task's processes, wherever those are."""

from abc import ABC, abstractmethod

from sup.protocol.errors import SupError
from sup.supervisor.daemon.model.row import Row


class Runner(ABC):
    """Runs attempts: on this machine, in Slurm, or through another host. No method waits.

    A runner applies what it learns to the table, as facts.
    """

    @abstractmethod
    def recover(self, is_new_place: bool) -> None:
        """Finds out what became of the tasks that an earlier supervisor had launched.

        If the home is at a new place it may be a copy, and then nothing that it had launched may start.
        """

    @abstractmethod
    def launch(self, row: Row) -> None:
        """Takes on an attempt, which is to run at most once."""

    @abstractmethod
    def deliver(self, row: Row) -> None:
        """Sends what the row has stored for its worker or its host, again and again until that is answered."""

    @abstractmethod
    def flush(self) -> None:
        """Starts and sends what had to wait for a commit, since a row that a crash forgets must not run."""

    @abstractmethod
    def stop(self, row: Row, grace: float) -> None:
        """Sees to a kill that no worker is there to carry out."""

    @abstractmethod
    def watch_log(self, row: Row, position: int) -> bool:
        """Has the row woken once its log is past the position. Gives False if it is past it already."""

    @abstractmethod
    def obstacle(self, row: Row) -> SupError | None:
        """Says what keeps the task out of reach, if anything does. A kill overcomes only `unavailable`."""
