"""An agent of the campaign. Its prompt is `KEY BURSTS LINES PAUSE SUBAGENTS`; any other is sup's notice."""

import json
import os
import sys
import time
from typing import Any

from campaign.ledger import note, numbered_lines


def _message(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0"} | fields)


def _delegate(server: dict[str, Any], key: str, prompt: str) -> None:
    """Starts a sub-agent through the tool server that sup offered."""
    import subprocess

    arguments = {"prompt": f"{key} {prompt}", "description": key, "run_in_background": True}
    environment = {entry["name"]: entry["value"] for entry in server["env"]}
    note(key, "calling", "run")
    with subprocess.Popen(
        [server["command"], *server["args"]], stdin=-1, stdout=-1, stderr=-2, env=environment, text=True
    ) as tools:
        assert tools.stdin and tools.stdout
        call = _message(id=1, method="tools/call", params={"name": "Task", "arguments": arguments})
        print(call, file=tools.stdin, flush=True)
        reply = tools.stdout.readline()
        tools.stdin.close()
        rest = tools.stdout.read()
    result = json.loads(reply).get("result", {}) if reply.startswith("{") else {}
    if result.get("isError") is False:
        note(key, "id", result["structuredContent"]["task_id"])
    else:
        note(key, "error", "tool", reply + rest)


def _work(server: dict[str, Any], key: str, bursts: str, lines: str, pause: str, subagents: str) -> None:
    note(key, "start")
    for number in range(int(subagents)):
        _delegate(server, f"{key}.{number}", f"{bursts} {lines} {pause} 0")
    size = 0
    for burst in range(int(bursts)):
        text = numbered_lines(key, 0, burst * int(lines), int(lines)).decode()
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        note(key, "writing", size := size + len(text))
        print(_message(method="session/update", params={"sessionId": "one", "update": update}), flush=True)
        note(key, "wrote", size)
        time.sleep(float(pause))
    note(key, "exit", 0)


def main() -> None:
    server, key = {}, ""
    for request in map(json.loads, sys.stdin):
        result: dict[str, object]
        match request["method"]:
            case "initialize":
                result = {"protocolVersion": 1}
            case "session/new":
                (server,) = request["params"]["mcpServers"]
                result = {"sessionId": "one"}
            case "session/prompt":
                words = request["params"]["prompt"][0]["text"].split()
                if words[0] == "Background":
                    note(key, "told", *(word for word in words if word.startswith("task_")))
                else:
                    key = words[0]
                    _work(server, *words)
                result = {"stopReason": "end_turn"}
            case _:
                continue
        print(_message(id=request["id"], result=result), flush=True)
    os._exit(0)
