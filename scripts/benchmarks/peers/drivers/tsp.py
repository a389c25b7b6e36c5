"""task-spooler, which has only a command."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.peers.driver import Driver, Outcome, run, until


class Cli(Driver):
    def _tsp(self, *words: str, check: bool = True) -> str:
        return run(self.program("tsp"), *words, check=check)

    def start(self) -> None:
        os.environ["TS_SOCKET"] = f"{self.root}/tsp.sock"
        self._tsp("-S", "300")  # the first command starts the server
        self.pid = max(
            process.pid for process in psutil.process_iter(["name"]) if process.info["name"] == "tsp"
        )

    def submit(self, argv: Sequence[str]) -> str:
        return self._tsp(*argv)

    def wait(self, task: str) -> None:
        self._tsp("-w", task, check=False)  # exits as the task did

    def wait_all(self, tasks: Sequence[str]) -> None:
        for task, (state, *_) in self._listing().items():
            if state != "finished":
                self.wait(task)

    def kill(self, task: str) -> None:
        self._tsp("-k", task)

    def _listing(self) -> dict[str, list[str]]:
        return {task: rest for task, *rest in map(str.split, self._tsp("-l").splitlines()[1:])}

    def outcome(self, task: str) -> Outcome | None:
        if (row := self._listing().get(task)) is None:
            return None
        return Outcome(row[0], int(row[2]) if row[0] == "finished" else None)

    @functools.cache  # noqa: B019 (a server that is started again has forgotten it)
    def log(self, task: str) -> Path:
        # `-o` fails in the moment between a task's acceptance and its start.
        until(lambda: self._tsp("-o", task, check=False).startswith("/"), "the name of the log", every=0.001)
        return Path(self._tsp("-o", task))
