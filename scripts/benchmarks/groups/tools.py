"""The tools and the built-in agent: what they cost, and whether a crowd of families comes out right."""

import json
import runpy
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.homes import SUP, private_home
from benchmarks.report import Measure
from sup.supervisor import Client, Task

_SCRIPTED = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[3] / "tests/support/scripted_model.py"))
)
_PATIENCE = 600


def measures(quick: bool) -> Iterator[Measure]:
    count = 5 if quick else 100
    with private_home() as client:
        yield Measure("PSS of sup mcp", "MB", _server_memory())
        yield Measure("PSS of an idle built-in agent and its worker", "MB", _idle_memory(client))
        began = time.monotonic()
        wrong = _wrong_families(client, count)
        yield Measure(f"{count} built-in agents, wrong families", "", wrong, at_most=0)
        yield Measure(f"{count} built-in agents, until all have ended", "s", time.monotonic() - began)


def _memory(pid: int | None) -> int:
    return int(psutil.Process(pid).memory_full_info().pss)


def _server_memory() -> int:
    with subprocess.Popen([SUP, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdin and server.stdout
        for name, arguments in (("Bash", {"command": "seq 100000"}), ("TaskList", {})):
            params = {"name": name, "arguments": arguments}
            request = {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            if (result := json.loads(server.stdout.readline())["result"])["isError"]:
                raise RuntimeError(f"{name} failed: {result}")
        return _memory(server.pid)


def _idle_memory(client: Client) -> int:
    turn = _SCRIPTED.replies(_SCRIPTED.calls(_SCRIPTED.call("Bash", command="true")), _SCRIPTED.says("done"))
    with _SCRIPTED.ScriptedModel() as model:
        task = client.run(agent="builtin", permissions="allow", env=model.environment)
        client.ask(task, turn, timeout=_PATIENCE)
    memory = _memory(task.pid) + _memory(task.worker_pid)
    client.kill(task)
    return memory


def _wrong_families(client: Client, count: int) -> int:
    calls, call = _SCRIPTED.calls, _SCRIPTED.call
    model = _SCRIPTED.ScriptedModel()

    def start(mark: str) -> Task:
        prompt = _SCRIPTED.replies(
            calls(call("Bash", command=f"echo {mark}", description=mark, run_in_background=True)),
            calls(call("Task", prompt=mark), call("TaskOutput", task_id="<task>")),
            _SCRIPTED.says("done"),
        )
        return client.run(prompt, agent="builtin", name=mark, permissions="allow", env=model.environment)

    parents = [start(f"family-{number}") for number in range(count)]
    with model:  # it answers only from here on, so no agent ends before the last has started
        parents = client.wait_all(parents, _PATIENCE)
    tasks = client.tasks()

    def is_right(parent: Task) -> bool:
        children = [(task.type, task.status, task.description) for task in tasks if task.parent == parent.id]
        wanted = [(kind, "completed", parent.name) for kind in ("agent", "shell")]
        return parent.status == "completed" and sorted(children) == wanted

    return sum(not is_right(parent) for parent in parents)
