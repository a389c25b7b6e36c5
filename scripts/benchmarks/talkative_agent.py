"""An agent whose prompt is a number: it says so many Markdown messages, with a tool call between them."""

import json
import sys

from benchmarks.streaming_agent import say, send

_RESULTS = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "bench"}}


def talk(count: int) -> None:
    for number in range(count):
        call = {"sessionUpdate": "tool_call", "toolCallId": str(number), "status": "completed"}
        update = call | {"kind": "read", "title": f"Read file{number}.py"}
        send(method="session/update", params={"sessionId": "bench", "update": update})
        say(f"Message **{number}** is about `file{number}.py`, and has a list:\n\n- one\n- two")
    say(f"\nEnd{count}.")


def main() -> None:
    for message in map(json.loads, sys.stdin):
        if message["method"] == "session/prompt":
            talk(int(message["params"]["prompt"][0]["text"]))
        send(id=message["id"], result=_RESULTS.get(message["method"], {"stopReason": "end_turn"}))


if __name__ == "__main__":
    main()
