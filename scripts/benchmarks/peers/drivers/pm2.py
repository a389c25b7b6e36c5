"""pm2, through its API in a Node process that stays connected, and through its command."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.peers.driver import GRACE, Driver, Outcome, Refused, Use, new_name, run


class Api(Driver):
    _client: subprocess.Popen[str] | None = None

    def start(self) -> None:
        if self._client:
            self._client.kill()
        home = self.root / "pm2"
        os.environ |= {
            "PM2_HOME": str(home),
            "PM2_DISCRETE_MODE": "true",
            "PM2_DISABLE_VERSION_CHECK": "true",
        }
        run(self.program("pm2"), "ping")  # starts the daemon
        self.pid = int((home / "pm2.pid").read_text())
        library = self.programs.resolve().parent / "pm2"
        self._client = subprocess.Popen(
            ["node", Path(__file__).with_suffix(".js"), library, "events" if self.use is Use.SPEED else ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        assert self._client.stdin and self._client.stdout
        self.client_pid, self._calls, self._answers = (
            self._client.pid,
            self._client.stdin,
            self._client.stdout,
        )
        self._answer()

    def _answer(self) -> Any:
        answer = json.loads(self._answers.readline())
        if answer["error"]:
            raise Refused(answer["error"])
        return answer["value"]

    def _call(self, call: str, argument: object) -> Any:
        self._calls.write(json.dumps([call, argument]) + "\n")
        return self._answer()

    def submit(self, argv: Sequence[str]) -> str:
        task = new_name()
        options = {
            "name": task,
            "script": argv[0],
            "args": argv[1:],
            "interpreter": "none",
            "autorestart": False,
            "vizion": False,
            "kill_timeout": GRACE * 1000,
            "out_file": str(self.log(task)),
        }
        self._call("start", options)
        return task

    def wait(self, task: str) -> None:
        self._call("wait", task)

    def kill(self, task: str) -> None:
        self._call("stop", task)

    def outcome(self, task: str) -> Outcome | None:
        return next((Outcome(*facts) for facts in self._call("describe", task)), None)


class Cli(Api):
    has_wait = False

    def submit(self, argv: Sequence[str]) -> str:
        task = new_name()
        options = ("--silent", "--name", task, "--interpreter", "none", "--no-autorestart", "--no-vizion")
        run(self.program("pm2"), "start", argv[0], *options, "--", *argv[1:])
        return task

    def kill(self, task: str) -> None:
        run(self.program("pm2"), "stop", "--silent", task)

    def list_tasks(self) -> None:
        run(self.program("pm2"), "list")
