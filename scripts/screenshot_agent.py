"""The agent in the screenshot. It has no model: each prompt of the scene has its part written here."""

import itertools
import json
import os
import subprocess
import sys

from benchmarks.streaming_agent import say, send

from sup.protocol.agent.permission import ALLOW_OR_DENY

_CALLS = itertools.count()
_ANSWER = """The test fails because `expires_at` is **naive**, and is compared with a time in UTC.

- East of Greenwich, a fresh token looks expired
- West of it, a token outlives its hour

Both sides now use the same clock:

```python
def is_expired(token: Token) -> bool:
    return token.expires_at <= datetime.now(UTC)
```

A sub-agent is looking for the same mistake elsewhere. Next I will run the tests."""


def update(kind: str, /, **fields: object) -> None:
    send(method="session/update", params={"sessionId": "scene", "update": {"sessionUpdate": kind} | fields})


def tool(kind: str, title: str, status: str = "completed", **fields: object) -> str:
    call = str(next(_CALLS))
    update("tool_call", toolCallId=call, kind=kind, title=title, status=status, **fields)
    return call


def fix_login() -> None:
    steps = {"Find the cause": "completed", "Compare in UTC": "completed", "Run the tests": "in_progress"}
    update("plan", entries=[{"content": text, "status": status} for text, status in steps.items()])
    tool("read", "Read tests/test_login.py")
    tool("search", "Search for expires_at")
    tool("read", "Read shop/tokens.py")
    old = "def is_expired(token):\n    now = datetime.now()\n    return token.expires_at <= now\n"
    change = {
        "type": "diff",
        "path": "shop/tokens.py",
        "oldText": old,
        "newText": old.replace("now()", "now(UTC)"),
    }
    tool("edit", "Edit shop/tokens.py", content=[change])
    prompt = "Find other naive times"
    tool("other", "Task: find other naive times", "in_progress", rawInput={"prompt": prompt})
    sup = os.path.join(os.path.dirname(sys.executable), "sup")
    subprocess.run([sup, "run", "--agent", "scripted", prompt], check=True, stdout=subprocess.DEVNULL)
    say(_ANSWER)
    update("usage_update", used=46_000, size=200_000, cost={"amount": 0.18, "currency": "USD"})
    call = tool("execute", "Run", "pending", rawInput={"command": "pytest tests/test_login.py"})
    asked = {"sessionId": "scene", "toolCall": {"toolCallId": call}, "options": ALLOW_OR_DENY}
    send(id="ask", method="session/request_permission", params=asked)


def play(prompt: str) -> bool:
    """True if the turn is over."""
    if "login" in prompt:
        fix_login()
    elif "naive" in prompt:
        say("Two more so far: the cart's timeout, and the date on an invoice.")
    else:
        tool("read", "Read CHANGELOG.md")
        tool("edit", "Edit CHANGELOG.md")
        say("I have drafted it.")
    return "release" in prompt


def main() -> None:
    results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "scene"}}
    for message in map(json.loads, sys.stdin):
        if message.get("method") in results:
            send(id=message["id"], result=results[message["method"]])
        elif message.get("method") == "session/prompt" and play(message["params"]["prompt"][0]["text"]):
            send(id=message["id"], result={"stopReason": "end_turn"})


if __name__ == "__main__":
    main()
