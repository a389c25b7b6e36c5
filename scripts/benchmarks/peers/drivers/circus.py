"""circus, through its JSON commands and events on ZeroMQ, and through circusctl. A task is a watcher."""

import json
import os
import shlex
import time
from collections.abc import Sequence
from typing import Any

import zmq

from benchmarks.peers.driver import GRACE, Driver, Outcome, Refused, Use, new_name, run, start_daemon

_SETTINGS = """
[circus]
endpoint = ipc://{root}/circus.sock
pubsub_endpoint = ipc://{root}/events.sock
multicast_endpoint =
"""
# circus notices an exit only at its periodic check, every 5 s by default. That default is best at rest.
_QUICK_CHECKS = "check_delay = 0.05\n"


class Api(Driver):
    def start(self) -> None:
        settings = _SETTINGS.format(root=self.root) + ("" if self.use is Use.REST else _QUICK_CHECKS)
        (self.root / "circus.ini").write_text(settings)
        self.pid = start_daemon(self.program("circusd"), "circus.ini", socket_path="circus.sock")
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._endpoint = f"ipc://{self.root}/circus.sock"
        self._commands, self._events = context.socket(zmq.DEALER), context.socket(zmq.SUB)
        self._commands.connect(self._endpoint)
        self._call("numwatchers")
        self._events.subscribe("")
        self._events.connect(f"ipc://{self.root}/events.sock")
        time.sleep(0.2)  # nothing confirms a subscription
        self._exit_codes: dict[str, int | None] = {}

    def _call(self, command: str, **properties: object) -> Any:
        while True:
            self._commands.send_json({"id": new_name(), "command": command, "properties": properties})
            reply = json.loads(self._commands.recv())
            if reply["status"] != "error":
                return reply
            if "already running" not in reply["reason"]:  # it takes one command at a time
                raise Refused(reply["reason"])

    def submit(self, argv: Sequence[str]) -> str:
        task = new_name()
        options = {
            "respawn": False,
            "copy_env": True,
            "stop_children": True,
            "graceful_timeout": GRACE,
            "stdout_stream": {"class": "FileStream", "filename": os.fspath(self.log(task))},
        }
        self._call("add", name=task, cmd=argv[0], args=argv[1:], start=True, options=options)
        return task

    def _read_event(self) -> None:
        topic, body = self._events.recv_multipart()
        _, task, event = topic.decode().split(".")
        if event == "reap":
            self._exit_codes[task] = json.loads(body)["exit_code"]
        elif event == "stop":  # an exit that falls inside a check gets no "reap"
            self._exit_codes.setdefault(task, None)

    def wait(self, task: str) -> None:
        while task not in self._exit_codes:
            self._read_event()

    def kill(self, task: str) -> None:
        self._call("stop", name=task, waiting=True)

    def outcome(self, task: str) -> Outcome | None:
        state = self._call("status")["statuses"].get(task)
        while self._events.poll(0):
            self._read_event()
        return None if state is None else Outcome(state, self._exit_codes.get(task))


class Cli(Api):
    has_wait = False
    runs_once = False  # `add` cannot turn respawn off

    def _control(self, *words: str) -> None:
        # circusctl exits 0 after an error too.
        while "already running" in run(
            self.program("circusctl"), "--endpoint", self._endpoint, *words, check=False
        ):
            pass

    def submit(self, argv: Sequence[str]) -> str:
        task = new_name()
        self._control("add", "--start", task, shlex.join(argv))
        return task

    def kill(self, task: str) -> None:
        self._control("stop", "--waiting", task)
