"""Appended to the handlers of a copy of sup, which then breaks each promise that the campaign checks."""

import os
import signal
from dataclasses import replace

from sup.protocol.messages.submit import Submit
from sup.protocol.messages.waiting import Wait
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.handlers.submit import submit as _submit
from sup.supervisor.daemon.handlers.waiting import wait as _wait
from sup.worker.system.processes import system

_hoard = []


@handles(Submit)
def _careless_submit(call, request):
    _hoard.append((os.open("/", os.O_RDONLY), b"x" * 2**20))
    job = request.job
    if job.description == "job0":
        request.job = replace(job, command=["sh", "-c", '"$@"; "$@"', "sh", *job.command])
    elif job.description == "job1":
        os.posix_spawn("/bin/sleep", ["sleep", "900"], {})
        for pid in system.pids():
            if system.variable(pid, "SUP_HOME") == ["/other"]:
                os.kill(pid, signal.SIGHUP)
    submitted = yield from _submit(call, request)
    if job.description == "job3":
        submitted.task.id = "task_999"
    return submitted


@handles(Wait)
def _forgetful_wait(call, request):
    while request.ids and call.row(request.ids[0]).spec.description == "job6":
        yield ["nothing"]
    return (yield from _wait(call, request))
