"""sup, through `Client` and through its command."""

import os
from collections.abc import Sequence

from benchmarks.homes import SUP, await_command_server
from benchmarks.peers.driver import GRACE, Driver, Outcome, Refused, run
from sup.supervisor import Client
from sup.supervisor.client.daemon import daemon_status


class Api(Driver):
    def start(self) -> None:
        os.environ |= {"SUP_HOME": f"{self.root}/sup", "SUP_CONFIG": f"{self.root}/sup.toml"}
        (self.root / "sup.toml").write_text(f'grace = "{GRACE}s"')
        self._client = Client()
        self.pid = daemon_status(self._client._connection, start=True)["pid"]

    def submit(self, argv: Sequence[str]) -> str:
        return self._client.run(argv).id

    def wait(self, task: str) -> None:
        self._client.wait(task)

    def wait_all(self, tasks: Sequence[str]) -> None:
        self._client.wait_all(tasks)

    def kill(self, task: str) -> None:
        self._client.kill(task)

    def outcome(self, task: str) -> Outcome:
        record = self._client.get(task)
        return Outcome(", ".join(filter(None, (record.status, record.signal))), record.exit_code)

    def output(self, task: str) -> str:
        return self._client.output(task).stdout

    def capture(self, line: str, size: int) -> None:
        # The log is framed, so its size does not tell. It is whole when the task has ended.
        record = self._client.wait(self.submit(["/bin/sh", "-c", line]))
        if record.status != "completed" or record.dropped_bytes:
            raise Refused(f"{record.id} is {record.status}, and dropped {record.dropped_bytes} bytes")


class Cli(Api):
    def start(self) -> None:
        super().start()
        await_command_server(self._client.home)

    def list_tasks(self) -> None:
        run(SUP, "tasks")

    def submit(self, argv: Sequence[str]) -> str:
        return run(SUP, "run", "--", *argv)

    def wait(self, task: str) -> None:
        self.wait_all([task])

    def wait_all(self, tasks: Sequence[str]) -> None:
        run(SUP, "wait", *tasks)

    def kill(self, task: str) -> None:
        run(SUP, "kill", task)
