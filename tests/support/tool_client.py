"""A bare MCP client, which can leave calls open, cancel them and send what the official one would not."""

import itertools
import json
import subprocess
import threading
from types import SimpleNamespace

from harness import DEADLINE, SUP, until


class ToolClient:
    def __init__(self, command, environment, cwd=None):
        self.process = subprocess.Popen(command, env=environment, cwd=cwd, stdin=-1, stdout=-1, stderr=-1)
        self.received = []
        self._ids = itertools.count(1)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @classmethod
    def of_user(cls, sup):
        return cls([SUP, "mcp"], sup.environment())

    @classmethod
    def of_agent(cls, agents, task):
        """The server that the agent was offered, started elsewhere and with nothing of the agent's environment."""
        until(lambda: agents.client.get(task).session_id)
        return cls.of_task(agents, task.id)

    @classmethod
    def of_task(cls, agents, id):
        (server,) = agents.received(SimpleNamespace(id=id), "session/new")[0]["mcpServers"]
        environment = {variable["name"]: variable["value"] for variable in server["env"]}
        return cls([server["command"], *server["args"]], environment, cwd="/")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(DEADLINE)
        self._reader.join()
        with self.process:
            assert self.process.stderr.read() == b""

    def _read(self):
        for line in self.process.stdout:
            self.received.append(json.loads(line))

    def write(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        number = next(self._ids)
        self.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        return number

    def cancel(self, number):
        self.write(
            json.dumps(
                {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}
            )
        )

    def response(self, number):
        """None while there is none."""
        return next((one for one in self.received if isinstance(one, dict) and one["id"] == number), None)

    def begin(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def finish(self, number, is_error=False):
        """The facts of the reply, with its `text`."""
        response = until(lambda: self.response(number))
        assert "result" in response and is_error in (None, response["result"]["isError"]), response
        result = response["result"]
        return result.get("structuredContent", {}) | {"text": result["content"][0]["text"]}

    def call(self, tool, /, **arguments):
        return self.finish(self.begin(tool, **arguments))

    def refusal(self, tool, /, **arguments):
        return self.finish(self.begin(tool, **arguments), is_error=True)["text"]

    def background(self, command, **arguments):
        return self.call("Bash", command=command, run_in_background=True, **arguments)["task_id"]


def running(sup, line):
    """The task that runs this shell line, once there is one."""
    return until(lambda: [task for task in sup.client.tasks(status="running") if task.command[-1] == line])[0]
