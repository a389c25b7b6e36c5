"""An Agent Client Protocol agent so light that fifty of them leave the machine to what is measured.

On a prompt it says the monotonic clock as a line, every PAUSE seconds (its argument), until it is
cancelled. Its last line is then `cancelled` and the time at which it read the cancel.
"""

import json
import os
import select
import sys
import time

_RESULTS: dict[str, object] = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "bench"}}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def say(line: str) -> None:
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": line + "\n"}}
    send(method="session/update", params={"sessionId": "bench", "update": update})


def main(pause: float) -> None:
    turn, unfinished = None, b""
    while True:
        if not select.select([0], [], [], None if turn is None else pause)[0]:
            say(str(time.monotonic()))
            continue
        if not (data := os.read(0, 65536)):
            return
        *lines, unfinished = (unfinished + data).split(b"\n")
        for message in map(json.loads, lines):
            if message["method"] == "session/prompt":
                turn = message["id"]
            elif message["method"] != "session/cancel":
                send(id=message["id"], result=_RESULTS[message["method"]])
            elif turn is not None:
                say(f"cancelled {time.monotonic()}")
                send(id=turn, result={"stopReason": "cancelled"})
                turn = None


if __name__ == "__main__":
    main(float(sys.argv[1]))
