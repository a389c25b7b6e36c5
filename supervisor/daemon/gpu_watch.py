"""Asks `nvidia-smi` which GPUs are in use, for as long as a task waits for the answer."""

import time
from collections.abc import Collection

from sup.protocol.errors import SupError
from sup.protocol.gpus import QUERY, QUERY_PATIENCE, read_listing
from sup.supervisor.daemon.model.gpus import GpuPool, Sighting
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.program import Finished, Invocation, Run
from sup.supervisor.daemon.settings import load_settings
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop, Timer

# The driver may take a moment to free the memory of a task that has just ended, so the first pauses are short.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0


def pool_for(row: Row) -> Collection[str] | None:
    try:
        return load_settings(row.origin.config).gpus
    except SupError:
        return None  # `sup tasks` reports faulty settings.


class GpuWatch:
    """Runs one query at a time."""

    def __init__(self, loop: Loop, table: Table, pool: GpuPool) -> None:
        self._loop, self._table, self._pool = loop, table, pool
        self._run: Run | None = None
        self._pause, self._due = _FIRST_PAUSE, 0.0
        self._alarm = Timer(loop)

    def ask_if_due(self) -> None:
        if self._run or not (asker := self._pool.asker):
            return
        if self._pool.is_urgent:
            self._pause, self._due = _FIRST_PAUSE, 0.0
        if (left := self._due - time.monotonic()) > 0:
            self._alarm.set(left)
            return
        try:
            self._run = Run(
                self._loop, Invocation(QUERY, self._variables_of(asker)), QUERY_PATIENCE, self._hear
            )
        except FileNotFoundError:
            self._tell(Sighting())  # The settings have listed the GPUs.
        except (OSError, SupError) as error:
            self._tell(Sighting(fault=str(error)))

    def _variables_of(self, row: Row) -> dict[str, str]:
        """Gives the task's variables, by whose PATH its caller has found the program."""
        return self._table.environment_of(row) | {"LC_ALL": "C"}

    def _hear(self, finished: Finished) -> None:
        listed = read_listing(*finished)
        if isinstance(listed, str):
            self._tell(Sighting(fault=listed))
        else:
            self._tell(Sighting(frozenset(gpu.id for gpu in listed if not gpu.is_in_use)))

    def _tell(self, sighting: Sighting) -> None:
        self._run, self._due = None, time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._pool.hear(sighting)
        self._alarm.set(0)
