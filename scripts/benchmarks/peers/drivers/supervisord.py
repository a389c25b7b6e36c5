"""supervisord, through XML-RPC and through supervisorctl. Each task is a program in an included file."""

import http.client
import shlex
import socket
import xmlrpc.client
from collections.abc import Sequence
from typing import Any

from benchmarks.peers.driver import GRACE, Driver, Outcome, Refused, new_name, run, start_daemon, until

_SOCKET = "supervisord.sock"
_SETTINGS = f"""
[supervisord]
nodaemon = true
silent = true
[unix_http_server]
file = %(here)s/{_SOCKET}
[supervisorctl]
serverurl = unix://%(here)s/{_SOCKET}
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[include]
files = task.conf
"""
_PROGRAM = f"""
[program:{{task}}]
command = {{command}}
autostart = {{autostart}}
autorestart = false
startsecs = 0
stopasgroup = true
killasgroup = true
stopwaitsecs = {GRACE}
redirect_stderr = true
stdout_logfile = %(here)s/{{task}}.log
stdout_logfile_maxbytes = 0
"""


class _UnixConnection(http.client.HTTPConnection):
    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(_SOCKET)


class _UnixTransport(xmlrpc.client.Transport):
    def __init__(self) -> None:
        super().__init__()
        self._kept = _UnixConnection("localhost")

    def make_connection(self, host: object) -> http.client.HTTPConnection:
        return self._kept


class Api(Driver):
    def start(self) -> None:
        (self.root / "supervisord.conf").write_text(_SETTINGS)
        self.pid = start_daemon(self.program("supervisord"), "-c", "supervisord.conf", socket_path=_SOCKET)
        self._server = xmlrpc.client.ServerProxy("http://localhost", _UnixTransport()).supervisor

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._server, method)(*arguments)
        except xmlrpc.client.Fault as fault:
            raise Refused(fault.faultString) from None

    def _declare(self, argv: Sequence[str], autostart: bool) -> str:
        # Only the newest task is on file, so that reading the settings again stays quick.
        task = new_name()
        program = _PROGRAM.format(task=task, command=shlex.join(argv).replace("%", "%%"), autostart=autostart)
        (self.root / "task.conf").unlink(missing_ok=True)  # ext4 flushes a file that is overwritten
        (self.root / "task.conf").write_text(program)
        return task

    def submit(self, argv: Sequence[str]) -> str:
        task = self._declare(argv, autostart=False)
        self._call("reloadConfig")
        self._call("addProcessGroup", task)
        self._call("startProcess", task, False)
        return task

    def wait(self, task: str) -> None:
        until(lambda: self._call("getProcessInfo", task)["statename"] == "EXITED", task, every=0.001)

    def wait_all(self, tasks: Sequence[str]) -> None:
        until(
            lambda: all(info["statename"] == "EXITED" for info in self._call("getAllProcessInfo")),
            "the tasks",
        )

    def kill(self, task: str) -> None:
        self._call("stopProcess", task, False)

    def outcome(self, task: str) -> Outcome:
        info = self._call("getProcessInfo", task)
        return Outcome(info["statename"], info["exitstatus"] if info["statename"] == "EXITED" else None)


class Cli(Api):
    has_wait = False

    def _control(self, *words: str) -> None:
        run(self.program("supervisorctl"), "-c", "supervisord.conf", *words)

    def submit(self, argv: Sequence[str]) -> str:
        task = self._declare(argv, autostart=True)
        self._control("update", task)
        return task

    def kill(self, task: str) -> None:
        self._control("stop", task)

    def list_tasks(self) -> None:
        # It exits 3 if a program is not running.
        run(self.program("supervisorctl"), "-c", "supervisord.conf", "status", check=False)
