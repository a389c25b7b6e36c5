"""An agent of the campaign. Its prompt is `KEY BURSTS LINES PAUSE SUBAGENTS`; any other is sup's notice."""

import contextlib
import json
import os
import sys
import time
from typing import Any

from campaign.ledger import note, numbered_lines


def _message(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0"} | fields)


def _delegate(server: dict[str, Any], keys: list[str], prompt: str) -> None:
    """Starts sub-agents through the tool server that sup offered."""
    from subprocess import PIPE, STDOUT, Popen

    command = [server["command"], *server["args"]]
    environment = {entry["name"]: entry["value"] for entry in server["env"]}
    note(keys[0], "calling", "run")  # which begins with the server's start
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, env=environment, bufsize=0) as tools:
        assert tools.stdin and tools.stdout
        for key in keys:
            if key != keys[0]:
                note(key, "calling", "run")
            arguments = {"prompt": f"{key} {prompt}", "description": key, "run_in_background": True}
            call = _message(id=key, method="tools/call", params={"name": "Task", "arguments": arguments})
            with contextlib.suppress(BrokenPipeError):
                tools.stdin.write(call.encode() + b"\n")
            # A notice may come first, as from the command that replaces an older supervisor.
            said = b""
            while (reply := tools.stdout.readline()) and not reply.startswith(b"{"):
                said += reply
            result = json.loads(reply).get("result", {}) if reply else {}
            if result.get("isError") is not False:
                tools.stdin.close()
                note(key, "error", "tool", (said + reply + tools.stdout.read()).decode())
                return
            note(key, "id", result["structuredContent"]["task_id"])


def _work(server: dict[str, Any], key: str, bursts: str, lines: str, pause: str, subagents: str) -> None:
    note(key, "start")
    if keys := [f"{key}.{number}" for number in range(int(subagents))]:
        _delegate(server, keys, f"{bursts} {lines} {pause} 0")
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
