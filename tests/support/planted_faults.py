"""Appended to the handlers of a copy of sup, which then breaks each promise that the campaign checks."""

import functools
import os
import signal

from sup.supervisor.daemon.handlers import HANDLERS
from sup.worker.logwriter import LogWriter
from sup.worker.system.processes import system

_run, _wait, _write, _decode = HANDLERS["run"], HANDLERS["wait"], LogWriter.write, os.waitstatus_to_exitcode
_hoard = []


@functools.wraps(_run)
def _careless_run(call, **arguments):
    _hoard.append((os.open("/", os.O_RDONLY), b"x" * 2**20))
    key = arguments["description"]
    if key == "job0":
        arguments["command"] = ["sh", "-c", '"$@"; "$@"', "sh", *arguments["command"]]
    elif key == "job1":
        os.posix_spawn("/bin/sleep", ["sleep", "900"], {})
        for pid in system.pids():
            if system.variable(pid, "SUP_HOME") == ["/other"]:
                os.kill(pid, signal.SIGHUP)
    record = yield from _run(call, **arguments)
    return record | {"id": "task_999"} if key == "job3" else record


@functools.wraps(_wait)
def _forgetful_wait(call, **arguments):
    while arguments["ids"] and call.row(arguments["ids"][0]).task.description == "job6":
        yield ["nothing"]
    return (yield from _wait(call, **arguments))


HANDLERS.update(run=_careless_run, wait=_forgetful_wait)
LogWriter.write = lambda log, stream, data: _write(log, stream, data[32:] if stream == 2 else data)
os.waitstatus_to_exitcode = lambda status: 0 if _decode(status) == -signal.SIGSEGV else _decode(status)
