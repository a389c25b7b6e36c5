"""pueue, through its command. Its other interface is a Rust library."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from benchmarks.peers.driver import Driver, Outcome, run, start_daemon


class Cli(Driver):
    def _pueue(self, *words: str) -> str:
        return run(self.program("pueue"), *words)

    def start(self) -> None:
        socket_path = f"{self.root}/pueue.sock"
        shared = {"pueue_directory": str(self.root), "unix_socket_path": socket_path}
        (self.root / "pueue.yml").write_text(json.dumps({"shared": shared}))
        os.environ["PUEUE_CONFIG_PATH"] = f"{self.root}/pueue.yml"
        self.pid = start_daemon(self.program("pueued"), socket_path=socket_path)
        self._pueue("parallel", "0")

    def submit(self, argv: Sequence[str]) -> str:
        # --immediate skips the scheduler's tick, and exec leaves no shell behind.
        return self._pueue("add", "--immediate", "--print-task-id", "--", f"exec {shlex.join(argv)}")

    def wait(self, task: str) -> None:
        self.wait_all([task])

    def wait_all(self, tasks: Sequence[str]) -> None:
        self._pueue("wait", "--quiet", *tasks)

    def kill(self, task: str) -> None:
        self._pueue("kill", task)

    def outcome(self, task: str) -> Outcome | None:
        if (record := json.loads(self._pueue("status", "--json"))["tasks"].get(task)) is None:
            return None
        ((state, facts),) = record["status"].items()
        result = facts.get("result", state)
        return Outcome(result) if isinstance(result, str) else Outcome(*result.popitem())

    def log(self, task: str) -> Path:
        return self.root / "task_logs" / f"{task}.log"
