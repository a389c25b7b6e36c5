"""Runs one command in a fork of the server, with the caller's streams, directory and environment."""

import contextlib
import fcntl
import io
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from sup.protocol import wire
from sup.protocol.errors import SupError, collected_notices
from sup.protocol.messages.queries import Get
from sup.protocol.messages.submit import Submit
from sup.protocol.text import one_line
from sup.supervisor.cli.names import ALIASES
from sup.supervisor.cli.program import parser_for, run_command
from sup.supervisor.cli.server.choice import SERVED
from sup.supervisor.cli.server.circumstances import own_circumstances, view_of
from sup.supervisor.cli.server.messages import DECLINED, READY, Call, peer_of
from sup.supervisor.cli.submit import as_command
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.submit import environment_for, job_spec

# A fork says these to the server: that it has a caller, and that the server can serve nobody any more.
TAKEN, OUTDATED = b"t", b"o"


class _Declined(BaseException):
    """Gives the command back to the caller before it has acted. No handler of errors catches it."""


def rehearse(home: str, is_current: Callable[[], bool]) -> Iterator[object]:
    """Goes through what most commands do, step by step, and sends nothing.

    The server does so to fill the caches. A fork does so while it waits, because it must copy each page that it
    touches first, which would otherwise be most of a command's time.
    """
    yield is_current(), own_circumstances(), view_of("self"), psutil.Process().ionice()
    with contextlib.suppress(_Declined):
        parser_for("run")(["run", "--grace", "1", "--worktree", "none"], prog_name="sup", obj=_gate)
    yield Connection(home).usable_supervisor(), one_line(home)
    job = job_spec(as_command(["true"], None, None, None), {"grace": "1"})
    yield wire.encode(Submit(job, environment_for(job)))


def _prepare(home: str, is_current: Callable[[], bool]) -> Iterator[object]:
    yield None  # A caller may be waiting already.
    wire.check_resources(descriptors=1)
    wire.dealer().close()  # This starts ZeroMQ's threads, which the server must not have as it forks.
    yield from rehearse(home, is_current)


def serve_one(
    listener: socket.socket, server: socket.socket, home: str, is_current: Callable[[], bool]
) -> None:
    """Waits for a caller and serves it, unless the server leaves first."""
    for _ in _prepare(home, is_current):
        if select.select([listener, server], [], [], 0)[0]:
            break
    if server in select.select([listener, server], [], [])[0]:
        return
    with listener:
        link = listener.accept()[0]
    server.send(TAKEN)
    caller = peer_of(link)
    socket.send_fds(link, [READY], [os.pidfd_open(os.getpid()), server.fileno()])
    try:
        # The caller writes its call meanwhile. Someone may have changed the server's limits since it started.
        circumstances = own_circumstances() if is_current() else None
        call, descriptors = Call.receive(link)
        if call.circumstances != circumstances:
            server.send(OUTDATED)
            raise _Declined
        _end_with_caller(link)
        _take_place(caller, call, descriptors)
        connection = Connection()
        if connection.token or not connection.usable_supervisor():
            raise _Declined
    except BaseException:
        answer = DECLINED
    else:
        answer = _run()
    # Whoever reads the caller's pipes must find them closed as soon as the caller has ended.
    os.closerange(0, 3)
    os.chdir("/")
    link.send(answer)


def _run() -> bytes:
    try:
        return b"%d" % run_command(_gate)
    except _Declined:
        return DECLINED


def _gate(context: Any) -> None:
    """Declines a parsed command that needs the caller's own process."""
    name, parameters = ALIASES.get(context.info_name, context.info_name), context.params
    given = {each for each in parameters if context.get_parameter_source(each).name != "DEFAULT"}
    if name not in SERVED or not given <= set(SERVED[name].split()):
        raise _Declined
    if name == "run" and "-" in (parameters["words"] or ())[:1]:  # An agent's prompt then comes from stdin.
        raise _Declined
    if name == "run" and not all(os.path.isfile(path) and path != "-" for path in parameters["each"] or ()):
        raise _Declined
    if name == "show" and _may_need_git(parameters["id"]):
        raise _Declined


def _may_need_git(task: str) -> bool:
    with contextlib.suppress(SupError), collected_notices():
        return bool(Connection().call(Get(task), StartPolicy.NEVER).worktree_path)
    return True


def _end_with_caller(link: socket.socket) -> None:
    """Has the kernel kill this process when the link closes, which works even while it is stopped."""
    fcntl.fcntl(link, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(link, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(link, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([link], [], [], 0)[0]:
        raise _Declined


def _take_place(caller: int, call: Call, descriptors: list[int]) -> None:
    if view_of(caller) != view_of("self"):
        raise _Declined
    # The caller cannot read this cheaply, so it is no part of the circumstances.
    if (priority := psutil.Process(caller).ionice()) != (own := psutil.Process()).ionice():
        has_levels = priority.ioclass in (psutil.IOPRIO_CLASS_RT, psutil.IOPRIO_CLASS_BE)
        own.ionice(priority.ioclass, priority.value if has_levels else None)
    mask, *streams = call.settings
    os.fchdir(descriptors[3])
    os.umask(int(mask))
    for number, description in enumerate(streams):
        os.dup2(descriptors[number], number)
        _open_stream(number, *description.decode().split())
    for descriptor in descriptors:
        os.close(descriptor)
    os.environb.clear()
    os.environb.update(variable.partition(b"=")[::2] for variable in call.environment)
    time.tzset()
    sys.argv = [*map(os.fsdecode, call.argv)]


def _open_stream(number: int, encoding: str, errors: str, by_line: str, at_once: str) -> None:
    """Makes a standard stream as Python did in the caller."""
    is_unbuffered = number > 0 and at_once == "1"
    file = open(number, "wb" if number else "rb", 0 if is_unbuffered else -1, closefd=False)  # noqa: SIM115
    stream = io.TextIOWrapper(file, encoding, errors, "\n", by_line == "1", at_once == "1")
    name = ("stdin", "stdout", "stderr")[number]
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)
